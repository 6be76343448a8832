"""The counts of a summary's items, which an update carries forward in a character each."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from farzi.data.dataset import Integers
from farzi.errors import require
from farzi.summary.summary import Summary

_ZERO, _STEPS, _SMALLEST = ord("0"), 4, 2.0**-6  # A count is kept to a fourth root of two.


def as_characters(numbers: Integers) -> str:
    """Write small whole numbers as one string."""
    return "".join(map(chr, numbers + _ZERO))


def counts_as_characters(counts: NDArray[np.float64], turn: int) -> str:
    """Round at random, or a large count would never move by a small week's."""
    levels = _STEPS * np.log2(np.maximum(counts / _SMALLEST, 1))
    return as_characters((levels + np.random.default_rng(turn).random(len(counts))).astype(int))


def idle_updates(summary: Summary) -> Integers:
    """Return the number of updates since each token's last use."""
    memory = summary.manifest.memory
    return _numbers(memory.idle, summary) if memory else np.zeros(len(summary.vocabulary), int)


def faded_counts(summary: Summary) -> NDArray[np.float64]:
    """Return how often each token has occurred. Before the first update, the targets tell that."""
    manifest = summary.manifest
    counts: NDArray[np.floating[Any]]
    if manifest.memory:
        counts = 2.0 ** (_numbers(manifest.memory.counts, summary) / _STEPS)
        events = manifest.memory.events
    else:
        draws = summary.targets.draws().ravel().cpu().numpy()
        counts = np.bincount(draws, minlength=len(summary.vocabulary)) + 0.5
        events = (manifest.source and manifest.source.events) or summary.events
    scaled: NDArray[np.float64] = counts * events / counts.sum()
    return scaled


def _numbers(text: str, summary: Summary) -> Integers:
    numbers: Integers = np.array([*map(ord, text)]) - _ZERO
    require(
        len(numbers) == len(summary.vocabulary) and 0 <= numbers.min() <= numbers.max() < 256,
        "The summary's provenance does not fit its vocabulary. Undo the edit to either.",
    )
    return numbers
