"""All that is learnt from real events. Inputs and labels are made from this alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from farzi.data.dataset import Dataset, spans
from farzi.data.samplers import WindowSampler, training_events
from farzi.data.vocabulary import Vocabulary
from farzi.scoring.metrics import Floats
from farzi.teachers.ensemble import Ensemble, Teacher
from farzi.teachers.past import Past

_LENGTHS = np.array([2, 3, 4, 6, 8, 12, 16, 25, 32, 50])
_MOST_SEQUENCES, _MOST_EVENTS = 200_000, 1_000_000  # Statistics come from a sample beyond these.
_FEWEST_EVENTS = 20  # This many must reach a place in a row for it to get a rate of its own.


@dataclass(frozen=True)
class ItemStatistics:
    """How common each token is, and how often events repeat."""

    counts: Floats
    """These are the training counts. A boundary stands between two sentences, so counts half."""
    latest: Floats | None
    """For a log, these are the counts among the latest events, for each of `_LENGTHS`."""
    repeats: Floats
    """This is the chance, for each place in a row, that its event occurred earlier in that row."""

    @classmethod
    def of(cls, dataset: Dataset) -> "ItemStatistics":
        """Count the training events."""
        counts, special = dataset.train_counts.astype(float), dataset.corpus.vocabulary.special
        if dataset.corpus.kind == "text":
            counts[[special["boundary"]] if "boundary" in special else []] /= 2
            return cls(counts, None, np.zeros(1))
        return cls(counts, _latest_counts(dataset), _repeat_rates(dataset))

    def after(self, earlier: Floats) -> "ItemStatistics":
        """Add the counts of earlier events."""
        latest = self.latest
        if latest is not None:
            latest = latest + latest.sum(axis=1, keepdims=True) / self.counts.sum() * earlier
        return replace(self, counts=self.counts + earlier, latest=latest)

    def usefulness(self, length: int) -> Floats:
        """Return each token's share of the events that a model will read, in rows of this length.

        In a log, half of that is its share of each sequence's latest events: predictions are made
        from those, and for light users as often as for heavy ones.
        """
        shares: Floats = self.counts / self.counts.sum()
        if self.latest is None:
            return shares
        latest: Floats = self.latest[np.searchsorted(_LENGTHS[:-1], length)]
        return (shares + latest / max(latest.sum(), 1)) / 2

    def repeat_rates(self, length: int) -> Floats:
        """Return the chance of a repeat at each place in a row of this length."""
        return self.repeats.take(np.arange(length), mode="clip")


@dataclass(frozen=True)
class Knowledge:
    """The teachers, and the statistics of the items."""

    teachers: Sequence[Teacher]
    vocabulary: Vocabulary = field(compare=False)
    statistics: ItemStatistics = field(compare=False)

    past: Past | None = field(default=None, compare=False)
    slack: float | None = None
    """No label may be more than this many nats above what the least of the teachers says."""

    @classmethod
    def of(
        cls, dataset: Dataset, teachers: Sequence[Teacher], past: Past | None = None
    ) -> "Knowledge":
        """Return what these teachers and the counts know of the events, new and past."""
        statistics = ItemStatistics.of(dataset)
        statistics = statistics.after(past.faded()) if past else statistics
        return cls(teachers, dataset.corpus.vocabulary, statistics, past)

    @property
    def is_text(self) -> bool:
        """Tell whether the events are words."""
        return self.statistics.latest is None

    def ensemble(self, device: torch.device) -> Ensemble:
        """Return the teachers as the one predictor that writes and labels."""
        return Ensemble(self.teachers, device, self.slack)

    def narrowed(self, numbers: Sequence[int], checkpoints: bool = False) -> "Knowledge":
        """Keep only these teachers, and only their best weights unless `checkpoints`."""
        teachers = (self.teachers[number] for number in numbers)
        return replace(self, teachers=[x if checkpoints else x.at_its_best for x in teachers])


def _latest_counts(dataset: Dataset) -> Floats:
    every = slice(None, None, len(dataset.train_end) // _MOST_SEQUENCES + 1)
    ends, size = (dataset.corpus.offsets[:-1] + dataset.train_end)[every], dataset.vocabulary_size
    counts = np.minimum(dataset.train_end[every], _LENGTHS[-1])
    owner, index = spans(ends - counts, counts)
    cells = np.searchsorted(_LENGTHS, ends[owner] - index) * size + dataset.corpus.tokens[index]
    return np.bincount(cells, minlength=len(_LENGTHS) * size).reshape(-1, size).cumsum(0, "f4")


def _repeat_rates(dataset: Dataset) -> Floats:
    sampler, longest = WindowSampler(training_events(dataset), _LENGTHS[-1]), _LENGTHS[-1]
    count = round(min(_MOST_EVENTS / longest, 4 * sampler.windows_a_pass))
    windows = sampler.draw(count, np.random.default_rng(0))
    tokens, rates = windows.tokens(dataset, longest), [0.0]
    repeated, used = np.zeros(tokens.shape, bool), np.arange(longest) < windows.counts[:, None]
    for place in range(1, longest):
        repeated[:, place:] |= tokens[:, place:] == tokens[:, :-place]
        reached = repeated[:, place:][used[:, place:]]
        if len(reached) < _FEWEST_EVENTS:
            break
        rates.append(reached.mean())
    return np.array(rates)
