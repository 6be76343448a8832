"""Stage 0: let DVC see what it cannot name in `deps`, which is code and the user's files."""

import uuid

from farzi.runtime.files import write_text
from farzi.tasks.support.fingerprints import STAGES, fingerprint
from farzi.tasks.support.parameters import Parameters
from farzi.tasks.support.workspace import Workspace


def run(workspace: Workspace, parameters: Parameters) -> None:
    """Write each stage's fingerprint."""
    for stage in (*STAGES, "ridge") if parameters.ridge.datasets else STAGES:
        text = fingerprint(workspace, parameters, stage)
        write_text(workspace.data("fingerprints") / stage, text)
    # This stage opens every `dvc repro`, so it also names the run that groups the others in MLflow.
    write_text(workspace.state / "pipeline-run", uuid.uuid4().hex)
