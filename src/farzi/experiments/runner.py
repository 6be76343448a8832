"""Running an experiment's jobs, each at most once, in whichever way the caller has of running."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import torch

from farzi.data.dataset import Dataset
from farzi.errors import FarziError
from farzi.runtime.files import file_digest, settings_digest
from farzi.runtime.jobs import Job
from farzi.runtime.progress import Notify
from farzi.runtime.snapshots import Cache, Snapshot

Execute = Callable[[str, Sequence[Job[Any]]], list[Any]]
"""It runs jobs under a label, gives each the dataset, and returns their results in order."""

_NAMED = 3  # A message names this many of the jobs that were not run again.


class Work(NamedTuple):
    """A job, with all that its result depends on besides the data, the device and Farzi's code."""

    job: Job[Any]
    """It is called with the dataset, and the keywords `progress` and `snapshot`."""
    settings: Any
    cached: bool = True


@dataclass(frozen=True)
class Runner:
    """What the Python API and a pipeline's stage each supply, so that they can share the rest."""

    dataset: Dataset
    device: torch.device
    """The jobs compute on this device."""
    own_device: torch.device
    """This process computes on this one, which differs where the jobs run on a cluster."""
    execute: Execute
    notify: Notify
    snapshots: Snapshot
    cache: Cache | None

    def run(self, label: str, work: Sequence[Work]) -> list[Any]:
        """Run jobs that go on from their snapshots. Jobs of equal settings run once."""
        keys = [self._key(each) for each in work]
        jobs = {
            key: job._replace(run=partial(job.run, snapshot=self.snapshots.part(key)))
            for key, (job, *_) in zip(keys, work, strict=True)
        }
        if any(self.snapshots.part(key).started() for key in jobs):
            self.notify(f"{label}: going on from the saved state of an earlier try.")
        results = dict(zip(jobs, self.execute(label, [*jobs.values()]), strict=True))
        return [results[key] for key in keys]

    def train(self, what: str, work: Sequence[Work]) -> list[Any]:
        """Run the trainings that the cache lacks. Each returns lists and dicts of tensors."""
        keyed = {self._key(each): each for each in work}
        if self.cache and (unknown := [each.job.name for each in work if not each.cached]):
            self.notify(f"{unknown[0]} is not cached: Farzi could not tell if its model changed.")
        results = {key: self.cache and self.cache.load(key) for key in keyed}
        reused = [keyed[key].job.name for key, result in results.items() if result]
        if self.cache and reused:
            names = "; ".join(reused[:_NAMED]) + ("; ..." if len(reused) > _NAMED else "")
            self.notify(
                f"Reused {len(reused)} of {len(keyed)} {what} from the cache ({names}). To clear "
                f"it, delete {self.cache.folder}."
            )
        if missing := [key for key, result in results.items() if not result]:
            label = f"Training {len(missing)} {what if missing[1:] else what.removesuffix('s')}"
            trained = self.run(label, [keyed[key] for key in missing])
            results.update(zip(missing, trained, strict=True))
            try:
                for key in missing:
                    if self.cache and keyed[key].cached:
                        self.cache.save(key, results[key])
            except FarziError as error:
                self.notify(f"Warning: the {what} will not be reused. {error}")
        return [results[self._key(each)] for each in work]

    def _key(self, work: Work) -> str:
        dataset = self.dataset
        about = _code_digest(), str(torch.__version__), self.device.type, dataset.corpus.kind
        return settings_digest([*about, _arithmetic(), dataset.digest, work.settings])


def _arithmetic() -> list[object]:
    """Return the switches that change how numbers are rounded."""
    backends = attrgetter("cuda.matmul", "cudnn.rnn", "mkldnn.matmul")(torch.backends)
    return [
        *(each.fp32_precision for each in backends),
        *map(os.environ.get, ("FARZI_BFLOAT16", "FARZI_NATIVE")),
        *map(torch.is_autocast_enabled, ("cpu", "cuda")),
        str(torch.get_default_dtype()),
    ]


@cache
def _code_digest() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.[cp][y]")) + sorted(
        Path(__file__).parents[1].rglob("*.[ch]")
    )
    return settings_digest([*map(file_digest, files)])
