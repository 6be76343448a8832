"""From the `distill` section's entries to the list of summaries to make."""

import re
from dataclasses import asdict, replace
from typing import Any

from farzi.experiments.plans import Plan
from farzi.tasks.support.parameters import Distill, SummaryEntry, flattened


def plan_summaries(section: Distill, teacher_names: list[str]) -> list[Plan]:
    """List the summaries. Each refined one brings its start, against which its gain is measured."""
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


def variant_of(plan: Plan, section: Distill, teacher_names: list[str], mixed: bool = False) -> str:
    """Say how a plan departs from the section's own settings, as `rank=8 window=20`.

    `mixed` says that the teachers are the default mix, whose names no entry can choose among.
    """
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
    if len(plan.teachers) < sum(name in used or mixed for name in teacher_names):
        changes["teachers"] = len(plan.teachers)
    return " ".join(f"{re.sub('^refinement.', '', key)}={value}" for key, value in changes.items())
