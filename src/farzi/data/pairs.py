"""Pairs of training events that lie near each other."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from farzi.data.dataset import Dataset, Integers, spans

FADING = 0.7
"""A pair counts this much less for each event between its two."""
_CHUNK_EVENTS = 1 << 22


class Pairs(NamedTuple):
    """Pairs at one distance: each one's sequence and tokens, and what they all weigh."""

    sequences: Integers
    before: Integers
    after: Integers
    weight: float


def near_pairs(dataset: Dataset, farthest: int, latest: int = 1 << 30) -> Iterator[Pairs]:
    """Yield the pairs up to `farthest` events apart, among each sequence's `latest` events."""
    counts, tokens = dataset.train_end.clip(max=latest), dataset.corpus.tokens
    starts = dataset.corpus.offsets[:-1] + dataset.train_end - counts
    for chunk in np.array_split(np.arange(len(starts)), counts.sum() // _CHUNK_EVENTS + 1):
        for distance in range(1, farthest + 1):
            owner, index = spans(starts[chunk], np.maximum(counts[chunk] - distance, 0))
            before, after = (tokens[index + each].astype(np.int64) for each in (0, distance))
            yield Pairs(chunk[owner], before, after, FADING ** (distance - 1))


def transitions(dataset: Dataset) -> tuple[Integers, Integers]:
    """Return each pair of neighbours `a · vocabulary + b`, and its count."""
    numbers = (x.before * dataset.vocabulary_size + x.after for x in near_pairs(dataset, 1))
    pairs, counts = np.hstack([np.stack(np.unique(x, return_counts=True)) for x in numbers])
    pairs, owner = np.unique(pairs, return_inverse=True)
    return pairs, np.bincount(owner, counts).astype(np.int64)
