"""The `neighbours` rule: recommend what occurs near the latest events, by counts alone."""

from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from farzi.data.dataset import Dataset, Integers, spans
from farzi.runtime.devices import CPU
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import Scores, signed

_DISTANCE, _PAIR_FADING, _HISTORY = 8, 0.7, 10
_STRONGEST = 20  # A second hop goes through this many neighbours of an item.
_CHUNK_EVENTS, _TUNING_TARGETS = 1 << 22, 3000


class Weights(NamedTuple):
    """The numbers that validation chooses, one at a time and in this order."""

    repeat: float = 0.0
    """This is a bonus for an event's own item."""
    backward: float = 0.5
    """This is the weight of a pair in the reverse order."""
    damping: float = 0.25
    """A count is divided by this power of the neighbour's popularity."""
    hop: float = 0.3
    """This is the weight of neighbours' neighbours."""
    fading: float = 0.6
    """Each older event of a history counts this much less."""
    popularity: float = 0.01


_CHOICES = {
    "repeat": (0.1, 0.5),
    "backward": (0.0, 1.0),
    "damping": (0.0, 0.5),
    "hop": (0.0, 1.0),
    "fading": (0.1, 0.4, 0.8),
    "popularity": (0.2,),
}


class Neighbours:
    """Counts the pairs of training events that lie near each other. Its memory follows those."""

    def __init__(self, validation: Evaluator) -> None:
        dataset, metric = validation.dataset, validation.metric
        self._pairs, counts = _near_pairs(dataset), dataset.train_counts + 1
        self._popularity = (counts / counts.sum()).astype("f4")
        sample = Evaluator(dataset, "validation", validation.masked, CPU, _TUNING_TARGETS)

        @cache
        def quality(weights: Weights) -> float:
            return signed(metric, self._score(sample, weights).value(metric))

        self._hops = lru_cache(3)(self._two_hops)
        self.weights = Weights()
        for name, values in _CHOICES.items():
            if not (name == "repeat" and validation.masked):
                others = (self.weights._replace(**{name: value}) for value in values)
                self.weights = max([self.weights, *others], key=quality)

    def score(self, evaluator: Evaluator) -> Scores:
        """Score the rule. The evaluator must be on the CPU."""
        return self._score(evaluator, self.weights)

    def _score(self, evaluator: Evaluator, weights: Weights) -> Scores:
        first, second = self._hops(weights.backward, weights.damping)
        own = sparse.eye_array(len(self._popularity), dtype="f4")
        table = first + weights.hop * second + weights.repeat * own
        return evaluator.score_rule(partial(self._logits, evaluator, table, weights))

    def _two_hops(self, backward: float, damping: float) -> tuple[sparse.csr_array, ...]:
        both = self._pairs + backward * self._pairs.T
        first = _as_shares(sparse.csr_array(both * self._popularity**-damping))
        strongest = _as_shares(_strongest(first))
        return first, strongest @ strongest

    def _logits(
        self, evaluator: Evaluator, table: sparse.csr_array, weights: Weights, rows: Integers
    ) -> Tensor:
        owner, tokens, age = evaluator.histories(rows)
        near = age <= _HISTORY
        values = (weights.fading ** (age[near] - 1.0)).astype("f4")
        history = sparse.csr_array(
            (values, (owner[near], tokens[near])), (len(rows), table.shape[0])
        )
        scores = (history @ table).toarray() + weights.popularity * self._popularity
        return torch.from_numpy(scores).log_()


def _near_pairs(dataset: Dataset) -> sparse.csr_array:
    shape, starts = (dataset.vocabulary_size,) * 2, dataset.corpus.offsets[:-1]
    total, tokens = sparse.csr_array(shape, dtype="f4"), dataset.corpus.tokens
    for chunk in np.array_split(np.arange(len(starts)), dataset.train_events // _CHUNK_EVENTS + 1):
        for distance in range(1, _DISTANCE + 1):
            _, index = spans(starts[chunk], np.maximum(dataset.train_end[chunk] - distance, 0))
            values = np.full(len(index), _PAIR_FADING ** (distance - 1), "f4")
            total += sparse.csr_array((values, (tokens[index], tokens[index + distance])), shape)
    return total


def _as_shares(table: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array(table * (1 / np.maximum(table.sum(axis=1), 1e-9))[:, None])


def _strongest(table: sparse.csr_array) -> sparse.csr_array:
    """Keep the largest entries of each row, all of which lie from 0 to 1."""
    rows, index = spans(table.indptr[:-1], np.diff(table.indptr))
    kept = np.argsort(2.0 * rows - table.data)[index - table.indptr[rows] < _STRONGEST]
    return sparse.csr_array((table.data[kept], (rows[kept], table.indices[kept])), table.shape)
