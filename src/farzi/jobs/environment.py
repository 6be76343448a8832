"""What every job is given."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import torch

from farzi.data.dataset import Dataset, Part
from farzi.runtime.devices import CPU
from farzi.runtime.progress import Progress, portion, silent
from farzi.runtime.snapshots import Snapshot
from farzi.scoring.evaluator import Evaluator


@dataclass(frozen=True)
class Environment:
    """The data and the device, with the job's own report of progress and its snapshot."""

    dataset: Dataset
    masked: bool
    """It is true if seen items are left out of every ranking."""
    device: torch.device = CPU
    progress: Progress = silent
    snapshot: Snapshot = field(default_factory=Snapshot)
    metric: str | None = None
    """Validation goes by this, or by the usual one for the data."""

    @cached_property
    def validation(self) -> Evaluator:
        """Return what scores the validation events, or a fixed sample where they are many."""
        return Evaluator.for_checks(self.dataset, self.masked, self.device, self.metric)

    def evaluator(self, part: Part) -> Evaluator:
        """Return what scores all the events of a part."""
        return Evaluator(self.dataset, part, self.masked, self.device)

    def step(self, number: int, count: int) -> "Environment":
        """Return the environment of one of `count` equal steps of the job."""
        progress = portion(self.progress, number / count, (number + 1) / count)
        return replace(self, progress=progress, snapshot=self.snapshot.part(number))

    def aside(self) -> "Environment":
        """Return the environment of work that is too short to report or to save."""
        return replace(self, progress=silent, snapshot=Snapshot())
