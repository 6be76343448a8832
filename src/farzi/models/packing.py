"""Grouping a batch's rows by length, so that short rows do not pay for the padding of long ones."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from farzi.data.dataset import Integers
from farzi.engine.layout import Weights
from farzi.losses.logits import Logits
from farzi.models.layout import PAD
from farzi.models.model import Model

# One more call of a model costs about as much as this many positions.
_CALL_POSITIONS = {"cpu": 256, "cuda": 50_000}


Rectangle = tuple[Integers, NDArray[np.bool_]]
"""This is where each input of some rows lies in their source, and whether it has a target."""


class Packing(NamedTuple):
    """Rows laid out as a few rectangles, one after another."""

    shapes: list[tuple[int, int]]
    cells: Integers
    """For each place in the rectangles, this is where its input lies in the source."""
    used: Integers
    """These are the places that have a target."""

    @classmethod
    def of(cls, rectangles: Sequence[Rectangle]) -> "Packing":
        """Put rectangles one after another."""
        cells = np.concatenate([cells.ravel() for cells, _ in rectangles])
        used = np.concatenate([used.ravel() for _, used in rectangles])
        return cls([each.shape for each, _ in rectangles], cells, np.flatnonzero(used))


def rectangles_of(
    starts: Integers, lengths: Integers, device: torch.device, left: bool = False
) -> Iterator[Rectangle]:
    """Lay out the rows `source[start : start + length]`, in groups of about one length."""
    order, first = np.argsort(lengths, kind="stable"), 0
    call = _CALL_POSITIONS.get(device.type, _CALL_POSITIONS["cuda"])
    for end in _group_ends(lengths[order], call):
        yield rectangle(starts[order[first:end]], lengths[order[first:end]], left)
        first = end


def rectangle(starts: Integers, lengths: Integers, left: bool = False, width: int = 0) -> Rectangle:
    """Pad rows to `width`, or the longest: with their last input, or on the `left` with `PAD`."""
    own, width = lengths[:, None], width or lengths.max()
    places = np.arange(width) - left * (width - own)
    cells = np.where(places < 0, PAD, starts[:, None] + np.minimum(places, own - 1))
    return cells, (places >= 0) & (places < own)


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
