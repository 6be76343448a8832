"""Running one stage, in the process that DVC starts for it."""

import gc
import importlib
import os
import signal
import sys
from pathlib import Path

from farzi.errors import require
from farzi.runtime.console import plain_errors, show_progress
from farzi.runtime.processes import follow_parent, stop_as_by_ctrl_c
from farzi.runtime.settings import as_tree
from farzi.tasks import fingerprint
from farzi.workspace.fingerprints import STAGES, STAGES_WITH_JOBS
from farzi.workspace.layout import Workspace
from farzi.workspace.parameters import load_config
from farzi.workspace.publishing import tracker_of
from farzi.workspace.stage import RunOnCluster, Stage

_PATIENCE_SECONDS = 5  # for the stage of a run that has just been killed to end


def main(cluster: RunOnCluster | None = None) -> None:
    """Run the stage that the command line names, with its jobs on `cluster` if there is one."""
    gc.set_threshold(100_000)  # Importing MLflow and PyTorch spends seconds on collections.
    stop_as_by_ctrl_c(signal.SIGTERM)
    follow_parent(os.getppid())
    name, item, *_ = [*sys.argv[1:], "", ""]
    with plain_errors():
        known = ("fingerprint", *STAGES, "ridge")
        require(name in known, f"Choose a stage: {', '.join(known)}.")
        workspace = Workspace(Path.cwd())
        config = load_config(workspace.parameters)
        if config.runtime.ray and name in STAGES_WITH_JOBS and cluster is None:
            # Only flows import Prefect, so this process becomes one, which comes back here.
            os.execv(sys.executable, [sys.executable, "-m", "farzi.flows.cluster", name])
        os.chdir(workspace.home.root)  # The settings' relative paths start there.
        sys.path.append(str(workspace.home.root))  # So do the user's own models.
        with workspace.held("stage", _PATIENCE_SECONDS), workspace.noting_passing_faults():
            if name == "fingerprint":
                fingerprint.run(workspace, config)
            else:
                tracker = tracker_of(workspace, config)
                with tracker.stage(name, as_tree(config)), show_progress(name) as progress:
                    stage = Stage(name, workspace, config, tracker, progress, item, cluster)
                    stage.clear_earlier_snapshots()
                    importlib.import_module(f"farzi.tasks.{name}").run(stage)
    gc.freeze()
