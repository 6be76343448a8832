"""Running one stage, in the process that DVC starts for it."""

import gc
import importlib
import os
import signal
import sys
from pathlib import Path

from farzi.errors import require
from farzi.runtime.console import plain_errors
from farzi.runtime.processes import follow_parent, stop_as_by_ctrl_c
from farzi.tasks import fingerprint
from farzi.tasks.support.context import Cluster, Context
from farzi.tasks.support.fingerprints import STAGES, STAGES_WITH_JOBS
from farzi.tasks.support.parameters import load_parameters
from farzi.tasks.support.publishing import tracker_of
from farzi.tasks.support.workspace import Workspace

_PATIENCE_SECONDS = 5  # for the stage of a run that has just been killed to end


def main(cluster: Cluster | None = None) -> None:
    """Run the stage that the command line names, with its jobs on `cluster` if there is one."""
    gc.set_threshold(100_000)  # Importing MLflow and PyTorch spends seconds on collections.
    stop_as_by_ctrl_c(signal.SIGTERM)
    follow_parent(os.getppid())
    stage, item, *_ = [*sys.argv[1:], "", ""]
    with plain_errors():
        known = ("fingerprint", *STAGES, "ridge")
        require(stage in known, f"Choose a stage: {', '.join(known)}.")
        workspace = Workspace(Path.cwd())
        parameters = load_parameters(workspace.parameters)
        if parameters.runtime.ray and stage in STAGES_WITH_JOBS and cluster is None:
            # Only flows import Prefect, so this process becomes one, which comes back here.
            os.execv(sys.executable, [sys.executable, "-m", "farzi.flows.cluster", stage])
        os.chdir(workspace.home.root)  # The settings' relative paths start there.
        with workspace.held("stage", _PATIENCE_SECONDS), workspace.noting_passing_faults():
            if stage == "fingerprint":
                fingerprint.run(workspace, parameters)
            else:
                tracker = tracker_of(workspace, parameters)
                _run(Context(stage, workspace, parameters, tracker, item, cluster))
    gc.freeze()


def _run(context: Context) -> None:
    sys.path.append(str(context.workspace.home.root))  # for the user's own models
    context.clear_earlier_snapshots()
    with context.tracker.stage(context.stage, context.parameters.model_dump(mode="json")):
        importlib.import_module(f"farzi.tasks.{context.stage}").run(context)
