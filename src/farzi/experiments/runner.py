"""Running an experiment's jobs, each at most once, in whichever way the caller has of running."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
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

_COMPUTING = "data engine experiments losses models scoring summaries synthesis training"
_NAMED = 3  # A message names this many of the jobs that were not run again.


class Work(NamedTuple):
    """A job, with all that its result depends on besides the data, the device and Farzi's code."""

    job: Job[Any]
    """It is called with the dataset, and the keywords `progress` and `snapshot`."""
    settings: Any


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
            for key, (job, _) in zip(keys, work, strict=True)
        }
        if any(self.snapshots.part(key).started() for key in jobs):
            self.notify(f"{label}: going on from the saved state of an earlier try.")
        results = dict(zip(jobs, self.execute(label, [*jobs.values()]), strict=True))
        return [results[key] for key in keys]

    def train(self, what: str, work: Sequence[Work]) -> list[Any]:
        """Run the trainings that the cache lacks. Each returns lists and dicts of tensors."""
        keyed = {self._key(each): each for each in work}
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
                for key in missing if self.cache else ():
                    self.cache.save(key, results[key])  # type: ignore[union-attr]
            except FarziError as error:
                self.notify(f"Warning: the {what} will not be reused. {error}")
        return [results[self._key(each)] for each in work]

    def _key(self, work: Work) -> str:
        dataset = self.dataset
        about = _code_digest(), str(torch.__version__), self.device.type, dataset.corpus.kind
        return settings_digest([*about, dataset.digest, work.settings])


@cache
def _code_digest() -> str:
    package = Path(__file__).parents[1]
    folders = (package / name for name in _COMPUTING.split())
    files = sorted(file for each in folders for kind in ("*.py", "*.c") for file in each.glob(kind))
    return settings_digest([*map(file_digest, files)])
