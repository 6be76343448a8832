"""A summary's short rows, laid out so that a model learns every position at which it is served.

Rows of four would train four positions. So rows are also joined into long lines, and padded on the
left. A target knows nothing of the rows before its own, so in a line it counts only from the middle
of its row on, where older events matter little.
"""

import math
from typing import Literal

import numpy as np

from farzi.data.dataset import Integers, spans
from farzi.errors import require
from farzi.models.layout import AS_TRAINED, PAD, UNDECLARED, Layout, Padding
from farzi.models.packing import Rectangle, rectangle
from farzi.summary.summary import Summary

Kind = Literal["rows", "joined", "padded"]


def layout_for(summary: Summary, padding: Padding | None, length: int | None) -> Layout:
    """Return what a caller declared. A pretrained language model knows its positions already."""
    layout = Layout.declared(padding, length)
    return AS_TRAINED if layout == UNDECLARED and "tokenizer" in summary.provenance else layout


def kinds_for(summary: Summary, layout: Layout) -> list[Kind]:
    """Return the kinds of line that suit a layout, each entry for an equal share of a batch."""
    require(
        summary.tokens is not None or not (layout.fixed or layout.padding == "left"),
        "A tied summary's inputs are distributions, which cannot be padded. Use a labelled one.",
    )
    if layout.padding == "left":
        return ["padded", "joined"]
    joined: list[Kind] = ["joined"] if (layout.length or 0) > summary.context else []
    if layout.padding == "right" or layout.pad is None or summary.tokens is None:
        return ["rows", *joined]
    return ["rows", *joined, "rows", "padded"]


def lines_of(
    kind: Kind,
    starts: Integers,
    lengths: Integers,
    positions: float,
    width: int,
    random: np.random.Generator,
) -> Rectangle:
    """Return lines of `width` with about this many positions, from the rows at `starts`.

    Joined lines are full, and begin anywhere. Padded ones begin with a row, and are as often short
    as long, like real histories.
    """
    owner, stream = spans(starts, lengths)
    if kind == "joined":
        counts = np.full(max(1, round(positions / width)), width)
        firsts = random.integers(len(stream), size=len(counts))
    else:
        lines = max(1, round(positions * math.log(width + 1) / width))
        counts = ((width + 1) ** ((np.arange(lines) + random.random(lines)) / lines)).astype(int)
        firsts = random.choice(np.cumsum(lengths) - lengths, lines)
    index, real = rectangle(firsts, counts, left=True, width=width)
    column, index = index - firsts[:, None], index % len(stream)
    place = (stream - starts[owner])[index]
    settled = (place <= column) & (place >= lengths.max() // 2)
    used = real & ((place == column) | settled)
    used[:, -1] |= not used.any()
    return np.where(real, stream[index], PAD), used
