"""Drawing windows and subsets from the training data."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from farzi.data.dataset import Dataset, Integers
from farzi.errors import require
from farzi.sizes import Size


class Windows(NamedTuple):
    """Runs of training events."""

    sequences: Integers
    starts: Integers
    counts: Integers

    def tokens(self, dataset: Dataset, width: int) -> Integers:
        return dataset.corpus.windows(self.sequences, self.starts, self.counts, width)


def all_training_events(dataset: Dataset) -> Windows:
    sequences = np.flatnonzero(dataset.train_end >= 2)
    return Windows(sequences, np.zeros_like(sequences), dataset.train_end[sequences])


class WindowSampler:
    """Draws windows of at most `width` events from `pool`, covering its events about evenly."""

    def __init__(self, pool: Windows, width: int) -> None:
        self._pool, self._width = pool, width
        self._cumulative = np.cumsum(np.ceil((pool.counts - 1) / (width - 1)))

    def draw(self, count: int, random: np.random.Generator) -> Windows:
        # Stratified, so that a batch repeats a sequence only when the pool is small.
        points = (np.arange(count) + random.random(count)) / count * self._cumulative[-1]
        chosen = np.searchsorted(self._cumulative, points)
        sequences, starts, counts = (array[chosen] for array in self._pool)
        # Centre the window on a random event, then push it inside the sequence.
        shift = random.integers(counts) - self._width // 2
        shift = np.clip(shift, 0, np.maximum(counts - self._width, 0))
        return Windows(sequences, starts + shift, np.minimum(counts, self._width))


def sample_baseline(
    dataset: Dataset, method: str, size: Size, seed: int, *, latest: bool = False
) -> Windows:
    """Real data to compare a summary with: `random` sequences, or the `head`, the longest ones.

    It is matched to `size` in sequences and in events: only sequences that fill the length are
    drawn, each giving its first events, or its `latest`. Where too few fill it, more sequences
    make up the events.
    """
    pool = all_training_events(dataset)
    shuffle = np.random.default_rng(seed).random(len(pool.counts))
    merit = pool.counts if method == "head" else np.minimum(pool.counts, size.length)
    order = np.lexsort((shuffle, -merit))
    counts = np.minimum(pool.counts[order], size.length)
    taken = int(np.searchsorted(np.cumsum(counts), size.events)) + 1
    order, counts = order[:taken], counts[:taken]
    starts = (pool.counts[order] - counts) * latest
    return Windows(pool.sequences[order], starts, counts)


def cut_training_data(dataset: Dataset, share: float, seed: int) -> Dataset:
    """Train on a random `share` of the sequences. The validation and test events stay the same."""
    require(0 < share <= 1, "share must be above 0 and at most 1.")
    if share == 1:
        return dataset
    usable = np.random.default_rng(seed).permutation(np.flatnonzero(dataset.train_end >= 2))
    kept = usable[: max(1, round(share * len(usable)))]
    train_end = np.zeros_like(dataset.train_end)
    train_end[kept] = dataset.train_end[kept]
    return replace(dataset, train_end=train_end, split={**dataset.split, "cut": [share, seed]})
