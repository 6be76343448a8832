"""From teachers to summaries."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch

from farzi.experiments.runner import Runner, Work
from farzi.runtime.files import settings_digest
from farzi.runtime.jobs import Job
from farzi.runtime.tensorfiles import tensors_digest
from farzi.summaries.summary import Summary
from farzi.synthesis.distiller import check_teachers, distill_summary
from farzi.synthesis.refinement import History
from farzi.synthesis.settings import Distillation
from farzi.training.teachers import Teacher


@dataclass(frozen=True)
class Plan:
    """One summary to make: its settings, and the numbers of the teachers to use."""

    settings: Distillation
    teachers: tuple[int, ...]

    @property
    def start(self) -> "Plan":
        """Return the plan of the summary that this one is refined from."""
        return replace(self, settings=self.settings.unrefined())

    @property
    def name(self) -> str:
        """Return the method, the size and a hash of the rest, which name the summary's file."""
        return f"{self.settings.method}-{self.settings.size}-{settings_digest(asdict(self))[:6]}"


def make_summaries(
    runner: Runner, teachers: Sequence[Teacher], plans: Sequence[Plan], masked: bool
) -> list[tuple[Summary, History]]:
    """Distil each plan. One in half precision is a rounded copy of the same in full precision."""
    digests = [
        [each.factory.digest, tensors_digest(each.trajectory.checkpoints[-1].values())]
        for each in teachers
    ]
    work = []
    for plan in plans:
        settings = replace(plan.settings, precision="float32")
        chosen = [teachers[number] for number in plan.teachers]
        check_teachers(chosen, settings)
        if not settings.uses_checkpoints:
            chosen = [teacher.at_its_best() for teacher in chosen]
        options: dict[str, Any] = {"masked": masked, "device": runner.device}
        distil = partial(distill_summary, teachers=chosen, settings=settings, **options)
        code = "".join(teacher.factory.user_code for teacher in teachers)
        described = [asdict(settings), masked, [digests[number] for number in plan.teachers]]
        work.append(Work(Job(distil, _cost(settings), plan.name, code), described))
    made = []
    results = runner.run(f"Distilling {len(plans)} summaries", work)
    for plan, (summary, history) in zip(plans, results, strict=True):
        if history.warning:
            runner.notify(f"Warning: {plan.name}: {history.warning}")
        rounded = summary.to("cpu", getattr(torch, plan.settings.precision))
        provenance = {**summary.provenance, "settings": asdict(plan.settings)}
        made.append((replace(rounded, provenance=provenance), history))
    return made


def _cost(settings: Distillation) -> float:
    events = min(settings.shape.events, settings.recipe.batch_events)
    refinement = settings.refinement
    return events * refinement.steps * refinement.window if settings.refined else events
