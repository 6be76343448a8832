"""Drawing windows and subsets from the training data."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from farzi.data.dataset import Dataset, Integers
from farzi.data.sizes import Size
from farzi.errors import require


class Windows(NamedTuple):
    """Runs of training events, each given by its sequence, its first position and its length."""

    sequences: Integers
    starts: Integers
    counts: Integers

    def tokens(self, dataset: Dataset, width: int) -> Integers:
        """Return the tokens as (windows, width), padded on the right."""
        return dataset.corpus.windows(self.sequences, self.starts, self.counts, width)


def training_events(dataset: Dataset) -> Windows:
    """Return the training part of each sequence that has an event to predict."""
    sequences = np.flatnonzero(dataset.train_end >= 2)
    return Windows(sequences, np.zeros_like(sequences), dataset.train_end[sequences])


def training_inputs(dataset: Dataset) -> Windows:
    """Return the training events that are followed by another."""
    events = training_events(dataset)
    return events._replace(counts=events.counts - 1)


class WindowSampler:
    """Draws windows of at most `length` events from `pool`, with every event equally likely.

    A run that fits is taken whole. On a longer one, a window may hang over either end, and is cut
    there: pushing it inside would favour the middle. `weights` make some sequences less likely.
    """

    def __init__(
        self, pool: Windows, length: int, weights: NDArray[np.float64] | None = None
    ) -> None:
        own = 1.0 if weights is None else weights[pool.sequences]
        self._pool, self._length, self._events = pool, length, float((own * pool.counts).sum())
        # Of the `count + length - 1` windows on a long run, `length` hold any one of its events.
        windows = np.where(pool.counts > length, (pool.counts + length - 1) / length, 1)
        self._cumulative = np.cumsum(own * windows)

    @property
    def windows_a_pass(self) -> float:
        """Return how many windows hold each event once, on average."""
        return float(self._cumulative[-1])

    @property
    def mean_length(self) -> float:
        return self._events / self.windows_a_pass

    def draw(self, count: int, random: np.random.Generator) -> Windows:
        """Draw `count` windows. They are stratified, so they repeat only if the pool is small."""
        points = (np.arange(count) + random.random(count)) / count * self.windows_a_pass
        chosen = np.searchsorted(self._cumulative, points)
        sequences, starts, counts = (array[chosen] for array in self._pool)
        shift = np.where(counts > self._length, random.integers(1 - self._length, counts), 0)
        first, end = np.maximum(shift, 0), np.minimum(shift + self._length, counts)
        return Windows(sequences, starts + first, end - first)


def sample_windows(
    dataset: Dataset,
    order: Literal["random", "head", "filled"],
    events: int,
    length: int,
    seed: int,
    *,
    latest: bool = False,
) -> Windows:
    """Take a window of up to `length` from one sequence after another, until there are `events`.

    The sequences come in `random` order; or the longest first, for `head`; or at random among those
    that fill the length, for `filled`. Each gives its first events, or its `latest`.
    """
    pool = training_events(dataset)
    shuffle = np.random.default_rng(seed).random(len(pool.counts))
    counted_to = {"random": 0, "head": None, "filled": length}[order]
    ranked = np.lexsort((shuffle, -pool.counts.clip(0, counted_to)))
    counts = np.minimum(pool.counts[ranked], length)
    taken = int(np.searchsorted(np.cumsum(counts), events)) + 1
    ranked, counts = ranked[:taken], counts[:taken]
    starts = pool.counts[ranked] - counts if latest else np.zeros_like(counts)
    return Windows(pool.sequences[ranked], starts, counts)


def draw_samples(
    dataset: Dataset,
    method: Literal["random", "head"],
    size: Size,
    row_lengths: Iterable[int],
    window: Literal["auto", "first", "latest"] = "auto",
    seed: int = 0,
) -> list[Windows]:
    """Draw samples of real data with as many events as `size`, for validation to choose among.

    `random` takes a window of a random sequence for each of a summary's rows, so it has as many
    users as the summary. `head` takes the longest sequences, as many as the size names.
    """
    lengths = (
        sorted({max(2, each) for each in row_lengths}) if method == "random" else [size.length]
    )
    ends = {"auto": [False, True], "first": [False], "latest": [True]}[window]
    return [
        sample_windows(dataset, method, size.events, length, seed, latest=latest)
        for length in lengths
        for latest in ends
    ]


def cut_training_data(dataset: Dataset, share: float, seed: int) -> Dataset:
    """Train on a random `share` of the sequences. The validation and test events stay the same."""
    require(0 < share <= 1, "share must be above 0 and at most 1.")
    if share == 1:
        return dataset
    usable = np.random.default_rng(seed).permutation(np.flatnonzero(dataset.train_end >= 2))
    kept = usable[: max(1, round(share * len(usable)))]
    return replace(training_only(dataset, kept), split={**dataset.split, "cut": [share, seed]})


def training_only(dataset: Dataset, sequences: Integers) -> Dataset:
    """Return the dataset with the training events of these sequences, and of no other."""
    train_end = np.zeros_like(dataset.train_end)
    train_end[sequences] = dataset.train_end[sequences]
    return replace(dataset, train_end=train_end)
