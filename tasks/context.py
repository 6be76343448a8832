"""What a stage is given: its settings, its paths, its tracker, and a way to run jobs."""

import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from farzi.capacity import check_memory
from farzi.console import say, show_progress
from farzi.data.dataset import Dataset
from farzi.files import file_digest, settings_digest
from farzi.progress import Progress
from farzi.tasks.fingerprint import STAGES, fingerprint
from farzi.tasks.parameters import Parameters, read_yaml
from farzi.tasks.tracking import Tracker
from farzi.tasks.workspace import Workspace

if TYPE_CHECKING:  # The light stages never import PyTorch.
    import torch

    from farzi.parallel import Job
    from farzi.training.snapshots import Snapshot

T = TypeVar("T")

Cluster = Callable[["Context", "Sequence[Job[Any]]", Progress], list[Any]]
"""Runs a stage's jobs on other machines, and returns their results in order."""


@dataclass
class Context:
    stage: str
    workspace: Workspace
    parameters: Parameters
    tracker: Tracker
    item: str = ""
    """For a stage that `dvc.yaml` repeats: which one this is."""
    cluster: Cluster | None = None

    def data(self, name: str) -> Path:
        return self.workspace.data(name)

    @property
    def dataset(self) -> Dataset:
        """As the `subsample` stage cut it."""
        return _dataset(self.workspace, self._inputs)

    @cached_property
    def own_device(self) -> "torch.device":
        """For the work of this process."""
        from farzi.devices import choose_device

        return choose_device("cpu" if self.cluster else self.parameters.runtime.device)

    @property
    def device(self) -> "torch.device":
        """For the jobs."""
        import torch

        on_gpus = self.cluster and self.parameters.runtime.gpus
        return torch.device("cuda") if on_gpus else self.own_device

    def check_memory(self) -> None:
        """For the teachers and all the summaries, so that no teacher is trained in vain."""
        teachers, section = self.parameters.teachers, self.parameters.distill
        summaries = [section.settings_of(e, size) for e in section.summaries for size in e.sizes]
        if self.device.type == "cpu" and not self.cluster:
            models = teachers.models * teachers.count
            check_memory(self.dataset.vocabulary_size, models, teachers.checks, summaries)

    def run(self, label: str, jobs: "Sequence[Job[T]]") -> list[T]:
        """Each job is called with the dataset, which it reads where it runs."""
        from farzi.parallel import run_jobs

        runtime = self.parameters.runtime
        threads = runtime.threads or (1 if self.cluster else None)
        start = partial(_run_job, self.workspace, self._inputs, threads)
        jobs = [job._replace(run=partial(start, job.run)) for job in jobs]
        self.tracker.log(tags={"data_hash": self.dataset.digest})
        if any(self._snapshots(self.stage).glob(f"{self._inputs}-*")):
            say(f"{label}: going on from the saved state of an earlier try.")
        with show_progress(label) as progress:
            if self.cluster:
                return self.cluster(self, jobs, progress)
            on_gpu = self.device.type == "cuda"
            return run_jobs(jobs, runtime.workers, progress, on_gpu=on_gpu, threads=threads)

    def snapshot(self, job: object) -> "Snapshot":
        """Where a job keeps its progress. Other inputs, settings or code give another place."""
        from farzi.training.snapshots import Snapshot

        name = f"{self._inputs}-{settings_digest([self.device.type, job])}.safetensors"
        return Snapshot(
            self._snapshots(self.stage) / name, self.parameters.runtime.snapshot_seconds
        )

    def clear_earlier_snapshots(self) -> None:
        """A stage's snapshots are kept until a later stage starts, as DVC has then stored it."""
        for stage in STAGES[: STAGES.index(self.stage)] if self.stage in STAGES else ():
            shutil.rmtree(self._snapshots(stage), ignore_errors=True)

    def _snapshots(self, stage: str) -> Path:
        return self.workspace.state / "snapshots" / stage

    @cached_property
    def _inputs(self) -> str:
        root = self.workspace.root
        deps = [root / dep for dep in read_yaml(root / "dvc.yaml")["stages"][self.stage]["deps"]]
        files = [
            file for dep in deps for file in (sorted(dep.rglob("*")) or [dep]) if file.is_file()
        ]
        code = fingerprint(self.workspace, self.parameters, self.stage)
        return settings_digest([code, *map(file_digest, files)])


@lru_cache(maxsize=1)
def _dataset(workspace: Workspace, inputs: str) -> Dataset:
    """`inputs` keeps a worker that lives on from using an earlier run's data."""
    from farzi.tasks.artifacts import load_cut_dataset

    return load_cut_dataset(workspace.data("ingested"), workspace.data("cut"))


def _run_job(
    workspace: Workspace,
    inputs: str,
    threads: int | None,
    work: Callable[..., T],
    progress: Progress,
) -> T:
    import torch

    if threads:
        torch.set_num_threads(threads)
    if str(workspace.home.root) not in sys.path:
        sys.path.append(str(workspace.home.root))  # for the user's own models
    return work(_dataset(workspace, inputs), progress=progress)
