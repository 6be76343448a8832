"""A summary's size: from the catalogue, or by training a student on larger and larger ones."""

import math
from functools import partial, reduce
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from farzi.config.distillation import Distillation
from farzi.data.dataset import Dataset
from farzi.data.sizes import MOST_EVENTS, Size
from farzi.errors import require
from farzi.jobs.environment import Environment
from farzi.jobs.executor import Executor, Job
from farzi.models.factory import ModelFactory
from farzi.runtime.devices import CPU, memory_advice
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import METRIC_NAMES, Check, share_of, signed
from farzi.summary.summary import Summary
from farzi.teachers.rivals import full_data_recipes
from farzi.training.batches import check_reads
from farzi.training.fitting import CHECKS, validated
from farzi.training.tuning import Option, lr_scales_of, work_of

_EVENT_SHARE, _FEWEST_A_TOKEN, _MOST_A_TOKEN = 0.05, 4, 16
_PLENTY = 400_000  # Past this many positions, each token gets the fewest.

_SEED = 2
_AT_ONCE = 3  # The largest of three sizes takes about as long as the other two.
_FEWEST_POSITIONS, _HALVINGS = 32, 6


class Attempt(NamedTuple):
    """A summary of one size, with the validation scores of the student that it trained."""

    summary: Summary
    check: Check
    seconds: float
    work: int


def usual_size(events: int, tokens: int, length: int) -> Size:
    """Return a 20th of the events, but from 4 to 16 positions a token, in rows of `length`."""
    wanted = min(max(_EVENT_SHARE * events, _FEWEST_A_TOKEN * tokens), _MOST_A_TOKEN * tokens)
    positions = min(int(wanted), max(_FEWEST_A_TOKEN * tokens, _PLENTY), MOST_EVENTS)
    return Size(max(positions // length, 1), min(length, positions))


def sizes_to_try(dataset: Dataset, length: int) -> list[Size]:
    """Return sizes that double up to the usual one."""
    most = usual_size(dataset.train_events, dataset.vocabulary_size, length)
    smaller = (Size(max(most.sequences >> n, 1), most.length) for n in range(_HALVINGS, 0, -1))
    return [*dict.fromkeys([*(x for x in smaller if x.events >= _FEWEST_POSITIONS), most])]


def batches_to_make(dataset: Dataset, settings: Distillation) -> int:
    """Return about how many batches of jobs it takes to find a summary's size, and refine it."""
    waves = math.ceil(len(sizes_to_try(dataset, 2)) / _AT_ONCE)
    return 1 + waves * bool(settings.quality) + settings.refined


def search_size(
    executor: Executor,
    write: "partial[Summary]",
    settings: Distillation,
    judge: ModelFactory,
) -> tuple[Attempt, dict[str, Any]]:
    """Return the smallest summary on which `judge` keeps the quality, and a record of the search.

    `write(env, settings=...)` makes a summary. The time and the work are the whole search's.
    """
    quality, metric = settings.quality or 1, executor.env.validation.metric
    sizes = sizes_to_try(executor.env.dataset, settings.shape.length)
    full = _full_data_value(executor, judge)

    def enough(attempt: Attempt) -> bool:
        return share_of(metric, attempt.check.value, full) >= quality

    def job(size: Size) -> Job:
        call = partial(_attempt, write=partial(write, settings=settings.at_size(size)), judge=judge)
        return Job(call, f"{judge.name} on {size}", size.events)

    attempts: list[Attempt] = []
    while (left := sizes[len(attempts) :]) and not any(map(enough, attempts)):
        attempts += executor.run([*map(job, left[: len(left) % _AT_ONCE or _AT_ONCE])])
    best = reduce(lambda old, new: new if new.check.beats(old.check, metric) else old, attempts)
    chosen = next(filter(enough, attempts), best)
    record = {
        "student": judge.name,
        "metric": metric,
        "validation": {str(each.summary.size): each.check.value for each in attempts},
        "full_data": full,
        "quality": quality,
        "reached": enough(chosen),
    }
    executor.notify(_described(chosen, record))
    _, _, seconds, work = zip(*attempts, strict=True)
    return chosen._replace(seconds=sum(seconds), work=sum(work)), record


def written(env: Environment, write: "partial[Summary]") -> Summary:
    """Call a writer, and explain its two ways of failing."""
    with memory_advice("the size"):
        summary = write(env)
    require(
        all(tensor.isfinite().all() for tensor in summary.targets.tensors().values()),
        "The teachers' predictions give no summary: they are not finite, or all the same.",
    )
    return summary


def _attempt(env: Environment, write: "partial[Summary]", judge: ModelFactory) -> Attempt:
    """Make a summary, and score the judge at the end of its recipe, at the best of the rates."""
    started, scales = perf_counter(), lr_scales_of(judge)
    summary, count = written(env.step(0, len(scales) + 1), write), len(scales) + 1
    check_reads(summary, judge.abilities, judge.name)
    checks = [
        validated(env.step(n, count), [judge], Option(summary, summary.recipe).scaled(scale), _SEED)
        for n, scale in enumerate(scales, 1)
    ]
    best = max(checks, key=lambda check: signed(env.validation.metric, check.value))
    return Attempt(summary, best, perf_counter() - started, count * work_of(judge, summary.recipe))


def _full_data_value(executor: Executor, judge: ModelFactory) -> float:
    """Return the judge's best validation score on the full data, among `evaluate`'s recipes."""
    options = (Option(None, each) for each in full_data_recipes(executor.env.dataset, judge))
    train = partial(validated, students=[judge], seed=_SEED, checks=CHECKS)
    name = f"{judge.name} on the full data"
    jobs = [Job(partial(train, option=option), name) for option in options]
    values = (float(value) for value, _ in executor.run(jobs, "students"))
    return max(values, key=partial(signed, executor.env.validation.metric))


def coverage_warning(dataset: Dataset, summary: Summary) -> str | None:
    """Warn where over a tenth of validation histories end in a token that the summary lacks."""
    if summary.tokens is None:
        return None
    last = Evaluator.for_checks(dataset, False, CPU).last_tokens()
    covered = float(np.isin(last, summary.input_tokens().numpy()).mean())
    if covered >= 0.9:
        return None
    places = np.argsort(np.argsort(-dataset.train_counts, kind="stable"))[last]
    # Repeats and, in text, common words take some of the positions.
    spare = 2 if dataset.corpus.kind == "text" else 1.1 / (1 - min(dataset.repeat_share, 0.9))
    length = summary.size.length
    size = Size(math.ceil(spare * (np.quantile(places, 0.99) + 1) / length), length)
    return (
        f"Only {covered:.0%} of validation histories end in a token that the summary has as an "
        "input, and a model with an output layer of its own learns to read no other. "
        f"With generated inputs, {size} would do, or leave the size to auto."
    )


def _described(chosen: Attempt, record: dict[str, Any]) -> str:
    metric, full = record["metric"], record["full_data"]
    scores = ", ".join(f"{value:.2f} at {size}" for size, value in record["validation"].items())
    text = (
        f"Chose the size {chosen.summary.size}, in sequences x events. A trial model's validation "
        f"{METRIC_NAMES[metric]} was {scores}; on the full data it was {full:.2f}."
    )
    share, wanted = share_of(metric, chosen.check.value, full), record["quality"]
    if record["reached"]:
        return f"{text} This is the smallest that keeps {wanted:.1%}: it keeps {share:.1%}."
    return f"Warning: no size keeps {wanted:.1%} of the quality; the best keeps {share:.1%}. {text}"
