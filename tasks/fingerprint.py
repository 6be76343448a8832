"""Stage 0: let DVC see what it cannot name in `deps`, which is code and the user's files."""

from farzi.runtime.files import write_text
from farzi.tasks.support.fingerprints import STAGES, fingerprint
from farzi.tasks.support.parameters import Parameters
from farzi.tasks.support.publishing import open_pipeline_run, publish_if_cached
from farzi.tasks.support.sharing import ignore_in_git, keep_from_remotes
from farzi.tasks.support.workspace import Workspace, input_paths


def run(workspace: Workspace, parameters: Parameters) -> None:
    """Write each stage's fingerprint, and see that nothing private would be shared."""
    home, source = workspace.home.root, parameters.ingest
    vectors = [workspace.user_path(x) for x in parameters.ridge.datasets.values() if x != "mnist"]
    ignore_in_git(home, [*input_paths(workspace, source.source, source.path), *vectors])
    keep_from_remotes(home)
    for stage in (*STAGES, "ridge") if parameters.ridge.datasets else STAGES:
        text = fingerprint(workspace, parameters, stage)
        write_text(workspace.data("fingerprints") / stage, text)
    # This stage opens every `dvc repro`, and is the only one to run if nothing has changed.
    open_pipeline_run(workspace)
    publish_if_cached(workspace, parameters)
