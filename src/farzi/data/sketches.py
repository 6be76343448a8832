"""A few hundred bits from which to tell whether another log holds this one's training events.

Each distinct feature of the training events adds +1 or -1 to one of some buckets, by its hash, and
only the sign of each bucket is kept (Charikar's SimHash). Another log's buckets agree with those
signs more often than by chance only if it has many of the same features. No feature can be read
back from the signs.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from farzi.data.dataset import Corpus, Dataset, Integers, distinct, spans
from farzi.data.runs import COPIED_RUN, Hashes, mixed, runs_in
from farzi.errors import FarziError

FEATURES = ("pairs", "runs")
"""These are a sequence's id with two neighbouring events, and runs of eight with no id."""

_FEWEST_BITS, _MOST_BITS = 512, 4096
_CLEAR_EVIDENCE = 4.0  # Chance alone gets this far once in 30,000 logs.
_SEQUENCES = 100_000


class Overlap(NamedTuple):
    """How much of a log was among the sketched events."""

    share: float
    """This is an estimate of the share of its features."""
    evidence: float
    """This is how many standard deviations the agreement lies above chance."""


def sketch(dataset: Dataset) -> dict[str, Any]:
    """Sketch the training events. With more sequences it takes more bits, as each tells less."""
    bits = int(np.clip(np.count_nonzero(dataset.train_end) // 32 * 8, _FEWEST_BITS, _MOST_BITS))
    sketches = {}
    for feature in FEATURES:
        totals, count = _buckets(dataset, dataset.train_end, feature, bits)
        sketches[feature] = {"count": count, "signs": np.packbits(totals > 0).tobytes().hex()}
    return sketches


def overlap(
    sketches: dict[str, Any], dataset: Dataset, features: Sequence[str] = FEATURES
) -> list[Overlap]:
    """Compare all of a dataset's events with what `sketch` gave, for each kind of feature."""
    found = []
    for feature in features:
        signs, known = _signs(sketches[feature]), int(sketches[feature]["count"])
        totals, count = _buckets(dataset, dataset.corpus.lengths, feature, len(signs))
        if known and totals.any():
            evidence = float(totals @ signs / np.linalg.norm(totals))
            cosine = evidence / math.sqrt(2 / math.pi * len(signs))
            found.append(Overlap(cosine * math.sqrt(known / count), evidence))
    return found


def overlap_share(
    sketches: dict[str, Any], dataset: Dataset, features: Sequence[str] = FEATURES
) -> float:
    """Return the share of a dataset that clearly was among the sketched events."""
    try:
        found = overlap(sketches, dataset, features)
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise FarziError("The sketch of the summary's source cannot be read.") from error
    return max((each.share for each in found if each.evidence > _CLEAR_EVIDENCE), default=0)


def events_hash(corpus: Corpus) -> str:
    """Hash the pairs of neighbouring events, with their times, in whatever order the users come."""
    names, total = _hashed(corpus.vocabulary), np.zeros(1, np.uint64)
    times = corpus.times if corpus.kind == "events" else None
    for first in range(0, len(corpus.ids), _SEQUENCES):
        own = slice(first, first + _SEQUENCES)
        _, index = spans(corpus.offsets[:-1][own], np.maximum(corpus.lengths[own] - 1, 0))
        pairs = mixed(names[corpus.tokens[index]]) + names[corpus.tokens[index + 1]]
        total += mixed(pairs if times is None else pairs + times[index].astype(np.uint64)).sum()
    return f"{int(total[0]):016x}"


def agreement(sketches: dict[str, Any], dataset: Dataset) -> NDArray[np.float64]:
    """Return how far each sequence's training events agree with a sketch, in deviations."""
    sums, counts = np.zeros((2, len(dataset.train_end)))
    for feature in FEATURES:
        signs = _signs(sketches[feature])
        for hashes, owners in _features(dataset, dataset.train_end, feature):
            buckets, own = _scattered(hashes, len(signs))
            sums += np.bincount(owners, own * signs[buckets], len(sums))
            counts += np.bincount(owners, minlength=len(sums))
    scores: NDArray[np.float64] = sums / np.sqrt(np.maximum(counts, 1))
    return scores


def _buckets(
    dataset: Dataset, ends: Integers, feature: str, bits: int
) -> tuple[NDArray[np.float64], int]:
    totals, count = np.zeros(bits), 0
    for hashes, _ in _features(dataset, ends, feature):
        totals += np.bincount(*_scattered(own := distinct(hashes), bits), bits)
        count += len(own)
    return totals, count


def _features(dataset: Dataset, ends: Integers, feature: str) -> Iterator[tuple[Hashes, Integers]]:
    names = _hashed(dataset.corpus.vocabulary)
    if feature == "runs":
        yield from runs_in(dataset, ends, COPIED_RUN, names)
        return
    ids = _hashed(dataset.corpus.ids)
    for events, owners in runs_in(dataset, ends, 1, names):
        same = owners[1:] == owners[:-1]  # A sum is the same for a log that was sorted backwards.
        yield (events[1:] + events[:-1] + ids[owners[1:]])[same], owners[1:][same]


def _hashed(names: Sequence[str | None]) -> Hashes:
    texts = (str(name).encode(errors="replace") for name in names)
    return mixed(np.fromiter(map(zlib.crc32, texts), np.uint64, len(names)))


def _scattered(hashes: Hashes, bits: int) -> tuple[Integers, Integers]:
    own = (mixed(hashes) >> np.uint64(1)).astype(np.int64)
    return (own >> 1) % bits, (own & 1) * 2 - 1


def _signs(stored: dict[str, Any]) -> Integers:
    bits = np.unpackbits(np.frombuffer(bytes.fromhex(stored["signs"]), np.uint8))
    return bits.astype(np.int64) * 2 - 1
