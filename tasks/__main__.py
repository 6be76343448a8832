"""Runs one stage in the current workspace: `python -m farzi.tasks STAGE`."""

import gc
import importlib
import os
import signal
import sys
import uuid
from pathlib import Path

from farzi.console import plain_errors
from farzi.errors import require
from farzi.tasks import fingerprint
from farzi.tasks.context import Context
from farzi.tasks.parameters import load_parameters
from farzi.tasks.tracking import Tracker
from farzi.tasks.workspace import Workspace


def run_stage(stage: str, workspace: Workspace) -> None:
    require(stage in ("fingerprint", *fingerprint.STAGES), f"Choose a stage: {fingerprint.STAGES}.")
    parameters = load_parameters(workspace.parameters)
    if stage == "fingerprint":
        fingerprint.run(workspace, parameters)
        return
    sys.path.append(str(workspace.home.root))  # for the user's own models
    marker = workspace.state / "pipeline-run"
    pipeline_run = marker.read_text() if marker.exists() else uuid.uuid4().hex
    source = parameters.ingest.source
    name = workspace.root.name if workspace != workspace.home else Path(str(source)).name
    title = os.environ.get("FARZI_RUN_NAME") or f"{name} {pipeline_run[:6]}"
    context = Context(stage, workspace, parameters, Tracker(workspace, pipeline_run, title))
    with context.tracker.stage(stage, parameters.model_dump(mode="json")):
        importlib.import_module(f"farzi.tasks.{stage}").run(context)
    context.clear_snapshots()


if __name__ == "__main__":
    gc.set_threshold(100_000)  # Importing MLflow and PyTorch spends seconds on collections.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as after Ctrl-C.
    with plain_errors():
        run_stage("".join(sys.argv[1:2]), Workspace(Path.cwd()))
    gc.freeze()
