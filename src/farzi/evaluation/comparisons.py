"""Comparing models: paired gains, strata of users and items, and agreement between rankings."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from farzi.data.dataset import Dataset, Integers, Part
from farzi.evaluation.metrics import Floats, Scores

_STRATA = 10


class Gain(NamedTuple):
    mean: float
    low: float
    high: float


def paired_gain(after: Floats, before: Floats) -> Gain:
    """The mean gain, with its 95% t-interval over users. Each argument is (runs, users).

    Runs are averaged first, so the interval speaks of other users, not of other seeds.
    """
    gains = after.mean(axis=0) - before.mean(axis=0)
    mean = float(gains.mean())
    if len(gains) < 2:
        return Gain(mean, -np.inf, np.inf)
    margin = float(stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains))
    return Gain(mean, mean - margin, mean + margin)


def _deciles(popularity: Integers) -> Integers:
    """Ten groups of equal size, from 1 (the coldest) to 10."""
    ranks = np.argsort(np.argsort(popularity, kind="stable"))
    return 1 + ranks * _STRATA // len(popularity)


def by_popularity(
    dataset: Dataset, part: Part, scores: Scores, metric: str
) -> list[tuple[str, int, float]]:
    """The metric in each tenth of the targets, by the events of their user and of their item."""
    start, _ = dataset.targets[part]
    _, first, owner = np.unique(scores.sequences, return_index=True, return_inverse=True)
    positions = start[scores.sequences] + np.arange(len(owner)) - first[owner]
    items = dataset.corpus.tokens[dataset.corpus.offsets[scores.sequences] + positions]
    values, rows = scores.per_target(metric), []
    for axis, popularity in (("user", positions), ("item", dataset.train_counts[items])):
        deciles = _deciles(popularity)
        rows += [(axis, int(d), float(values[deciles == d].mean())) for d in np.unique(deciles)]
    return rows


class Agreement(NamedTuple):
    spearman: float
    pick: int
    regret: float


def ranking_agreement(proxy: Floats, full: Floats, full_test: Floats) -> Agreement:
    """How far validation merits on a summary (`proxy`) and on the `full` data agree on settings.

    The regret is what the summary's pick loses on test data against the full data's pick, when
    both are trained on the full data.
    """
    pick = int(proxy.argmax())
    varied = np.ptp(proxy) > 0 and np.ptp(full) > 0
    spearman = float(stats.spearmanr(proxy, full).statistic) if varied else np.nan
    return Agreement(spearman, pick, float(full_test[full.argmax()] - full_test[pick]))
