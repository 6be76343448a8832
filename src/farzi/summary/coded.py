"""The coded encoding: from a file's tables of whole numbers to a summary's tensors.

Every sum here is of whole numbers, or of their halves and quarters and so on, that float64 holds
exactly. So any machine gets the same tensors, in whatever order it adds. `docs/formats.md` has the
same steps in words.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from farzi.data.dataset import Integers
from farzi.errors import require
from farzi.summary.entropy import TableReader
from farzi.summary.sparse import SparseTargets
from farzi.summary.targets import FactoredTargets, Targets

CODED = "coded"
FINE = 16
"""A latent is a whole number of so many parts of its step."""
LONGEST_ROW = 256
Floats = NDArray[np.float64]


class Code(NamedTuple):
    """A summary's tensors as a file holds them. They stand for it only while its digest is this."""

    tensors: dict[str, Tensor]
    values: int
    digest: str


def places_of(shape: Sequence[int], row: int) -> Integers:
    """Return each position's place in its row, with the positions flattened."""
    return np.tile(np.arange(shape[1]) % row, shape[0])


def features(
    columns: Floats, tokens: Integers | None, at: Integers, latent: Floats | None
) -> Floats:
    """Return what predicts these positions: a one, the input's column, and the latent before."""
    parts = [np.ones((len(at), 1)), *([] if tokens is None else [columns[tokens[at]]])]
    return np.hstack(parts if latent is None else [*parts, latent[at - 1]])


def unrolled(
    columns: Floats,
    tokens: Integers | None,
    places: Integers,
    predictors: Sequence[Floats],
    residual: Callable[[Integers, Floats], Integers],
) -> Floats:
    """Return the latents place by place, each as its guess plus `residual(at, guess)`."""
    latent, order = np.zeros((len(places), columns.shape[1])), np.argsort(places, kind="stable")
    for place, at in enumerate(np.split(order, np.cumsum(np.bincount(places))[:-1])):
        for block in np.array_split(at, len(at) // 4096 + 1):
            known = features(columns, tokens, block, latent if place else None)
            guess = np.rint(known @ predictors[place > 0])
            latent[block] = guess + FINE * residual(block, guess).astype(float)
    return latent


def as_factors(latent: Floats, columns: Floats, scales: Floats) -> tuple[Tensor, Tensor]:
    """Return flat latents and a decoder, in float32. The last of `scales` is the decoder's."""
    factors = latent * scales[:-1], np.ascontiguousarray(columns.T) * scales[-1]
    return torch.from_numpy(factors[0]).float(), torch.from_numpy(factors[1]).float()


def weights_of(levels: Integers) -> Floats:
    """Return the whole numbers that levels stand for, eight to each doubling."""
    require(levels.min() >= 0 and levels.max() < 256, "its levels are out of range.")
    weights: Floats = np.ldexp(8.0 + levels % 8, levels // 8)
    return weights


def decoded(reader: TableReader, temperature: float) -> tuple[Tensor, Tensor | None, Targets]:
    """Return the lengths, the tokens and the targets."""
    lengths = torch.from_numpy(reader.read("lengths")[:, 0])
    shape = len(lengths), int(reader.tables["length"])
    tokens = reader.read("tokens")[:, 0] if "tokens" in reader.tables else None
    inputs = None if tokens is None else torch.from_numpy(tokens.reshape(shape))
    if "top_tokens" not in reader.tables:
        with np.errstate(all="ignore"):  # The targets' own check refuses what overflows.
            return lengths, inputs, _factors(reader, shape, tokens, temperature)
    top = torch.from_numpy(reader.read("top_tokens").reshape(*shape, -1)).long()
    changes = reader.read("top_levels", np.zeros(top.shape[:2].numel(), int))
    weights = weights_of(changes.cumsum(axis=1))
    chances = (weights / weights.sum(axis=1, keepdims=True))[:, 1:].reshape(top.shape)
    background = weights_of(reader.read("background")[:, 0])
    real = (torch.from_numpy(each).float() for each in (chances, background / background.max()))
    return lengths, inputs, SparseTargets(top, *real)


def _factors(
    reader: TableReader, shape: tuple[int, int], tokens: Integers | None, temperature: float
) -> FactoredTargets:
    tables, steps = reader.tables, reader.read("steps")
    columns = reader.read("decoder", np.unique(steps[:, 0], return_inverse=True)[1]) * steps.astype(
        float
    )
    row = int(tables["row"])
    require(
        0 < row <= LONGEST_ROW
        and min(shape) > 0
        and shape[0] * shape[1] == tables["residuals"]["rows"],
        "its latents do not fit its size.",
    )
    reader.spend(shape[0] * shape[1])
    places = places_of(shape, row)
    residuals = reader.read("residuals", np.minimum(places, 1))
    require(residuals.shape[1] == columns.shape[1], "its latents do not fit its decoder.")
    predictors = [
        np.ldexp(reader.read(name, np.zeros(len(shifts), int)), np.array(shifts, np.int32)[:, None])
        for name, shifts in zip(("first", "later"), tables["shifts"], strict=True)
    ]
    latent = unrolled(columns, tokens, places, predictors, lambda at, _: residuals[at])
    flat, decoder = as_factors(latent, columns, np.array(tables["scales"], float))
    return FactoredTargets(flat.view(*shape, -1), decoder, temperature)
