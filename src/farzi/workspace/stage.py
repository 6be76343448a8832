"""What a stage is given: its settings, its paths, its tracker and its executor."""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from farzi.config.tree import Config
from farzi.data.dataset import Dataset
from farzi.runtime.console import say
from farzi.runtime.progress import Progress
from farzi.workspace.fingerprints import STAGES
from farzi.workspace.layout import Workspace
from farzi.workspace.tracking import Tracker

if TYPE_CHECKING:  # The light stages never import PyTorch.
    from farzi.jobs.executor import Executor
    from farzi.jobs.pool import Task

RunOnCluster = Callable[["Stage", "Sequence[Task[Any]]", Progress], list[Any]]


@dataclass
class Stage:
    """One run of one stage."""

    name: str
    workspace: Workspace
    config: Config
    tracker: Tracker
    progress: Progress
    item: str = ""
    """For a stage that `dvc.yaml` repeats, this says which one it is."""
    cluster: RunOnCluster | None = None

    def data(self, name: str) -> Path:
        """Return the path of a stage's output."""
        return self.workspace.data(name)

    @cached_property
    def executor(self) -> "Executor":
        """Return what runs this stage's jobs. Derived workspaces share their home's cache."""
        import torch

        from farzi.jobs.executor import Cluster, Executor

        private = bool(self.config.ingest.epsilon) and self.name in ("teachers", "distill")
        runtime, dataset, cluster = self.config.runtime, load_cut(self.workspace, private), None
        if self.cluster:
            if runtime.device.startswith("cuda") and not runtime.gpus:
                say("Warning: runtime.gpus is 0, so Ray runs the jobs on CPUs. Set it to 1.")
            load = partial(
                _on_a_node, self.workspace, private, dataset.digest, runtime.threads or 1
            )
            device = torch.device("cuda" if runtime.gpus else "cpu")
            cluster = Cluster(partial(self.cluster, self), device, load)
        self.tracker.log(tags={"data_hash": dataset.digest})
        folders = self._snapshots(self.name), self.workspace.home.state / "models"
        return Executor.of(dataset, self.config, self.progress, say, *folders, cluster)

    def clear_earlier_snapshots(self) -> None:
        """Delete the snapshots of earlier stages, whose outputs DVC has stored by now."""
        for stage in STAGES[: STAGES.index(self.name)] if self.name in STAGES else ():
            shutil.rmtree(self._snapshots(stage), ignore_errors=True)

    def _snapshots(self, stage: str) -> Path:
        return self.workspace.state / "snapshots" / stage


def load_cut(workspace: Workspace, private: bool = False) -> Dataset:
    """Read the ingested data, as the `subsample` stage cut it, or its `private` stand-in."""
    from farzi.data.store import load_dataset

    if private:
        return load_dataset(workspace.data("ingested/simulated"))
    return load_dataset(workspace.data("ingested"), workspace.data("cut"))


@lru_cache(maxsize=1)
def _on_a_node(workspace: Workspace, private: bool, digest: str, threads: int) -> Dataset:
    """Set a cluster's worker up. `digest` keeps one that lives on from using earlier data."""
    import torch

    torch.set_num_threads(threads)
    os.chdir(workspace.home.root)
    sys.path.append(str(workspace.home.root))  # The user's own models may lie there.
    return load_cut(workspace, private)
