"""Stage 0: let DVC see what it cannot name in `deps`, which is code and the user's files."""

from farzi.config.tree import Config
from farzi.runtime.files import write_text
from farzi.workspace.fingerprints import STAGES, fingerprint
from farzi.workspace.layout import Workspace, input_paths
from farzi.workspace.publishing import open_pipeline_run, publish_if_cached
from farzi.workspace.sharing import ignore_in_git, keep_from_remotes


def run(workspace: Workspace, config: Config) -> None:
    """Write each stage's fingerprint, and see that nothing private would be shared."""
    home, source = workspace.home.root, config.ingest
    vectors = [workspace.user_path(x) for x in config.ridge.datasets.values() if x != "mnist"]
    users = [workspace.user_path(x) for x in [source.reading.exclude_users] if x]
    ignore_in_git(home, [*input_paths(workspace, source.source, source.path), *vectors, *users])
    keep_from_remotes(home)
    for stage in (*STAGES, "ridge") if config.ridge.datasets else STAGES:
        text = fingerprint(workspace, config, stage)
        write_text(workspace.data("fingerprints") / stage, text)
    # This stage opens every `dvc repro`, and is the only one to run if nothing has changed.
    open_pipeline_run(workspace)
    publish_if_cached(workspace, config)
