"""Saying in one sentence how good a summary is, and what it loses to."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from farzi.scoring.metrics import METRIC_NAMES, share_of, signed
from farzi.summary.manifest import Manifest

BASELINES = {
    "popularity": "popularity",
    "markov": "a Markov chain",
    "recent": "recent items followed by a Markov chain",
    "random": "a random sample",
    "equal-cost": "the full data at equal cost",
}
"""These are the rivals of every summary, each with its name in a sentence."""

NAMES = {**BASELINES, "untouched": "the untouched model", "head": "the longest sequences"}

_FEW_TARGETS = 100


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

    @property
    def share(self) -> float:
        """Return the summary's score as a share of the full data's. Above 1 is better."""
        return share_of(self.metric, self.value, self.full)

    @property
    def losses(self) -> list[str]:
        """Return the baselines that beat the summary, the best first."""
        own = signed(self.metric, self.value)
        scores = {name: signed(self.metric, value) for name, value in self.baselines.items()}
        return sorted((n for n in scores if scores[n] > own), key=scores.__getitem__, reverse=True)

    @property
    def sentence(self) -> str:
        """Return the verdict in plain words."""
        scores = f"{METRIC_NAMES[self.metric]} {self.value:.2f} against {self.full:.2f}"
        quality = f"to {self.share:.1%} of its full-data quality ({scores})"
        if self.steps:
            quality = (
                f"to {self.share:.1%} of what real text gives in {self.steps} steps ({scores})"
            )
        if not math.isfinite(self.share):
            quality = f"to {scores} on the full data, where it learnt nothing"
        clauses = [f"A {self.size} summary trains {self.student} {quality}, {self._standing()}"]
        return "; ".join([*clauses, *self.cautions]) + "."

    def _standing(self) -> str:
        if self.losses:
            *others, last = (f"{NAMES[name]} ({self.baselines[name]:.2f})" for name in self.losses)
            return f"but loses to {', '.join(others)}{' and ' if others else ''}{last}"
        verb = "matches or beats" if self.value in self.baselines.values() else "beats"
        whole = set(BASELINES) <= set(self.baselines)
        return f"and {verb} {'every baseline' if whole else 'the baselines that were run'}"
