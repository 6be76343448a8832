"""What an update knows of earlier events: their summary, and its counts."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from farzi.data.dataset import Dataset, Integers
from farzi.data.vocabulary import Vocabulary
from farzi.scoring.metrics import Floats
from farzi.summary.memory import faded_counts, idle_updates
from farzi.summary.sparse import SparseTargets
from farzi.summary.summary import Summary
from farzi.summary.targets import Targets
from farzi.training.mixing import Rehearsal

_HALF_LIVES = (math.inf, 3.0, 1.0, 8.0)


@dataclass(frozen=True)
class Past:
    """An earlier summary without the ids that leave, and its counts in the new numbering."""

    whole: Summary
    summary: Summary
    counts: Floats
    idle: Integers
    half_lives: tuple[float, ...]
    """The teachers try these in turn. Once validation has chosen, only that one is left."""

    @classmethod
    def of(cls, old: Summary, dataset: Dataset, half_life: float | None) -> "Past":
        """Line a summary up with the new events."""
        tokens = dataset.corpus.vocabulary.tokens_for(old.vocabulary)
        stays = (tokens >= 0) | ("tokenizer" in old.provenance)
        counts, idle = np.zeros(dataset.vocabulary_size), np.zeros(dataset.vocabulary_size, int)
        counts[tokens[tokens >= 0]] = faded_counts(old)[tokens >= 0] / dataset.worth
        idle[tokens[tokens >= 0]] = np.minimum(idle_updates(old)[tokens >= 0] + 1, 255)
        idle[np.unique(dataset.corpus.tokens)] = 0
        kept = old if stays.all() else _without(old, torch.from_numpy(stays))
        return cls(old, kept, counts, idle, (half_life,) if half_life else _HALF_LIVES)

    def faded(self, turn: int = 0) -> Floats:
        """Return the counts after one more update, by the half-life of a teacher's turn."""
        counts: Floats = self.counts * 0.5 ** (1 / self.half_lives[turn % len(self.half_lives)])
        return counts

    def rehearsal(self, dataset: Dataset, turn: int) -> Rehearsal:
        """Weigh the summary by its share of all the events so far."""
        events = float(self.faded(turn).sum())
        return Rehearsal(self.summary, round(events / (events + dataset.train_events), 4))


def _without(summary: Summary, stays: torch.Tensor) -> Summary:
    """Drop tokens from the targets, and end each row before the first input that is dropped."""
    rows, numbers = summary.in_rows(summary.recipe.context), (stays.cumsum(0) - 1).clamp_min(0)
    targets: Targets = rows.targets
    if isinstance(targets, SparseTargets):
        chances = targets.probabilities * stays[targets.tokens]
        targets = SparseTargets(numbers[targets.tokens], chances, targets.background[stays])
    else:
        targets = replace(rows.factors, decoder=rows.decoder[:, stays])
    tokens, lengths = rows.tokens, rows.lengths
    if tokens is not None:
        tokens, lengths = numbers[tokens], lengths.minimum(stays[tokens].cumprod(1).sum(1))
    special = {name: int(numbers[token]) for name, token in summary.special_tokens.items()}
    ids = Vocabulary(name for name, kept in zip(summary.vocabulary, stays, strict=True) if kept)
    changed = {"tokens": tokens, "lengths": lengths, "vocabulary": ids, "special_tokens": special}
    return replace(rows, targets=targets, code=None, **changed)  # type: ignore[arg-type]
