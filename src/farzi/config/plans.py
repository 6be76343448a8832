"""From the `distill` section's entries to the list of summaries to make."""

import re
from dataclasses import asdict, dataclass, replace
from itertools import product

from farzi.config.distillation import Distillation
from farzi.config.sections import Distill
from farzi.config.tree import Config
from farzi.runtime.files import settings_digest
from farzi.runtime.settings import flattened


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


def plans_of(section: Distill, teacher_names: list[str]) -> list[Plan]:
    """List the summaries that the section asks for."""
    plans = []
    for entry, settings in section.entries():
        numbers = [n for n, name in enumerate(teacher_names) if name in (entry.teachers or [name])]
        seeds, precisions = entry.seeds or [settings.seed], entry.precisions or [settings.precision]
        for seed, precision in product(seeds, precisions):
            own = replace(settings, seed=seed, precision=precision)
            plan = Plan(own, tuple(numbers[: entry.teacher_count]))
            plans.append(plan if own.refined else plan.start)
    return plans


def variant_of(plan: Plan, config: Config, teacher_names: list[str]) -> str:
    """Say how a plan departs from the section's own settings, as `rank=8 window=20`."""
    own = plan.settings
    usual = config.distill.changed({"method": own.method, "size": own.size, "seed": own.seed})
    before = flattened(asdict(usual if own.refined else usual.unrefined()))
    changes = {key: value for key, value in flattened(asdict(own)).items() if value != before[key]}
    used = {teacher_names[number] for number in plan.teachers}
    if len(plan.teachers) < sum(x in used or not config.teachers.models for x in teacher_names):
        changes["teachers"] = len(plan.teachers)
    return " ".join(f"{re.sub('^refinement.', '', key)}={value}" for key, value in changes.items())
