"""What a stage is given: its settings, its paths, its tracker, and a way to run jobs."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from farzi.capacity import check_memory
from farzi.console import show_progress
from farzi.files import file_digest, settings_digest
from farzi.tasks.fingerprint import fingerprint
from farzi.tasks.parameters import Parameters, read_yaml
from farzi.tasks.tracking import Tracker
from farzi.tasks.workspace import Workspace

if TYPE_CHECKING:  # The light stages never import PyTorch.
    import torch

    from farzi.parallel import Job
    from farzi.training.snapshots import Snapshot

T = TypeVar("T")


@dataclass
class Context:
    stage: str
    workspace: Workspace
    parameters: Parameters
    tracker: Tracker

    def data(self, name: str) -> Path:
        return self.workspace.data(name)

    @cached_property
    def device(self) -> "torch.device":
        from farzi.devices import choose_device

        return choose_device(self.parameters.runtime.device)

    def check_memory(self, vocabulary: int) -> None:
        """For the teachers and all the summaries, so that no teacher is trained in vain."""
        teachers, section = self.parameters.teachers, self.parameters.distill
        summaries = [section.settings_of(e, size) for e in section.summaries for size in e.sizes]
        if self.device.type == "cpu":
            check_memory(vocabulary, teachers.models * teachers.count, teachers.checks, summaries)

    def run(self, label: str, jobs: "Sequence[Job[T]]") -> list[T]:
        from farzi.parallel import run_jobs

        workers = self.parameters.runtime.workers or (None if self.device.type == "cpu" else 1)
        with show_progress(label) as progress:
            return run_jobs(jobs, workers, progress)

    def snapshot(self, job: object) -> "Snapshot":
        """Where a job keeps its progress. Other inputs, settings or code give another place."""
        from farzi.training.snapshots import Snapshot

        path = self._snapshots / f"{settings_digest([self._inputs, job])}.safetensors"
        return Snapshot(path, self.parameters.runtime.snapshot_seconds)

    def clear_snapshots(self) -> None:
        shutil.rmtree(self._snapshots, ignore_errors=True)

    @property
    def _snapshots(self) -> Path:
        return self.workspace.state / "snapshots" / self.stage

    @cached_property
    def _inputs(self) -> str:
        root = self.workspace.root
        deps = [root / dep for dep in read_yaml(root / "dvc.yaml")["stages"][self.stage]["deps"]]
        files = [
            file for dep in deps for file in (sorted(dep.rglob("*")) or [dep]) if file.is_file()
        ]
        code = fingerprint(self.workspace, self.parameters, self.stage)
        return settings_digest([code, self.device.type, *map(file_digest, files)])
