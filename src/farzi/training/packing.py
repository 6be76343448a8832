"""Grouping a batch's rows by length, so that short rows do not pay for the padding of long ones."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from farzi.data.dataset import Integers
from farzi.engine.layout import Weights
from farzi.losses.logits import Logits
from farzi.models.model import Model

# One more call of a model costs about as much as this many positions.
_CALL_POSITIONS = {"cpu": 256, "cuda": 50_000}


class Packing(NamedTuple):
    """Rows laid out as a few rectangles, one after another."""

    shapes: list[tuple[int, int]]
    cells: Integers
    """For each place in the rectangles, this is where its input lies in the source."""
    used: Integers
    """These are the places that are not padding."""


def pack(starts: Integers, lengths: Integers, device: torch.device) -> Packing:
    """Lay out the rows `source[start : start + length]`. A row is padded with its last input."""
    order = np.argsort(lengths, kind="stable")
    starts, lengths = starts[order], lengths[order]
    shapes, cells, used, first = [], [], [], 0
    for end in _group_ends(lengths, _CALL_POSITIONS.get(device.type, _CALL_POSITIONS["cuda"])):
        columns, own = np.arange(lengths[end - 1]), lengths[first:end, None]
        shapes.append((end - first, len(columns)))
        cells.append((starts[first:end, None] + np.minimum(columns, own - 1)).ravel())
        used.append((columns < own).ravel())
        first = end
    return Packing(shapes, np.concatenate(cells), np.flatnonzero(np.concatenate(used)))


def run_packed(
    model: Model,
    inputs: Tensor,
    shapes: list[tuple[int, int]],
    used: Tensor,
    weights: Weights | None = None,
    sparse: bool = False,
) -> Logits:
    """Run the model on each rectangle of the flat `inputs`, and keep the positions in use."""
    pieces = zip(inputs.split([rows * length for rows, length in shapes]), shapes, strict=True)
    first, *others = (model.logits(x.view(shape), weights, sparse=sparse) for x, shape in pieces)
    logits = first.followed_by(others)
    return logits if len(used) == len(inputs) else logits.at(used)


def _group_ends(lengths: Integers, call: int) -> list[int]:
    """Cut rising lengths into the groups of least cost: their padded positions, and a call each."""
    distinct, counts = np.unique(lengths, return_counts=True)
    ends = np.concatenate([[0], np.cumsum(counts)])
    least, previous = np.zeros(len(ends)), [0]
    for place, length in enumerate(distinct, 1):
        costs = least[:place] + (ends[place] - ends[:place]) * length + call
        previous.append(int(costs.argmin()))
        least[place] = costs[previous[-1]]
    cuts = [len(distinct)]
    while previous[cuts[-1]]:
        cuts.append(previous[cuts[-1]])
    return [int(ends[cut]) for cut in reversed(cuts)]
