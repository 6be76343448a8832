"""Dividing a corpus into training, validation and test events."""

import zlib
from dataclasses import asdict, dataclass, replace
from typing import Literal

import numpy as np

from farzi.data.dataset import Corpus, Dataset, Integers, Part
from farzi.data.runs import mixed
from farzi.errors import FarziError, require
from farzi.runtime.settings import Natural, Settings, Share

_HELD_OUT_SHARE = 0.05  # A sample holds out no more of the transitions than this,
_FEWEST_USERS, _MOST_USERS = 500, 20_000  # but fewer users would say little, and more add little.

_HASHED_ONE_IN = 8
Bounds = tuple[Integers, dict[Part, tuple[Integers, Integers]]]


@dataclass(frozen=True)
class Split(Settings):
    """How to hold out validation and test events.

    Args:
        method: what to hold out: the last two events of a sample of the users (`sampled`, the
            default for logs) or of every user (`last-event`), whole sequences (`user`, the default
            for text), or the log's latest events (`time`). `hashed`, the default with `epsilon`, is
            a sample in which each user's own events alone decide whether they are in it.
        validation: the share of users or of events for validation, with `user` and `time`.
        test: the same for test.
        seed: fixes the users that are held out.
    """

    method: Literal["auto", "sampled", "hashed", "last-event", "user", "time"] = "auto"
    validation: Share = 0.1
    test: Share = 0.1
    seed: Natural = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.validation + self.test < 1, "validation and test must together be below 1.")


def split_corpus(name: str, corpus: Corpus, split: Split) -> Dataset:
    """Split a corpus, and refuse a split that leaves a part empty."""
    if split.method == "auto":
        split = replace(split, method="user" if corpus.kind == "text" else "sampled")
    splitter = {"user": _by_user, "time": _by_time}.get(split.method, _last_event)
    settings = asdict(split) if splitter is not _last_event else {"method": split.method}
    settings |= {"seed": split.seed} if split.method == "sampled" else {}
    return require_every_part(Dataset(name, corpus, settings, *splitter(corpus, split)))


def split_as_given(name: str, corpus: Corpus, parts: Integers) -> Dataset:
    """Keep a publisher's split: `parts` is 0, 1 or 2 for training, validation or test."""
    return require_every_part(
        Dataset(name, corpus, {"method": "given"}, *_whole_sequences(corpus, parts))
    )


def require_every_part(
    dataset: Dataset, advice: str = "Give more data or another split."
) -> Dataset:
    """Return the dataset, or refuse it if it has no training, validation or test data."""
    events = {str(part): (end - start).sum() for part, (start, end) in dataset.targets.items()}
    for part, count in {**events, "training": (dataset.train_end >= 2).sum()}.items():
        require(
            count,
            f"The {dataset.split['method']} split of {dataset.name} leaves no {part} data: it has "
            f"{len(dataset.train_end):,} sequences, the longest of "
            f"{dataset.corpus.lengths.max(initial=0)} events. {advice}",
        )
    return dataset


def _last_event(corpus: Corpus, split: Split) -> Bounds:
    lengths = corpus.lengths
    held = (lengths >= 3).astype(np.int64)
    if split.method == "sampled":
        affordable = int(_HELD_OUT_SHARE * np.maximum(lengths - 1, 0).sum()) // 2
        users = np.random.default_rng(split.seed).permutation(np.flatnonzero(held))
        held[users[np.clip(affordable, _FEWEST_USERS, _MOST_USERS) :]] = 0
    elif split.method == "hashed":
        names = (str(name).encode(errors="replace") for name in corpus.vocabulary)
        hashes = mixed(np.array([*map(zlib.crc32, names)]))[corpus.tokens]
        held *= mixed(np.add.reduceat(hashes, corpus.offsets[:-1])) % _HASHED_ONE_IN == 0
    train_end, validation_end = lengths - 2 * held, lengths - held
    return train_end, {"validation": (train_end, validation_end), "test": (validation_end, lengths)}


def _by_user(corpus: Corpus, split: Split) -> Bounds:
    order = np.random.default_rng(split.seed).permutation(np.flatnonzero(corpus.lengths >= 2))
    validation, test = (
        max(1, round(share * len(order))) for share in (split.validation, split.test)
    )
    parts = np.zeros(len(corpus.ids), dtype=np.int64)
    parts[order[:validation]] = 1
    parts[order[validation : validation + test]] = 2
    return _whole_sequences(corpus, parts)


def _whole_sequences(corpus: Corpus, parts: Integers) -> Bounds:
    lengths = corpus.lengths
    first = np.ones_like(lengths) if corpus.kind == "text" else np.maximum(lengths - 1, 1)
    validation, test = ((first * (parts == part), lengths * (parts == part)) for part in (1, 2))
    return lengths * (parts == 0), {"validation": validation, "test": test}


def _by_time(corpus: Corpus, split: Split) -> Bounds:
    if corpus.times is None:
        raise FarziError(
            "The time split needs a time column: set time or day_first, or use another split."
        )
    shares = [1 - split.validation - split.test, 1 - split.test]
    cuts = np.quantile(corpus.times, shares, method="lower")
    train_end, validation_end = (
        np.add.reduceat(corpus.times <= cut, corpus.offsets[:-1], dtype=np.int64) for cut in cuts
    )
    # A sequence's first event has nothing to be predicted from.
    first, second = np.maximum(train_end, 1), np.maximum(validation_end, 1)
    return train_end, {"validation": (first, second), "test": (second, corpus.lengths)}
