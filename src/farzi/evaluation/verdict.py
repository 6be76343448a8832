"""Saying in one sentence how good a summary is, and what it loses to."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from statistics import fmean

from farzi.scoring.metrics import METRIC_NAMES, Scores, share_of, signed
from farzi.summary.manifest import Manifest

BASELINES = {
    "popularity": "popularity",
    "markov": "a Markov chain",
    "recent": "recent items followed by a Markov chain",
    "neighbours": "the counts of nearby items",
    "random": "a random sample",
    "equal-cost": "the full data at equal cost",
}
"""These are the rivals of every summary, each with its name in a sentence."""

NAMES = {**BASELINES, "untouched": "the untouched model", "head": "the longest sequences"}

_FEW_TARGETS = 100
_COMMON = {"events": ("hr_at_10", "ndcg_at_10", "mrr"), "text": ("perplexity", "accuracy")}


def cautions(manifest: Manifest, test_targets: int) -> list[str]:
    """Return the reasons to doubt a summary's test scores, each as a clause."""
    found = []
    if manifest.brought_teachers:
        found.append("its teacher was trained outside Farzi and may have seen the test events")
    if not manifest.data_hash:
        found.append("it has no data hash, so it may have been made from the test events")
    if test_targets == 1:
        found.append("there is only 1 test event, too few to trust")
    elif test_targets < _FEW_TARGETS:
        found.append(f"there are only {test_targets} test events, too few to trust")
    return found


@dataclass(frozen=True)
class Verdict:
    """One student's headline test scores: on a summary, on the full data, and the baselines'."""

    size: str
    student: str
    metric: str
    value: float
    full: float
    baselines: Mapping[str, float]
    cautions: Sequence[str] = ()
    steps: int | None = None
    """For a pretrained student, these are the steps that the full data was given too."""
    ties: Sequence[str] = ()
    """These baselines, and perhaps `full`, differ from the summary by no more than noise."""
    trails: Mapping[str, str] = field(default_factory=dict)
    """This names the best baseline on each other common metric on which that is ahead."""

    @classmethod
    def of(
        cls,
        size: str,
        student: str,
        metric: str,
        scores: Mapping[str, Sequence[Scores]],
        doubts: Sequence[str],
        steps: int | None,
    ) -> "Verdict":
        """Compare the `summary`'s scores with those of `full` and of the baselines, over seeds."""
        own, rivals = scores["summary"], [name for name in NAMES if scores.get(name)]

        def mean(name: str, metric: str = metric) -> float:
            return fmean(each.value(metric) for each in scores[name])

        def ties(name: str) -> bool:
            margin = fmean(x.margin(y, metric) for x, y in zip(own, cycle(scores[name])))
            return abs(mean("summary") - mean(name)) <= margin

        trails = {}
        for other in (each for each in _COMMON[own[0].kind] if each != metric):
            values = {name: signed(other, mean(name, other)) for name in ("summary", *rivals)}
            if (best := max(values, key=values.__getitem__)) != "summary":
                trails[other] = best
        figures = mean("summary"), mean("full"), {name: mean(name) for name in rivals}
        tied = [*filter(ties, ["full", *rivals])]
        return cls(size, student, metric, *figures, doubts, steps, tied, trails)

    @property
    def share(self) -> float:
        """Return the summary's score as a share of the full data's. Above 1 is better."""
        return share_of(self.metric, self.value, self.full)

    @property
    def losses(self) -> list[str]:
        """Return the baselines that beat the summary by more than noise, the best first."""
        own = signed(self.metric, self.value)
        scores = {name: signed(self.metric, value) for name, value in self.baselines.items()}
        ahead = (name for name in scores if scores[name] > own and name not in self.ties)
        return sorted(ahead, key=scores.__getitem__, reverse=True)

    @property
    def sentence(self) -> str:
        """Return the verdict in plain words."""
        scores = f"{METRIC_NAMES[self.metric]} {self.value:.2f} against {self.full:.2f}"
        scores += ", a tie" * ("full" in self.ties)
        quality = f"to {self.share:.1%} of its full-data quality ({scores})"
        if self.steps:
            quality = (
                f"to {self.share:.1%} of what real text gives in {self.steps} steps ({scores})"
            )
        if not math.isfinite(self.share):
            quality = f"to {scores} on the full data, where it learnt nothing"
        clauses = [f"A {self.size} summary trains {self.student} {quality}, {self._standing()}"]
        for name in dict.fromkeys(self.trails.values()):
            metrics = (METRIC_NAMES[each] for each in self.trails if self.trails[each] == name)
            clauses.append(f"on {_listed(metrics)} it is behind {NAMES[name]}")
        return "; ".join([*clauses, *self.cautions]) + "."

    def _standing(self) -> str:
        tied = [name for name in self.ties if name != "full"]
        said = [
            f"{verb} {_listed(f'{NAMES[name]} ({self.baselines[name]:.2f})' for name in names)}"
            for verb, names in (("loses to", self.losses), ("ties with", tied))
            if names
        ]
        if said:
            return f"{'but' if self.losses else 'and'} {', and '.join(said)}"
        if not set(BASELINES) <= set(self.baselines):
            return "and beats the baselines that were run"
        return (
            "and beats the baselines on that metric" if self.trails else "and beats every baseline"
        )


def _listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last
