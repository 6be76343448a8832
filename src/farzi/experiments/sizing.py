"""Choosing a summary's size, by training a student on larger and larger ones."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch

from farzi.data.dataset import Dataset
from farzi.data.sizes import MOST_EVENTS, Size
from farzi.experiments.runner import Runner, Work
from farzi.experiments.tuning import Option, full_data_options, lr_scales_of
from farzi.models.factory import ModelFactory
from farzi.runtime.devices import CPU
from farzi.runtime.jobs import Job
from farzi.runtime.progress import Progress, portion, silent
from farzi.runtime.snapshots import Snapshot
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import METRIC_NAMES, Check, headline_metric, share_of
from farzi.summaries.recipe import LARGE_CATALOGUE, Recipe
from farzi.summaries.summary import Summary
from farzi.synthesis.refinement import History
from farzi.synthesis.settings import Distillation
from farzi.training.batches import check_reads
from farzi.training.fitting import CHECKS, fit

EVENT_SHARE, POSITIONS_A_TOKEN = 0.05, 4

_SEED = 10_009  # No evaluated student has this seed.
_AT_ONCE = 3  # The largest of three sizes takes about as long as the other two.
_FEWEST_POSITIONS, _HALVINGS_FOR_QUALITY = 32, 6


class Attempt(NamedTuple):
    """A summary of one size, with the validation scores of the student that it trained."""

    settings: Distillation
    summary: Summary
    history: History
    value: float
    loss: float


def most_positions(dataset: Dataset) -> int:
    """Return the size that `auto` never passes."""
    wanted = max(EVENT_SHARE * dataset.train_events, POSITIONS_A_TOKEN * dataset.vocabulary_size)
    return min(int(wanted), MOST_EVENTS)


def sizes_to_try(dataset: Dataset, length: int, quality: float | None) -> list[Size]:
    """Return sizes that double up to the largest, from about a position a token.

    For a large catalogue they begin at two, as even a small one then takes minutes to try. A
    `quality` may be kept by far less, so they then begin lower.
    """
    most = most_positions(dataset)
    halvings = int(math.log2(most / dataset.vocabulary_size))
    halvings -= dataset.vocabulary_size >= LARGE_CATALOGUE
    halvings = max(halvings, _HALVINGS_FOR_QUALITY) if quality else halvings
    positions = [most >> n for n in range(halvings, 0, -1) if most >> n >= _FEWEST_POSITIONS]
    length = min(length, most)
    return list(dict.fromkeys(Size(max(1, n // length), length) for n in [*positions, most]))


def batches_in_search(dataset: Dataset, settings: Distillation) -> int:
    """Return about how many batches of jobs it takes to search for a size, and to refine it."""
    waves = math.ceil(len(sizes_to_try(dataset, 2, settings.quality)) / _AT_ONCE)
    return waves + bool(settings.quality) + settings.refined


@dataclass(frozen=True)
class SizeSearch:
    """One search for a size.

    Args:
        runner: runs its jobs.
        judge: the student whose validation scores decide.
        masked: how validation ranks.
        start: gives the work that makes the unrefined summary of some settings.
        full_recipe: how the judge trains on the full data, where a `quality` asks for that.
    """

    runner: Runner
    judge: ModelFactory
    masked: bool
    start: Callable[[Distillation], Work]
    full_recipe: Recipe

    def run(self, settings: Distillation) -> tuple[Attempt, dict[str, Any]]:
        """Return the chosen attempt, and a record of the search."""
        dataset, quality, length = self.runner.dataset, settings.quality, settings.shape.length
        metric, sizes = headline_metric(dataset.corpus.kind), sizes_to_try(dataset, length, quality)
        full = self._full_data_value(metric) if quality else None

        def enough(attempt: Attempt) -> bool:
            return bool(quality and full and share_of(metric, attempt.value, full) >= quality)

        attempts: list[Attempt] = []
        while len(attempts) < len(sizes):
            left = sizes[len(attempts) :]
            wave = left[: len(left) % _AT_ONCE or _AT_ONCE]
            attempts += self._attempts([settings.at_size(size) for size in wave])
            best = _best(attempts, metric)
            stalled = len(attempts) > 2 and all(best is not each for each in attempts[-2:])
            if any(map(enough, attempts)) or (stalled and not quality):
                break
        chosen = next(filter(enough, attempts), best)
        record = {
            "student": self.judge.name,
            "metric": metric,
            "validation": {each.settings.size: each.value for each in attempts},
            "full_data": full,
            "quality": quality,
            "reached": enough(chosen) if quality else None,
        }
        self.runner.notify(_described(chosen, record))
        spent = replace(chosen.history, seconds=sum(each.history.seconds for each in attempts))
        return chosen._replace(history=spent), record

    def _attempts(self, wave: Sequence[Distillation]) -> list[Attempt]:
        work, scales = [], lr_scales_of(self.judge)
        for settings in wave:
            job, described, _ = self.start(settings)
            run = partial(_attempt, start=job.run, scales=scales, **self._options())
            cost, code = settings.shape.events, job.code + self.judge.user_code
            own = Job(run, cost, f"{self.judge.name} on {settings.size}", code)
            work.append(Work(own, ["size", described, self.judge.digest]))
        label = f"Trying {', '.join(settings.size for settings in wave)}"
        results = self.runner.run(label, work)
        return [Attempt(each, *result) for each, result in zip(wave, results, strict=True)]

    def _full_data_value(self, metric: str) -> float:
        """Return the judge's best validation score on the full data, tuned as `evaluate` tunes."""
        options, work = full_data_options(self.full_recipe, self.judge), []
        for option in (o.scaled(s) for o in options for s in lr_scales_of(self.judge)):
            run = partial(_validated, option=option, checks=CHECKS, **self._options())
            job = Job(run, 1.0, f"{self.judge.name} on the full data", self.judge.user_code)
            work.append(
                Work(
                    job,
                    ["judge", self.judge.digest, asdict(option.recipe), self.masked],
                    self.judge.identified,
                )
            )
        values = [value for value, _ in self.runner.train("students", work)]
        return float(min(values) if metric == "perplexity" else max(values))

    def _options(self) -> dict[str, Any]:
        return {"judge": self.judge, "masked": self.masked, "device": self.runner.device}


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


def _best(attempts: Sequence[Attempt], metric: str) -> Attempt:
    """A larger summary must earn its size."""
    best = attempts[0]
    for attempt in attempts[1:]:
        if Check(attempt.value, attempt.loss).beats(Check(best.value, best.loss), metric):
            best = attempt
    return best


def _described(chosen: Attempt, record: dict[str, Any]) -> str:
    metric, full = record["metric"], record["full_data"]
    scores = ", ".join(f"{value:.2f} at {size}" for size, value in record["validation"].items())
    text = (
        f"Chose {chosen.settings.size} at rank {chosen.summary.rank}. On validation data, the "
        f"{METRIC_NAMES[metric]} of {record['student']} is {scores}"
    )
    if full is None:
        return f"{text}."
    text += f"; on the full data it is {full:.2f}."
    share, wanted = share_of(metric, chosen.value, full), record["quality"]
    if record["reached"]:
        return f"{text} This is the smallest that keeps {wanted:.1%}: it keeps {share:.1%}."
    return f"Warning: no size keeps {wanted:.1%} of the quality; the best keeps {share:.1%}. {text}"


def _attempt(
    dataset: Dataset,
    start: Callable[..., tuple[Summary, History]],
    scales: Sequence[float],
    judge: ModelFactory,
    progress: Progress = silent,
    snapshot: Snapshot | None = None,
    **options: Any,
) -> tuple[Summary, History, float, float]:
    """Make a summary, and score the judge at the end of its recipe, at the best of the rates."""
    started = perf_counter()
    summary, history = start(dataset, progress=portion(progress, 0, 0.3))
    check_reads(summary, judge.abilities, judge.name)
    scores, edges = [], np.linspace(0.3, 1, len(scales) + 1)
    for number, scale in enumerate(scales):
        own = portion(progress, *edges[number : number + 2]), (snapshot or Snapshot()).part(number)
        option = Option(summary, summary.recipe).scaled(scale)
        scores.append(_validated(dataset, option, 1, judge, *own, **options))
    value, loss = (min if dataset.corpus.kind == "text" else max)(scores)
    return summary, replace(history, seconds=perf_counter() - started), value, loss


def _validated(
    dataset: Dataset,
    option: Option,
    checks: int,
    judge: ModelFactory,
    progress: Progress = silent,
    snapshot: Snapshot | None = None,
    *,
    masked: bool,
    device: torch.device,
) -> tuple[float, float]:
    """Train the judge, and return its headline metric and its cross-entropy on validation data."""
    validation = Evaluator.for_checks(dataset, masked, device)
    run = fit(
        judge, *option, validation, seed=_SEED, checks=checks, progress=progress, snapshot=snapshot
    )
    return run.value, validation.score(run.model(judge, device)).value("cross_entropy")
