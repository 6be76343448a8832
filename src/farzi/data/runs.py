"""Finding runs of consecutive events in real data, by their hashes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farzi.data.dataset import Dataset, Integers, spans

COPIED_RUN = 8
"""A run of this many inputs that occurs in the training data counts as a copy."""

Hashes = NDArray[np.uint64]

_SHORTEST_COPY = 3
_MULTIPLIER = np.uint64(0xD1342543DE82EF95)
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


class RealRows:
    """Tells whether rows of up to `length` events copy real data. A row does if it:

    - holds a run of eight that occurs in the training data;
    - is shorter than that, and is a run that one user alone has in the training data; or
    - begins with a whole history of three events or more that one user alone has, with its
      held-out events or without. In text, each sentence of a row counts as a beginning.
    """

    def __init__(self, dataset: Dataset, length: int) -> None:
        special, self._length = dataset.corpus.vocabulary.special, length
        self._start = special.get("boundary", special.get("bos", -1))
        lengths = {COPIED_RUN, min(max(length, _SHORTEST_COPY), COPIED_RUN)}
        self._runs = {each: _runs_to_avoid(dataset, each) for each in lengths}
        both = (
            _lone_histories(dataset, ends, length)
            for ends in (dataset.train_end, dataset.corpus.lengths)
        )
        self._histories = np.sort(np.concatenate([*both]))

    def copy_ends(self, rows: Integers) -> NDArray[np.bool_]:
        """Tell for each place of `rows` (count, length) whether a copy ends there."""
        ends, history = np.zeros(rows.shape, bool), np.zeros(len(rows), np.uint64)
        for length, runs in self._runs.items():
            ends[:, length - 1 :] |= among(run_hashes(rows, length), runs)
        hashes = mixed(rows)
        for place in range(rows.shape[1]):
            history = history * _MULTIPLIER + hashes[:, place]
            ends[:, place] |= among(history, self._histories)
            history = np.where(rows[:, place] == self._start, hashes[:, place], history)
        return ends

    def copied(self, sequences: Integers, lengths: Integers) -> NDArray[np.bool_]:
        """Tell for each row of `sequences` whether it copies, alone or with the rows before it."""
        padded = np.pad(sequences, ((0, 0), (0, -sequences.shape[1] % self._length)))
        ends = self.copy_ends(padded.reshape(-1, self._length)).reshape(padded.shape)
        ends[:, COPIED_RUN - 1 :] |= among(run_hashes(padded, COPIED_RUN), self._runs[COPIED_RUN])
        ends &= np.arange(padded.shape[1]) < lengths[:, None]
        return np.asarray(ends.reshape(-1, self._length).any(axis=1))


def _runs_to_avoid(dataset: Dataset, length: int) -> Hashes:
    """Return the sorted hashes, at eight bytes an event."""
    found, filled = np.empty(np.maximum(dataset.train_end - length + 1, 0).sum(), np.uint64), 0
    for hashes, owners in runs_in(dataset, dataset.train_end, length):
        own = hashes
        if length < COPIED_RUN:  # A user who repeats a run still has it alone.
            own = hashes[np.unique(hashes + mixed(owners), return_index=True)[1]]
        found[filled : (filled := filled + len(own))] = own
    (found := found[:filled]).sort()
    return found if length == COPIED_RUN else _lone(found)


def _lone_histories(dataset: Dataset, ends: Integers, longest: int) -> Hashes:
    chosen = np.flatnonzero((ends >= _SHORTEST_COPY) & (ends <= longest))
    starts, ends = dataset.corpus.offsets[chosen], ends[chosen]
    hashes = np.zeros(len(chosen), np.uint64)
    for place in range(ends.max(initial=0)):
        own = ends > place
        hashes[own] = hashes[own] * _MULTIPLIER + mixed(dataset.corpus.tokens[starts[own] + place])
    return _lone(np.sort(hashes))


def _lone(ordered: Hashes) -> Hashes:
    edges = np.pad(ordered[1:] != ordered[:-1], 1, constant_values=True)
    lone: Hashes = ordered[(edges[1:] & edges[:-1])[: len(ordered)]]
    return lone
