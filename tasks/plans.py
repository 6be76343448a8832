"""From the `distill` section's entries to the list of summaries to make."""

import re
from dataclasses import asdict, dataclass, replace
from typing import Any

from farzi.files import settings_digest
from farzi.synthesis.settings import Distillation
from farzi.tasks.parameters import Distill, SummaryEntry, flattened


@dataclass(frozen=True)
class Plan:
    settings: Distillation
    teachers: tuple[int, ...]
    """The numbers of the teachers to use."""

    @property
    def start(self) -> "Plan":
        return replace(self, settings=self.settings.unrefined())

    @property
    def computed(self) -> "Plan":
        """A summary in half precision is a rounded copy of this one."""
        return replace(self, settings=replace(self.settings, precision="float32"))

    @property
    def name(self) -> str:
        return f"{self.settings.method}-{self.settings.size}-{settings_digest(asdict(self))[:6]}"


def plan_summaries(section: Distill, teacher_names: list[str]) -> list[Plan]:
    """Every refined summary brings its start, so that the gain from refining can be measured."""
    plans = []
    for entry in section.summaries:
        numbers = [n for n, name in enumerate(teacher_names) if name in (entry.teachers or [name])]
        for size in entry.sizes:
            settings = section.settings_of(entry, size)
            for seed in entry.seeds or [settings.seed]:
                for precision in entry.precisions or [settings.precision]:
                    chosen = replace(settings, seed=seed, precision=precision)
                    plan = Plan(chosen, tuple(numbers[: entry.teacher_count]))
                    plans += [plan.start, plan] if settings.refined else [plan.start]
    return list(dict.fromkeys(plans))


def variant_of(plan: Plan, section: Distill, teacher_names: list[str]) -> str:
    """How a plan departs from the section's own settings, as `rank=8 window=20`."""
    settings = plan.settings
    usual = section.settings_of(
        SummaryEntry(method=settings.method, sizes=[settings.size]), settings.size
    )
    usual = replace(usual if settings.refined else usual.unrefined(), seed=settings.seed)
    before: dict[str, Any] = flattened(asdict(usual))
    changes = {
        key: value for key, value in flattened(asdict(settings)).items() if value != before[key]
    }
    used = {teacher_names[number] for number in plan.teachers}
    if len(plan.teachers) < sum(name in used for name in teacher_names):
        changes["teachers"] = len(plan.teachers)
    return " ".join(f"{re.sub('^refinement.', '', key)}={value}" for key, value in changes.items())
