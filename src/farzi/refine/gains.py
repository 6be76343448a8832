"""The students that refinement trains, and what it gains for them and for others."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

from farzi.jobs.environment import Environment
from farzi.models.architecture import Architecture, usual_student
from farzi.models.factory import ModelFactory
from farzi.scoring.metrics import METRIC_NAMES
from farzi.summary.summary import Summary
from farzi.teachers.teaching import built_in
from farzi.training.fitting import validated
from farzi.training.tuning import Option

_GAIN_SEEDS = 3
_UNTIED = Architecture("untied-transformer")
_UNSEEN = Architecture("gru", width=64), Architecture("fmlp")


def mixed_students(
    env: Environment, named: ModelFactory | None, context: int
) -> list[ModelFactory]:
    """Return the model that the user named, or a tied and an untied one, to suit more than one."""
    mix = usual_student(env.dataset.corpus.kind), _UNTIED
    return [named] if named else [built_in(env, each, context) for each in mix]


def transfer(
    env: Environment, students: Sequence[ModelFactory], start: Summary, refined: Summary, seed: int
) -> dict[str, Any]:
    """Score both summaries for a model and for an optimiser that refinement never saw.

    The seeds are others than those by which the refined summary was chosen.
    """
    other = next(x for x in _UNSEEN if all(x.name != each.name for each in students))
    trials = {
        "own": (students[0], start.recipe),
        "unseen_student": (built_in(env, other, start.recipe.context), start.recipe),
        "stock_optimizer": (students[0], replace(start.recipe, schedule="cosine")),
    }
    found: dict[str, Any] = {}
    for trial, (student, recipe) in trials.items():
        found[trial] = {"student": student.name}
        for name, summary in {"start": start, "refined": refined}.items():
            train = partial(validated, env.aside(), [student], Option(summary, recipe))
            found[trial][name] = fmean(train(seed + 1 + n).value for n in range(_GAIN_SEEDS))
    return found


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
