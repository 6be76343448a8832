"""Rules that need no training: the rivals of any claim about quality."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from farzi.data.dataset import Integers, spans
from farzi.data.pairs import transitions
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import Scores, share_of, signed

_SMOOTHINGS = (0.1, 1.0, 10.0, 100.0, 1000.0)
_CLEAR_LEAD = 1.1


def score_popularity(evaluator: Evaluator) -> Scores:
    """Rank by training counts, plus one so that the cross-entropy is finite."""
    logits = torch.from_numpy(evaluator.dataset.train_counts + 1).to(evaluator.device).float().log()
    return evaluator.score_rule(lambda targets: logits.expand(len(targets), -1))


def beats_popularity(scores: Scores, evaluator: Evaluator) -> bool:
    """Tell whether scores from `evaluator` show a model that has learnt something of this data."""
    own, plain = (each.value(evaluator.metric) for each in (scores, score_popularity(evaluator)))
    return share_of(evaluator.metric, own, plain) > _CLEAR_LEAD


class Rules:
    """Popularity, a Markov chain, and recent items followed by that chain, from training events.

    The chain is of the first order: `p(b | a) ∝ count(a, b) + smoothing · popularity(b)`, and
    validation chooses the smoothing. `recent` puts the sequence's own items first, from the latest
    back. Where seen items are masked, it therefore ranks as the chain does.
    """

    def __init__(self, validation: Evaluator) -> None:
        dataset = validation.dataset
        self._size = size = dataset.vocabulary_size
        self._popularity = ((dataset.train_counts + 1) / (dataset.train_events + size)).astype("f4")
        self._pairs, self._counts = transitions(dataset)
        self._edges = np.searchsorted(self._pairs, np.arange(size + 1) * size)

        def quality(smoothing: float) -> float:
            scores = self._score_chain(validation, smoothing, recent=False)
            return signed(validation.metric, scores.value(validation.metric))

        self.smoothing = max(_SMOOTHINGS, key=quality)

    def score(self, evaluator: Evaluator) -> dict[str, Scores]:
        """Return the scores of each rule by its name. The evaluator must be on the CPU."""
        return {
            "popularity": score_popularity(evaluator),
            "markov": self._score_chain(evaluator, self.smoothing, recent=False),
            "recent": self._score_chain(evaluator, self.smoothing, recent=True),
        }

    def _score_chain(self, evaluator: Evaluator, smoothing: float, recent: bool) -> Scores:
        last = evaluator.last_tokens()
        return evaluator.score_rule(partial(self._logits, evaluator, last, smoothing, recent))

    def _logits(
        self, evaluator: Evaluator, last: Integers, smoothing: float, recent: bool, rows: Integers
    ) -> Tensor:
        first = self._edges[last[rows]]
        owner, index = spans(first, self._edges[last[rows] + 1] - first)
        weights = np.tile(smoothing * self._popularity, (len(rows), 1))
        weights[owner, self._pairs[index] % self._size] += self._counts[index]
        if recent:
            owner, tokens, age = evaluator.histories(rows)
            lifted = weights.max(axis=1)[owner] * (1 + 1 / age)
            np.maximum.at(weights, (owner, tokens), lifted.astype(weights.dtype))
        return torch.from_numpy(weights).log_()
