"""Training students on summaries and on their rivals, with the same effort for each."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from farzi.data.dataset import Dataset, Part
from farzi.errors import require
from farzi.experiments.baselines import Subject
from farzi.experiments.runner import Runner, Work
from farzi.experiments.students import PARTS, Outcome, evaluate_student
from farzi.experiments.tuning import lr_scales_of
from farzi.models.factory import ModelFactory
from farzi.runtime.devices import CPU
from farzi.runtime.jobs import Job
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import Scores
from farzi.scoring.rules import Rules, beats_popularity
from farzi.summaries.summary import Summary
from farzi.training.batches import check_reads
from farzi.training.fitting import CHECKS

_BASELINE_SCALE = 3
_STEP_POSITIONS = 400  # A step's fixed cost is about that of this many positions.


class Trial(NamedTuple):
    """One student on one subject."""

    subject: Subject
    student: ModelFactory
    seed: int
    name: str
    lr_scale: float = 1.0


@dataclass(frozen=True)
class Protocol:
    """How every student of a comparison is tuned and scored."""

    masked: bool
    lr_scales: Sequence[float] | None = None
    """Every subject tries these multiples of its rate. By default a user's model tries a third and
    three times the rate too, as the recipes were made for the built-in models."""
    checks: int = CHECKS
    collapse: Mapping[str, Any] | None = None


def train_students(runner: Runner, trials: Sequence[Trial], protocol: Protocol) -> list[Outcome]:
    """Train and score the students that the cache does not have already."""
    for subject, student, *_ in trials:
        for summary, _ in subject.options:
            if summary is not None:
                _check_student(student, summary)
    work = [_work(runner, trial, protocol) for trial in trials]
    return [Outcome.from_tree(tree) for tree in runner.train("students", work)]


def score_rules(dataset: Dataset, masked: bool) -> dict[Part, dict[str, Scores]]:
    """Score the rules that need no training, on both parts."""
    rules = Rules(dataset, masked)
    return {part: rules.score(Evaluator(dataset, part, masked, CPU)) for part in PARTS}


def score_untouched(
    runner: Runner, student: ModelFactory, context: int, masked: bool
) -> dict[Part, Scores] | None:
    """Score a student before any training, if it starts from weights that know this data."""
    if not student.fixed_weights:
        return None
    if student.pretrained:
        runner.notify(f"Scoring {student.name} as it is, before any training.")
    device = runner.own_device
    model = student.build(context, 0, device)
    validation = Evaluator.for_checks(runner.dataset, masked, device)
    if not (student.pretrained or beats_popularity(validation.score(model), validation)):
        return None
    return {part: Evaluator(runner.dataset, part, masked, device).score(model) for part in PARTS}


def coverage(dataset: Dataset, summary: Summary) -> float:
    """Return the share of test histories that end in a token which the summary has as an input."""
    last = Evaluator(dataset, "test", False, CPU).last_tokens()
    return float(np.isin(last, summary.input_tokens().cpu().numpy()).mean())


def _check_student(student: ModelFactory, summary: Summary) -> None:
    # Pretrained weights are public, and the untouched model is among that student's baselines.
    brought = () if student.pretrained else summary.manifest.brought_teachers
    require(
        student.weights_digest not in brought,
        f"The student {student.name} has the weights of the summary's teacher, so its score would "
        "say nothing of the summary. Give a function make(tokens) that returns a fresh module.",
    )
    check_reads(summary, student.abilities, student.name)


def _work(runner: Runner, trial: Trial, protocol: Protocol) -> Work:
    subject, student, seed, name, own_scale = trial
    scales = [*(protocol.lr_scales or lr_scales_of(student))]
    if subject.baseline and len(scales) == 1:
        scales.append(_BASELINE_SCALE * scales[0])
    options = [option.scaled(own_scale) for option in subject.options]
    settings = {**asdict(protocol), "lr_scales": scales, "seed": seed}
    if student.pretrained:  # A check would take as long as its whole training.
        settings.update(checks=1, collapse=None)
    train = partial(_train, factory=student, options=options, device=runner.device, **settings)
    positions = subject.columns["cost"] + _STEP_POSITIONS * options[0].recipe.steps
    cost = positions * student.parameters * (len(options) + len(scales) - 1)
    data = [[summary and summary.digest(), asdict(recipe)] for summary, recipe in options]
    return Work(
        Job(train, cost, name, student.user_code),
        [student.digest, data, settings],
        student.identified,
    )


def _train(dataset: Dataset, **options: Any) -> dict[str, Any]:
    return evaluate_student(dataset, **options).as_tree()
