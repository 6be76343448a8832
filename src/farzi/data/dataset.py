"""Event sequences in memory, before and after they are split."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.integer[Any]]
Part = Literal["validation", "test"]

_MANY_REPEATS = 0.05
_REPEAT_SAMPLE = 20_000  # sequences


def spans(starts: Integers, counts: Integers) -> tuple[Integers, Integers]:
    """Expand ranges: for each of their members, the range's number and the member's value."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + (starts - (np.cumsum(counts) - counts))[owner]


@dataclass(frozen=True)
class Corpus:
    """Sequences of tokens. Sequence `i` is `tokens[offsets[i]:offsets[i + 1]]`."""

    ids: list[str]
    vocabulary: list[str | None]
    """This is the user's id for each token, or None for a special token."""
    tokens: Integers
    offsets: Integers
    times: Integers | None = None
    kind: Literal["events", "text"] = "events"
    special_tokens: dict[str, int] = field(default_factory=dict)

    @cached_property
    def lengths(self) -> Integers:
        """Return the number of events in each sequence."""
        return np.diff(self.offsets)

    def sequence(self, index: int) -> Integers:
        """Return one sequence's tokens."""
        return self.tokens[self.offsets[index] : self.offsets[index + 1]]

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

    @property
    def vocabulary_size(self) -> int:
        """Return the number of distinct tokens."""
        return len(self.corpus.vocabulary)

    @property
    def train_events(self) -> int:
        """Return the number of events in the training data."""
        return int(self.train_end.sum())

    @cached_property
    def train_counts(self) -> Integers:
        """Return how often each token occurs in the training data."""
        counts = np.zeros(self.vocabulary_size, dtype=np.int64)
        for first in range(0, len(self.train_end), _REPEAT_SAMPLE):
            chunk = slice(first, first + _REPEAT_SAMPLE)
            _, index = spans(self.corpus.offsets[:-1][chunk], self.train_end[chunk])
            counts += np.bincount(self.corpus.tokens[index], minlength=len(counts))
        return counts

    @cached_property
    def digest(self) -> str:
        """Return a hash of the events, their vocabulary and the split."""
        digest = hashlib.sha256(json.dumps(self.corpus.vocabulary).encode())
        digest.update(np.ascontiguousarray(self.corpus.tokens, dtype="<i4").data)
        bounds = (self.corpus.offsets, *self.targets["validation"], *self.targets["test"])
        for array in (self.train_end, *bounds):
            digest.update(np.ascontiguousarray(array, dtype="<i8").data)
        return digest.hexdigest()[:16]

    @cached_property
    def repeat_share(self) -> float:
        """Return the share of next events that repeat an earlier one, leaving out test events."""
        start, end = self.targets["validation"]
        known = np.maximum(self.train_end, end * (end > start))
        every = slice(None, None, max(1, len(known) // _REPEAT_SAMPLE))
        owner, index = spans(self.corpus.offsets[:-1][every], known[every])
        distinct = len(np.unique(owner * self.vocabulary_size + self.corpus.tokens[index]))
        return (len(index) - distinct) / max(1, len(index) - int(np.count_nonzero(known[every])))

    def masks_seen(self, setting: bool | Literal["auto"]) -> bool:
        """Tell whether to rank without seen items. `auto` is false for text and many repeats."""
        if setting == "auto":
            return self.corpus.kind == "events" and self.repeat_share < _MANY_REPEATS
        return setting
