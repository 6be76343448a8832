"""Finding runs of consecutive events in real data, by their hashes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farzi.data.dataset import Dataset, Integers, spans

COPIED_RUN = 8
"""A run of this many inputs that occurs in the training data counts as a copy."""

Hashes = NDArray[np.uint64]

_EVENTS = 1 << 22  # About this many are hashed at once.


def mixed(values: NDArray[Any]) -> Hashes:
    """Scatter whole numbers over 64 bits, by the last step of SplitMix64."""
    bits = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    scattered: Hashes = bits ^ (bits >> np.uint64(31))
    return scattered


def run_hashes(tokens: NDArray[Any], length: int) -> Hashes:
    """Hash each run of `length` along the last axis, which gets `length - 1` places shorter."""
    own, count = mixed(tokens), max(tokens.shape[-1] - length + 1, 0)
    total = np.zeros((*tokens.shape[:-1], count), np.uint64)
    for place, factor in enumerate(mixed(np.arange(length)) | np.uint64(1)):
        total += own[..., place : place + count] * factor
    return total


def runs_in(
    dataset: Dataset, ends: Integers, length: int, names: Hashes | None = None
) -> Iterator[tuple[Hashes, Integers]]:
    """Yield the hashes of the runs that lie before `ends`, and the sequence of each.

    `names` stand in for the tokens, where hashes must agree between two vocabularies.
    """
    corpus, sequences = dataset.corpus, np.flatnonzero(ends >= length)
    pieces = np.flatnonzero(np.diff(np.cumsum(ends[sequences]) // _EVENTS)) + 1
    for piece in np.split(sequences, pieces):
        owner, index = spans(corpus.offsets[piece], ends[piece])
        tokens = corpus.tokens[index]
        hashes = run_hashes(tokens if names is None else names[tokens], length)
        whole = owner[: len(hashes)] == owner[length - 1 :]
        yield hashes[whole], piece[owner[: len(hashes)][whole]]


def among(hashes: Hashes, ordered: Hashes) -> NDArray[np.bool_]:
    """Tell which of `hashes` are in the sorted array `ordered`."""
    if not len(ordered):
        return np.zeros(hashes.shape, bool)
    found: NDArray[np.bool_] = ordered.take(np.searchsorted(ordered, hashes), mode="clip") == hashes
    return found
