"""What a stage is given: its settings, its paths, its tracker, its models and a way to run jobs."""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from farzi.data.dataset import Dataset
from farzi.runtime.console import say, show_progress
from farzi.runtime.progress import Progress
from farzi.tasks.support.fingerprints import STAGES
from farzi.tasks.support.parameters import Parameters
from farzi.tasks.support.tracking import Tracker
from farzi.tasks.support.workspace import Workspace

if TYPE_CHECKING:  # The light stages never import PyTorch.
    from farzi.experiments.runner import Runner
    from farzi.runtime.jobs import Job

Cluster = Callable[["Context", "Sequence[Job[Any]]", Progress], list[Any]]
"""It runs a stage's jobs on other machines, and returns their results in order."""


@dataclass
class Context:
    """One run of one stage."""

    stage: str
    workspace: Workspace
    parameters: Parameters
    tracker: Tracker
    item: str = ""
    """For a stage that `dvc.yaml` repeats, this says which one it is."""
    cluster: Cluster | None = None

    def data(self, name: str) -> Path:
        """Return the path of a stage's output."""
        return self.workspace.data(name)

    @cached_property
    def dataset(self) -> Dataset:
        """Return the data as the `subsample` stage cut it."""
        return _dataset.__wrapped__(self.workspace, "")

    @property
    def masked(self) -> bool:
        """Tell whether seen items are left out of every ranking, on validation data as on test."""
        return self.dataset.masks_seen(self.parameters.evaluate.mask_seen)

    @cached_property
    def runner(self) -> "Runner":
        """Return what runs this stage's jobs. Derived workspaces share their home's cache."""
        import torch

        from farzi.experiments.runner import Runner
        from farzi.runtime.devices import choose_device
        from farzi.runtime.snapshots import Cache, Snapshot

        runtime = self.parameters.runtime
        own = choose_device("cpu" if self.cluster else runtime.device)
        device = torch.device("cuda") if self.cluster and runtime.gpus else own
        if self.cluster and runtime.device.startswith("cuda") and not runtime.gpus:
            say("Warning: runtime.gpus is 0, so Ray runs the jobs on CPUs. Set it to 1 for GPUs.")
        saved = Snapshot(self._snapshots(self.stage) / "job.safetensors", runtime.snapshot_seconds)
        cache = Cache(self.workspace.home.state / "models")
        self.tracker.log(tags={"data_hash": self.dataset.digest})
        return Runner(self.dataset, device, own, self._execute, say, saved, cache)

    def clear_earlier_snapshots(self) -> None:
        """Delete the snapshots of earlier stages, whose outputs DVC has stored by now."""
        for stage in STAGES[: STAGES.index(self.stage)] if self.stage in STAGES else ():
            shutil.rmtree(self._snapshots(stage), ignore_errors=True)

    def _snapshots(self, stage: str) -> Path:
        return self.workspace.state / "snapshots" / stage

    def _execute(self, label: str, jobs: "Sequence[Job[Any]]") -> list[Any]:
        """Each job is called with the dataset, which it reads where it runs."""
        from farzi.runtime.devices import cards_of
        from farzi.runtime.jobs import run_jobs

        runtime = self.parameters.runtime
        threads = (runtime.threads or 1) if self.cluster else None
        start = partial(_run_job, self.workspace, self.dataset.digest, threads)
        jobs = [job._replace(run=partial(start, job.run)) for job in jobs]
        with show_progress(label) as progress:
            if self.cluster:
                return self.cluster(self, jobs, progress)
            cards = cards_of(self.runner.device)
            return run_jobs(jobs, runtime.workers, progress, cards=cards, threads=runtime.threads)


@lru_cache(maxsize=1)
def _dataset(workspace: Workspace, digest: str) -> Dataset:
    """`digest` keeps a worker that lives on from using an earlier run's data."""
    from farzi.tasks.support.artifacts import load_cut_dataset

    return load_cut_dataset(workspace.data("ingested"), workspace.data("cut"))


def _run_job(
    workspace: Workspace,
    digest: str,
    threads: int | None,
    work: Callable[..., Any],
    progress: Progress,
) -> Any:
    import torch

    if threads:
        torch.set_num_threads(threads)
    os.chdir(workspace.home.root)  # A worker on a cluster starts elsewhere.
    if str(workspace.home.root) not in sys.path:
        sys.path.append(str(workspace.home.root))  # The user's own models may lie there.
    return work(_dataset(workspace, digest), progress=progress)
