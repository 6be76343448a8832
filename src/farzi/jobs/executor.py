"""The one way in which jobs run: side by side, resumed after a kill, and none of them twice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import torch

from farzi.config.sections import Runtime
from farzi.config.tree import Config
from farzi.data.dataset import Dataset
from farzi.errors import FarziError, require
from farzi.jobs.environment import Environment
from farzi.jobs.pool import Task, run_tasks
from farzi.losses.precision import has_bfloat16
from farzi.models.factory import ModelFactory
from farzi.runtime.devices import cards_of, choose_device
from farzi.runtime.files import file_digest, settings_digest
from farzi.runtime.progress import Notify, Progress, Stages, silent
from farzi.runtime.settings import as_tree
from farzi.runtime.snapshots import Cache, Snapshot
from farzi.summary.summary import Summary

_NAMED = 3  # A message names this many of the jobs that were not run again.


class Job(NamedTuple):
    """A call that depends on its arguments, the data and the device alone."""

    call: "partial[Any]"
    """It lacks its first argument, an `Environment`."""
    name: str
    cost: float = 1.0
    """This is a guess at its time beside the other jobs'. With 0 it reports no progress."""


class Cluster(NamedTuple):
    """Other machines on which jobs run."""

    run: Callable[[Sequence[Task[Any]], Progress], list[Any]]
    device: torch.device
    dataset: Callable[[], Dataset]
    """It reads the data where a job runs, so that the data need not be sent there."""


@dataclass(frozen=True)
class Executor:
    """Runs jobs in one environment. A job is known by a hash of all that it depends on."""

    env: Environment
    runtime: Runtime = field(default_factory=Runtime)
    notify: Notify = print
    stages: Stages = field(default_factory=lambda: Stages(silent))
    cache: Cache | None = None
    cluster: Cluster | None = None

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        config: Config,
        progress: Progress,
        notify: Notify,
        snapshots: Path | None,
        cache: Path | None,
        cluster: Cluster | None = None,
    ) -> "Executor":
        """Return the executor that the settings ask for, given its two folders."""
        runtime, masked = config.runtime, dataset.masks_seen(config.evaluate.mask_seen)
        saved = Snapshot(snapshots and snapshots / "job.safetensors", runtime.snapshot_seconds)
        device = choose_device("cpu" if cluster else runtime.device)
        kept = Cache(cache) if cache and runtime.cache else None
        env = Environment(dataset, masked, device, snapshot=saved)
        return cls(env, runtime, notify, Stages(progress), kept, cluster)

    def run(self, jobs: Sequence[Job], cached_as: str | None = None) -> list[Any]:
        """Return the jobs' results, in order.

        With `cached_as`, which says what they are, the results must be lists and dicts of tensors.
        """
        models: list[list[ModelFactory]] = [[] for _ in jobs]
        keys = [self._key(job, own) for job, own in zip(jobs, models, strict=True)]
        distinct, cache = dict(zip(keys, jobs, strict=True)), self.cache if cached_as else None
        results = {key: found for key in distinct if cache and (found := cache.load(key))}
        if cache and results:
            names = [distinct[key].name for key in results]
            self.notify(
                f"Reused {len(results)} of {len(distinct)} {cached_as} from the cache "
                f"({'; '.join(names[:_NAMED] + ['...'] * (len(names) > _NAMED))}). To clear it, "
                f"delete {cache.folder}."
            )
        missing = {key: job for key, job in distinct.items() if key not in results}
        code = sorted({model.digest for own in models for model in own if not model.built_in})
        results |= zip(missing, self._spread(missing, code), strict=True) if missing else ()
        try:
            for key, own in dict(zip(keys, models, strict=True)).items():
                if cache and key in missing:
                    unknown = [model.name for model in own if not model.identified]
                    require(not unknown, f"Farzi could not tell if {unknown} had changed.")
                    cache.save(key, results[key])
        except FarziError as error:
            self.notify(f"Warning: the {cached_as} will not be reused. {error}")
        return [results[key] for key in keys]

    def in_turn(self) -> "Executor":
        """Return one whose jobs each have all the cores. That suits large products, not steps."""
        return replace(self, runtime=replace(self.runtime, workers=1))

    def _spread(self, jobs: dict[str, Job], code: list[str]) -> list[Any]:
        env, cluster, runtime = self.env, self.cluster, self.runtime
        if any(env.snapshot.part(key).started() for key in jobs):
            self.notify("Going on from the saved state of an earlier try.")
        data = cluster.dataset if cluster else env.dataset
        start = partial(_start, data, env.masked, env.metric, self._device)
        tasks = [
            Task(partial(start, job.call, env.snapshot.part(key)), job.cost or 1.0, job.name)
            for key, job in jobs.items()
        ]
        progress = self.stages.next() if any(job.cost for job in jobs.values()) else silent
        if cluster:
            return cluster.run(tasks, progress)
        cards = cards_of(env.device)
        return run_tasks(
            tasks, runtime.workers, progress, cards=cards, threads=runtime.threads, code=code
        )

    @property
    def _device(self) -> torch.device:
        return self.cluster.device if self.cluster else self.env.device

    def _key(self, job: Job, models: list[ModelFactory]) -> str:
        dataset = self.env.dataset
        about = _code_digest(), _arithmetic(), self._device.type, self.env.masked, self.env.metric
        call = _described(job.call, models)
        return settings_digest([*about, dataset.corpus.kind, dataset.digest, call])


def _start(
    data: Dataset | Callable[[], Dataset],
    masked: bool,
    metric: str | None,
    device: torch.device,
    call: Callable[[Environment], Any],
    snapshot: Snapshot,
    progress: Progress,
) -> Any:
    dataset = data() if callable(data) else data
    return call(Environment(dataset, masked, device, progress, snapshot, metric))


def _described(value: Any, models: list[ModelFactory]) -> Any:
    """Turn a call or an argument into JSON, and gather the models that it holds."""
    if isinstance(value, ModelFactory):
        models.append(value)
        return value.digest
    if isinstance(value, Summary):
        return [value.digest(), as_tree(value.recipe)]
    if isinstance(value, type):
        return value.__name__
    if hasattr(value, "digest"):
        return value.digest
    if isinstance(value, partial):
        value = [value.func.__qualname__, *sorted(value.keywords.items())]
    elif is_dataclass(value):
        value = [getattr(value, each.name) for each in fields(value) if each.compare]
    return [_described(x, models) for x in value] if isinstance(value, list | tuple) else value


def _arithmetic() -> list[object]:
    """Return what decides how numbers are rounded."""
    backends = attrgetter("cuda.matmul", "cudnn.rnn", "mkldnn.matmul")(torch.backends)
    switches = has_bfloat16(), *map(torch.is_autocast_enabled, ("cpu", "cuda"))
    kinds = str(torch.__version__), str(torch.get_default_dtype())
    return [*(each.fp32_precision for each in backends), *switches, *kinds]


@cache
def _code_digest() -> str:
    return settings_digest([*map(file_digest, sorted(Path(__file__).parents[1].rglob("*.py")))])
