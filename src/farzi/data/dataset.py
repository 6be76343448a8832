"""Event sequences in memory, before and after they are split."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from farzi.data.vocabulary import Vocabulary

Integers = NDArray[np.integer[Any]]
Part = Literal["validation", "test"]

_MANY_REPEATS = 0.05
_REPEAT_SAMPLE = 20_000  # sequences
_COUNT_EVENTS = 1 << 24  # at once: bincount makes a 64-bit copy


def spans(starts: Integers, counts: Integers) -> tuple[Integers, Integers]:
    """Expand ranges: for each of their members, the range's number and the member's value."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + (starts - (np.cumsum(counts) - counts))[owner]


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """Return the distinct values in order. Sorting is several times as fast as `np.unique`."""
    ordered = np.sort(values)
    return ordered[np.flatnonzero(np.diff(ordered, prepend=~ordered[:1]))]


def count_tokens(tokens: Integers, vocabulary: int) -> Integers:
    """Return how often each token occurs, in memory that does not grow with the events."""
    counts = np.zeros(vocabulary, np.int64)
    for first in range(0, len(tokens), _COUNT_EVENTS):
        counts += np.bincount(tokens[first : first + _COUNT_EVENTS], minlength=vocabulary)
    return counts


@dataclass(frozen=True)
class Corpus:
    """Sequences of tokens. Sequence `i` is `tokens[offsets[i]:offsets[i + 1]]`."""

    ids: list[str]
    vocabulary: Vocabulary
    tokens: Integers
    offsets: Integers
    times: Integers | None = None
    kind: Literal["events", "text"] = "events"

    @cached_property
    def lengths(self) -> Integers:
        """Return the number of events in each sequence."""
        return np.diff(self.offsets)

    def sequence(self, index: int) -> Integers:
        return self.tokens[self.offsets[index] : self.offsets[index + 1]]

    def keeping(self, kept: NDArray[np.bool_]) -> "Corpus":
        """Return it with only the events that are `kept`. A sequence may be left empty."""
        offsets = self.offsets - np.searchsorted(np.flatnonzero(~kept), self.offsets)
        times = None if self.times is None else self.times[kept]
        return replace(self, tokens=self.tokens[kept], offsets=offsets, times=times)

    def windows(
        self, sequences: Integers, starts: Integers, counts: Integers, width: int
    ) -> Integers:
        """Return `counts` tokens from `starts` in each of `sequences`, padded on the right."""
        columns = np.arange(width)
        used = columns < counts[:, None]
        index = (self.offsets[sequences] + starts)[:, None] + columns
        padded: Integers = self.tokens[index * used].astype(np.int64) * used
        return padded


@dataclass(frozen=True)
class Dataset:
    """A corpus with its split. All positions count from the start of their own sequence."""

    name: str
    corpus: Corpus
    split: dict[str, Any]
    """These are the settings that made the split."""
    train_end: Integers
    """The events before this position are training data."""
    targets: dict[Part, tuple[Integers, Integers]]
    """These are the start and the end of the positions to predict, each from all before it."""
    origin: dict[str, Any] = field(default_factory=dict)
    """This says how the data was read and filtered, and what that found."""
    missed: dict[Part, Integers] = field(default_factory=dict)
    """These count each sequence's further targets, which the vocabulary lacks. They are misses."""
    weights: NDArray[np.float64] | None = None
    """A training draws each sequence's events in proportion to these, if they are not all alike."""

    @property
    def vocabulary_size(self) -> int:
        """Return the number of distinct tokens."""
        return len(self.corpus.vocabulary)

    @property
    def simulated(self) -> bool:
        """Tell whether its events were drawn from a private release, and are nobody's."""
        return "privacy" in self.origin

    @property
    def worth(self) -> float:
        """Return how many real events each training event stands for."""
        return self.origin["source"]["events"] / self.train_events if self.simulated else 1.0

    @property
    def train_events(self) -> int:
        return int(self.train_end.sum())

    @property
    def mean_length(self) -> float:
        """Return the mean number of training events, among the sequences that have any."""
        return self.train_events / int((self.train_end > 0).sum())

    @cached_property
    def train_counts(self) -> Integers:
        """Return how often each token occurs in the training data."""
        return sum(
            np.bincount(tokens, minlength=self.vocabulary_size) for _, tokens in self._training()
        )  # type: ignore[return-value]

    def train_users(self) -> Integers:
        """Return how many sequences have each token among their training events."""
        size = self.vocabulary_size
        pairs = (distinct(owner * size + tokens) for owner, tokens in self._training())
        return sum(np.bincount(each % size, minlength=size) for each in pairs)  # type: ignore[return-value]

    def _training(self) -> Iterator[tuple[Integers, Integers]]:
        for first in range(0, len(self.train_end), _REPEAT_SAMPLE):
            chunk = slice(first, first + _REPEAT_SAMPLE)
            owner, index = spans(self.corpus.offsets[:-1][chunk], self.train_end[chunk])
            yield owner, self.corpus.tokens[index]

    def in_vocabulary(self, vocabulary: Vocabulary) -> "Dataset":
        """Renumber the events. Those of other ids are dropped, or in text become `unknown`.

        A target that is dropped, or that has no event left before it, is counted in `missed`.
        """
        corpus = self.corpus
        if vocabulary == corpus.vocabulary:
            return self
        numbers = vocabulary.tokens_for(corpus.vocabulary)
        if corpus.kind == "text" and (unknown := vocabulary.unknown) is not None:
            numbers[numbers < 0] = unknown
        renumbered = replace(corpus, vocabulary=vocabulary, tokens=numbers[corpus.tokens])
        lost = np.flatnonzero(renumbered.tokens < 0)
        starts = corpus.offsets[:-1]

        def moved(positions: Integers) -> Integers:
            before: Integers = np.searchsorted(lost, starts + positions) - np.searchsorted(
                lost, starts
            )
            return positions - before

        targets, missed = {}, {}
        for part, (start, end) in self.targets.items():
            first, last = moved(start), moved(end)
            targets[part] = np.where(last > first, np.maximum(first, 1), first), last
            missed[part] = self.missed.get(part, 0) + end - start - (last - targets[part][0])
        own = renumbered.keeping(renumbered.tokens >= 0)
        return replace(
            self, corpus=own, train_end=moved(self.train_end), targets=targets, missed=missed
        )

    @cached_property
    def digest(self) -> str:
        """Return a hash of the events, their vocabulary and the split."""
        digest = hashlib.sha256(json.dumps(self.corpus.vocabulary).encode())
        digest.update(np.ascontiguousarray(self.corpus.tokens, dtype="<i4").data)
        bounds = (self.corpus.offsets, *self.targets["validation"], *self.targets["test"])
        for array in (self.train_end, *bounds, *filter(np.any, self.missed.values())):
            digest.update(np.ascontiguousarray(array, dtype="<i8").data)
        return digest.hexdigest()[:16]

    @cached_property
    def repeat_share(self) -> float:
        """Return the share of a sequence's next events that repeat an earlier one.

        It is a mean over sequences, so that no bot decides it. Test events are left out.
        """
        start, end = self.targets["validation"]
        known = np.maximum(self.train_end, end * (end > start))
        every = slice(None, None, max(1, len(known) // _REPEAT_SAMPLE))
        owner, index = spans(self.corpus.offsets[:-1][every], known[every])
        pairs = distinct(owner * self.vocabulary_size + self.corpus.tokens[index])
        lengths = known[every]
        repeats = lengths - np.bincount(pairs // self.vocabulary_size, minlength=len(lengths))
        return float((repeats / np.maximum(lengths - 1, 1)).sum() / max(1, (lengths > 1).sum()))

    def masks_seen(self, setting: bool | Literal["auto"]) -> bool:
        """Tell whether to rank without seen items. `auto` is false for text and many repeats."""
        if setting == "auto":
            return self.corpus.kind == "events" and self.repeat_share < _MANY_REPEATS
        return setting
