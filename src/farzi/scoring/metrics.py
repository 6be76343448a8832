"""Ranking and language-model metrics over the whole catalogue."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from farzi.data.dataset import Integers

Floats = NDArray[np.float64]

RANKING = ("hr_at_10", "hr_at_100", "ndcg_at_10", "ndcg_at_100", "mrr", "auc", "cross_entropy")
LANGUAGE = ("perplexity", "sentence_perplexity", "accuracy", "cross_entropy")
_CUTOFFS = (5, 10, 20, 50, 100)
METRIC_NAMES = {
    **{f"hr_at_{cutoff}": f"HR@{cutoff}" for cutoff in _CUTOFFS},
    **{f"ndcg_at_{cutoff}": f"nDCG@{cutoff}" for cutoff in _CUTOFFS},
    "mrr": "MRR",
    "auc": "AUC",
    "cross_entropy": "Cross-entropy",
    "perplexity": "Perplexity",
    "sentence_perplexity": "Sentence perplexity",
    "accuracy": "Accuracy",
}
LOWER_IS_BETTER = frozenset({"perplexity", "sentence_perplexity", "cross_entropy"})

_GAIN, _NOISE, _GAIN_NATS = 0.003, 0.02, 0.005
_NEAR_SHARE, _NEAR_NATS = 0.99, 0.03


def headline_metric(kind: str) -> str:
    """Return the metric that validation goes by, and that reports lead with."""
    return "perplexity" if kind == "text" else "ndcg_at_100"


def metrics_for(kind: str, headline: str | None) -> tuple[str, ...]:
    """Return the metrics that are reported for this kind of data."""
    usual = LANGUAGE if kind == "text" else RANKING
    return usual if headline is None or headline in usual else (headline, *usual)


def signed(metric: str, value: float) -> float:
    """Return `value` with the sign that makes more better."""
    return -value if metric in LOWER_IS_BETTER else value


def share_of(metric: str, value: float, full: float) -> float:
    """Return `value` as a share of the full data's. Above 1 is better, whatever the metric."""
    above, below = (full, value) if metric in LOWER_IS_BETTER else (value, full)
    return above / below if below else math.nan


class Check(NamedTuple):
    """A student's headline metric on validation data, and its cross-entropy, which varies less."""

    value: float
    loss: float

    def beats(self, other: "Check", metric: str) -> bool:
        """Tell whether this is better by the metric, or within the metric's noise by the loss."""
        if math.isnan(gain := share_of(metric, self.value, other.value) - 1):
            return True
        return gain > _GAIN or (self.loss < other.loss - _GAIN_NATS and gain > -_NOISE)

    def nears(self, other: "Check", metric: str) -> bool:
        """Tell whether this trails by little or nothing, both by the metric and by the loss."""
        share = share_of(metric, self.value, other.value)
        return share >= _NEAR_SHARE and self.loss <= other.loss + _NEAR_NATS


@dataclass(frozen=True)
class Scores:
    """What a model made of each target."""

    kind: str
    sequences: Integers
    rank: Floats
    auc: Floats
    cross_entropy: Floats
    missed: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    """These are the sequences of further targets that no model can give. They rank last, and have
    no cross-entropy."""

    @property
    def targets(self) -> int:
        return len(self.sequences) + len(self.missed)

    def per_target(self, metric: str) -> Floats:
        """Return a metric for each target. Rates are in percent, and AUC runs from 0 to 1."""
        if metric == "cross_entropy":
            return self.cross_entropy
        if metric == "auc":
            return np.pad(self.auc, (0, len(self.missed)))
        rank = np.pad(self.rank, (0, len(self.missed)), constant_values=np.inf)
        if metric == "mrr":
            return 100 / rank
        name, _, cutoff = ("hr_at_1" if metric == "accuracy" else metric).partition("_at_")
        gain = 100 / np.log2(rank + 1) if name == "ndcg" else 100.0
        return np.where(rank <= int(cutoff), gain, 0.0)

    def per_sequence(self, metric: str) -> Floats:
        """Return the mean over each user's, or each sentence's, targets."""
        values = self.per_target(metric)
        sequences = np.concatenate([self.sequences, self.missed])[: len(values)]
        _, owner, counts = np.unique(sequences, return_inverse=True, return_counts=True)
        return np.bincount(owner, values) / counts

    def value(self, metric: str) -> float:
        """Return a metric over all users, or for text over all tokens."""
        with np.errstate(over="ignore"):
            if metric == "perplexity":
                return float(np.exp(self.cross_entropy.mean()))
            if metric == "sentence_perplexity":
                return float(np.exp(self.per_sequence("cross_entropy")).mean())
        values = self.per_target(metric) if self.kind == "text" else self.per_sequence(metric)
        return float(values.mean())

    def metrics(self, headline: str | None = None) -> dict[str, float]:
        """Return the usual metrics for this kind of data, and the `headline`."""
        return {name: self.value(name) for name in metrics_for(self.kind, headline)}

    def margin(self, other: "Scores", metric: str) -> float:
        """Return how far two models' values may differ by the luck of the users, at 95%."""
        each = "cross_entropy" if metric in LOWER_IS_BETTER else metric
        gaps = np.nan_to_num(self.per_sequence(each) - other.per_sequence(each), False, 0, 0, 0)
        margin = 1.96 * float(gaps.std()) / math.sqrt(max(len(gaps) - 1, 1))
        return margin if metric == each else margin * self.value(metric)
