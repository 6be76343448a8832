"""The students that refinement trains, and what it gains for them and for others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import torch

from farzi.data.dataset import Dataset
from farzi.models.architecture import Architecture, usual_student
from farzi.models.factory import ModelFactory
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import METRIC_NAMES, Check
from farzi.summaries.summary import Summary
from farzi.training.fitting import fit

_CHECK_SEED = 10_007  # No evaluated student has this seed.
_GAIN_SEEDS = 3
_UNTIED = Architecture("untied-transformer")
_UNSEEN = Architecture("gru", width=64), Architecture("fmlp")


def mixed_students(dataset: Dataset, context: int, device: torch.device) -> list[ModelFactory]:
    """Return a tied and an untied model, so that a summary comes to suit more than one."""
    mix = usual_student(dataset.corpus.kind), _UNTIED
    return [ModelFactory.of(each, dataset.corpus, context, None, device) for each in mix]


@dataclass(frozen=True)
class Checker:
    """Trains fresh students on a summary, and scores them on validation data at the end."""

    students: Sequence[ModelFactory]
    validation: Evaluator
    seed: int

    def __call__(self, summary: Summary) -> Check:
        """Return the mean of the students' scores."""
        checks = [self._check(student, summary, self.seed) for student in self.students]
        return Check(*map(fmean, zip(*checks, strict=True)))

    def transfer(self, start: Summary, refined: Summary) -> dict[str, Any]:
        """Score both summaries for a model and for an optimiser that refinement never saw.

        The seeds are others than those by which the refined summary was chosen.
        """
        validation, own = self.validation, self.students[0]
        other = next(x for x in _UNSEEN if all(x.name != each.name for each in self.students))
        corpus, context = validation.dataset.corpus, start.recipe.context
        unseen = ModelFactory.of(other, corpus, context, None, validation.device)
        stock = replace(start.recipe, schedule="cosine")
        trials = {
            "own": (own, start.recipe),
            "unseen_student": (unseen, start.recipe),
            "stock_optimizer": (own, stock),
        }
        seeds = range(self.seed + 1, self.seed + 1 + _GAIN_SEEDS)
        found: dict[str, Any] = {}
        for trial, (student, recipe) in trials.items():
            found[trial] = {"student": student.name}
            for name, summary in {"start": start, "refined": refined}.items():
                summary = replace(summary, recipe=recipe)  # noqa: PLW2901
                found[trial][name] = fmean(self._check(student, summary, n).value for n in seeds)
        return found

    def _check(self, student: ModelFactory, summary: Summary, seed: int) -> Check:
        validation = self.validation
        run = fit(student, summary, summary.recipe, validation, seed=_CHECK_SEED + seed, checks=1)
        scores = validation.score(run.model(student, validation.device))
        return Check(run.value, scores.value("cross_entropy"))


def described(record: dict[str, Any], seconds: float) -> str:
    """Say what a refinement gained, from its record in a summary's provenance."""
    if not record["outer_steps"]:
        return (
            "On validation data the student already does about as well as its teachers, so the "
            "summary is not refined. To refine it anyway, give --outer-steps or refinement.steps."
        )
    effort = f"{record['outer_steps']} outer steps and {seconds / 60:.1f} min"
    if not record["best_step"]:
        return f"Refinement gained nothing on validation data in {effort}, so the start is kept."

    def change(scores: dict[str, Any]) -> str:
        return f"from {scores['start']:.2f} to {scores['refined']:.2f}"

    own, metric = record["own"], METRIC_NAMES[record["metric"]]
    text = f"In {effort}, refinement took the validation {metric} of {own['student']} {change(own)}"
    if unseen := record.get("unseen_student"):
        text += (
            f"; with stock AdamW and a cosine schedule {change(record['stock_optimizer'])}; and "
            f"that of {unseen['student']}, which it never saw, {change(unseen)}"
        )
    return f"{text}."
