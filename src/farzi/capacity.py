"""Refusing, before it starts, a run that cannot fit in this machine's memory.

The estimates count only the largest tensors, so a run that is refused could not have finished.
"""

from collections.abc import Sequence
from pathlib import Path

import psutil

from farzi.errors import require
from farzi.models.architecture import Architecture
from farzi.synthesis.settings import Distillation


def total_memory() -> int:
    """Of the machine, or of the container if that is less."""
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else ""
    total = int(psutil.virtual_memory().total)
    return min(total, int(text)) if text.isdecimal() else total


def check_memory(
    vocabulary: int,
    teachers: Sequence[Architecture],
    checks: int,
    summaries: Sequence[Distillation],
) -> None:
    widths = sum(teacher.width for teacher in teachers)
    kept = 4 * vocabulary * widths * (checks + 1)
    needs = {"the teachers' count, width or checks, or max_vocabulary": kept}
    for settings in summaries:
        recipe, size = settings.recipe, settings.shape
        columns = min(recipe.candidates or vocabulary, vocabulary)
        rows = min(size.events, max(recipe.batch_events, recipe.row_length(size)))
        dense = 3 * rows + 2 * settings.refinement.real_events if settings.refined else 2 * rows
        start = 20 * widths * (size.events + vocabulary)
        advice = f"the size {size}, batch_events, real_events or max_vocabulary, or set candidates"
        needs[advice] = max(needs.get(advice, 0), kept + max(start, 4 * dense * columns))
    available = total_memory()
    for advice, need in needs.items():
        require(
            need <= available,
            f"With {vocabulary:,} tokens this run needs at least {need / 1e9:,.1f} GB of memory, "
            f"and there are {available / 1e9:.1f} GB. Lower {advice}.",
        )
