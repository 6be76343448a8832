"""Comparing models: paired gains, strata of users and items, and agreement between rankings."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from farzi.data.dataset import Dataset, Integers, Part
from farzi.scoring.metrics import Floats, Scores

_STRATA = 10


class Gain(NamedTuple):
    """A mean difference, with the ends of its 95% interval."""

    mean: float
    low: float
    high: float


def paired_gain(after: Floats, before: Floats, seeds: Integers) -> Gain:
    """Return the mean gain, with a t-interval that counts both the users and the seeds.

    `after` and `before` are (runs, users). `seeds` is (runs, kinds), with a column for the
    student's seed and one for the summary's. Each kind adds what the variance between its seeds'
    means has beyond the noise of users, and Satterthwaite's formula gives the degrees of freedom. A
    kind with one seed can add nothing.
    """
    gains, users = after - before, after.shape[1]
    if users < 2 or not np.isfinite(gains).all():
        return Gain(float(gains.mean()), -np.inf, np.inf)
    variance = float(gains.mean(axis=0).var(ddof=1)) / users
    uncertainty = variance**2 / (users - 1)
    for kind in seeds.T:
        levels = np.stack([gains[kind == seed].mean(axis=0) for seed in np.unique(kind)])
        if (count := len(levels)) > 1:
            between = levels.mean(axis=1).var(ddof=1) / count
            noise = (
                (levels - levels.mean(axis=0)).var(axis=1, ddof=1).sum() / (count - 1) / levels.size
            )
            if between > noise:
                variance += between - noise
                uncertainty += between**2 / (count - 1)
    freedom = max(1.0, variance**2 / uncertainty) if uncertainty else 1.0
    mean, margin = float(gains.mean()), float(stats.t.ppf(0.975, freedom) * variance**0.5)
    return Gain(mean, mean - margin, mean + margin)


def _deciles(popularity: Integers) -> Integers:
    """Return ten groups of equal size, from 1 (the coldest) to 10."""
    ranks = np.argsort(np.argsort(popularity, kind="stable"))
    return 1 + ranks * _STRATA // len(popularity)


def by_popularity(
    dataset: Dataset, part: Part, scores: Scores, metric: str
) -> list[tuple[str, int, float]]:
    """Return the metric in each tenth of the targets, by their user's and their item's events."""
    start, _ = dataset.targets[part]
    _, first, owner = np.unique(scores.sequences, return_index=True, return_inverse=True)
    positions = start[scores.sequences] + np.arange(len(owner)) - first[owner]
    items = dataset.corpus.tokens[dataset.corpus.offsets[scores.sequences] + positions]
    values, rows = scores.per_target(metric), []
    users = np.concatenate([positions, start[scores.missed]])
    counts = np.pad(dataset.train_counts[items], (0, len(scores.missed)))
    for axis, popularity in (("user", users), ("item", counts)):
        deciles = _deciles(popularity)
        rows += [(axis, int(d), float(values[deciles == d].mean())) for d in np.unique(deciles)]
    return rows


class Agreement(NamedTuple):
    """A rank correlation, the setting that the small data picks, and what that pick loses."""

    spearman: float
    pick: int
    regret: float


def ranking_agreement(proxy: Floats, full: Floats, full_test: Floats) -> Agreement:
    """Compare signed validation scores of some settings, on a summary and on the `full` data.

    The regret is what the summary's pick loses on test data against the full data's pick, when
    both are trained on the full data.
    """
    pick = int(proxy.argmax())
    varied = np.ptp(proxy) > 0 and np.ptp(full) > 0
    spearman = float(stats.spearmanr(proxy, full).statistic) if varied else np.nan
    return Agreement(spearman, pick, float(full_test[full.argmax()] - full_test[pick]))
