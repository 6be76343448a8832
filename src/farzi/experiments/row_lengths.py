"""Giving a length of row to each plan that leaves it to the data."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch

from farzi.data.dataset import Dataset
from farzi.experiments.plans import Plan
from farzi.experiments.runner import Runner, Work
from farzi.experiments.sizing import sizes_to_try
from farzi.experiments.taught_jobs import TaughtJobs
from farzi.models.factory import ModelFactory
from farzi.runtime.jobs import Job
from farzi.scoring.evaluator import Evaluator
from farzi.synthesis.history import history_used
from farzi.synthesis.row_length import best_row_length
from farzi.synthesis.settings import Distillation
from farzi.training.teachers import Ensemble, Teacher

_SHORTEST = 3


def with_row_lengths(
    runner: Runner, jobs: TaughtJobs, students: Sequence[ModelFactory], plans: Sequence[Plan]
) -> list[Plan]:
    """Take the history that the teachers use, or for a short training what suits `students`."""

    def each(label: str, work: dict[Plan, Work]) -> dict[Plan, int]:
        return dict(zip(work, runner.run(label, [*work.values()]), strict=True)) if work else {}

    def trial(plan: Plan) -> Work:
        probe = _probe(runner.dataset, plan, lengths[plan])
        job = Job(partial(_row_length, settings=probe), name="rows", brief=True)
        return jobs.work(job, ["rows", asdict(probe)], plan.teachers, students)

    waiting = [plan for plan in plans if plan.settings.follows_history]
    measure = partial(jobs.work, Job(_history, name="history", brief=True), ["history"])
    lengths = each("Measuring the history in use", {x: measure(x.teachers) for x in waiting})
    short = {plan: trial(plan) for plan in waiting if plan.settings.student_steps}
    lengths |= each("Choosing the length of the rows", short)
    planned = {x: replace(x, settings=x.settings.in_rows(length)) for x, length in lengths.items()}
    recipes = (planned[plan].settings.student_recipe() for plan in short)
    for steps, row in dict.fromkeys((recipe.steps, recipe.context) for recipe in recipes):
        runner.notify(
            f"For {steps:,} steps, the summary has rows of {row} events. Give the trained model no "
            f"more than a sequence's last {row}."
        )
    return [planned.get(plan, plan) for plan in plans]


def _probe(dataset: Dataset, plan: Plan, longest: int) -> Distillation:
    """Return the summary on which lengths are tried. A plan and its start share it."""
    settings = replace(plan.start.settings.in_rows(longest), start="teachers")
    return settings if settings.sized else settings.at_size(sizes_to_try(dataset, longest, None)[0])


def _history(
    dataset: Dataset, teachers: Sequence[Teacher], masked: bool, device: torch.device, **_: Any
) -> int:
    validation = Evaluator.for_checks(dataset, masked, device)
    return max(_SHORTEST, history_used(Ensemble(teachers, device), validation))


def _row_length(
    dataset: Dataset,
    teachers: Sequence[Teacher],
    settings: Distillation,
    students: Sequence[ModelFactory],
    masked: bool,
    device: torch.device,
    **_: Any,
) -> int:
    validation = Evaluator.for_checks(dataset, masked, device)
    return best_row_length(settings, Ensemble(teachers, device), students, validation)
