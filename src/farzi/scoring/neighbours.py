"""The `neighbours` rule: recommend what occurs near the latest events, by counts alone."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from farzi.data.dataset import Dataset, Integers
from farzi.data.pairs import near_pairs
from farzi.runtime.devices import CPU
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import Scores, signed

_DISTANCE, _HISTORY, _RANK, _TUNING_TARGETS = 8, 10, 128, 3000


class Weights(NamedTuple):
    """The numbers that validation chooses, one at a time."""

    repeat: float = 0.0
    """This is a bonus for the history's own items."""
    smoothing: float = 1.0
    """This is the weight of the counts' truncated SVD, which fills in pairs that were not seen."""
    backward: float = 0.5
    """This is the weight of a pair in the reverse order."""
    fading: float = 0.6
    """Each older event of a history counts this much less."""
    damping: float = 0.25
    """A count is divided by this power of the neighbour's popularity,"""
    evenness: float = 0.75
    """and by this power of the history's item's."""
    popularity: float = 0.01


_CHOICES = {
    "repeat": (0.05, 0.2),
    "smoothing": (0.0, 4.0),
    "backward": (0.0, 1.0),
    "fading": (0.1, 0.4, 0.8),
    "damping": (0.0, 0.5),
    "evenness": (0.5, 1.0),
    "popularity": (0.2,),
}


class Neighbours:
    """Counts the pairs of training events that lie near each other. Its memory follows those."""

    def __init__(self, validation: Evaluator) -> None:
        dataset, metric = validation.dataset, validation.metric
        self._pairs, self._counts = _near_pairs(dataset), (dataset.train_counts + 1).astype("f4")
        self._reversed, roots = sparse.csr_array(self._pairs.T), self._counts**0.25
        even = (self._pairs + 0.5 * self._reversed) * roots[:, None] ** -2 * roots**-1
        left, values, right = randomized_svd(even.tocsr(), _RANK, n_iter=2, random_state=0)
        self._factors = left * values * roots[:, None] ** 2, right * roots
        sample = Evaluator(dataset, "validation", validation.masked, CPU, _TUNING_TARGETS)

        @cache
        def quality(weights: Weights) -> float:
            return signed(metric, self.score(sample, weights).value(metric))

        self.weights = Weights()
        for name, choices in _CHOICES.items():
            if not (name == "repeat" and validation.masked):
                others = (self.weights._replace(**{name: value}) for value in choices)
                self.weights = max([self.weights, *others], key=quality)

    def score(self, evaluator: Evaluator, weights: Weights | None = None) -> Scores:
        """Score the rule, by default with the chosen weights. The evaluator must be on the CPU."""
        own = weights or self.weights
        table = self._pairs + own.backward * self._reversed
        return evaluator.score_rule(partial(self._logits, evaluator, table, own))

    def _logits(
        self, evaluator: Evaluator, table: sparse.csr_array, weights: Weights, rows: Integers
    ) -> Tensor:
        owner, tokens, age = evaluator.histories(rows)
        owner, tokens, age = (each[age <= _HISTORY] for each in (owner, tokens, age))
        fading, counts, (left, right) = weights.fading ** (age - 1.0), self._counts, self._factors
        values = (fading * counts[tokens] ** -weights.evenness).astype("f4")
        history = sparse.csr_array((values, (owner, tokens)), (len(rows), len(counts)))
        scores = np.maximum(weights.smoothing * (history @ left) @ right, 0)
        scores = (scores + (history @ table).toarray()) * counts**-weights.damping
        scores /= scores.sum(axis=1, keepdims=True) + 1e-30
        np.add.at(scores, (owner, tokens), (weights.repeat * fading).astype("f4"))
        return torch.from_numpy(scores + weights.popularity / counts.sum() * counts).log_()


def _near_pairs(dataset: Dataset) -> sparse.csr_array:
    total = sparse.csr_array((dataset.vocabulary_size,) * 2, dtype="f4")
    for _, before, after, weight in near_pairs(dataset, _DISTANCE):
        total += sparse.csr_array((np.full(len(after), weight, "f4"), (before, after)), total.shape)
    return total
