"""Dropping short sequences and rare tokens, and marking the ends of sentences."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from farzi.data.dataset import Corpus, Integers
from farzi.errors import require
from farzi.runtime.settings import check_fields

Mask = NDArray[np.bool_]

_COUNT_EVENTS = 1 << 24  # at once: bincount makes a 64-bit copy


@dataclass(frozen=True)
class Filters:
    """The filters apply once each, in this order. In text, a dropped token becomes `unknown`."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    min_count: int = 1
    """Drop tokens that occur less often."""
    max_vocabulary: int | None = None
    """Keep only this many tokens, the commonest."""
    min_length: int = 2
    """Drop shorter sequences. A sentence's length counts its two boundaries."""

    def __post_init__(self) -> None:
        check_fields(self)
        require(min(self.min_count, self.min_length) >= 1, "min_count and min_length must be >= 1.")
        require(
            self.max_vocabulary is None or self.max_vocabulary >= 2, "max_vocabulary must be >= 2."
        )


def apply_filters(
    corpus: Corpus, filters: Filters, counted_events: int | None = None
) -> tuple[Corpus, dict[str, dict[str, int]]]:
    """Return what is left, and what each filter dropped.

    Tokens are counted over the first `counted_events` events: by default, all of them.
    """
    counts = count_tokens(corpus.tokens[:counted_events], len(corpus.vocabulary))
    common = counts >= filters.min_count
    kept = common.copy()
    kept[np.argsort(-counts, kind="stable")[filters.max_vocabulary or len(counts) :]] = False
    dropped = {
        name: {"tokens": int(lost.sum()), "events": int(counts[lost].sum())}
        for name, lost in (("min_count", ~common), ("max_vocabulary", common & ~kept))
    }
    if corpus.kind == "text":
        corpus = _mark_boundaries(_merge_unknown(corpus, kept))
    elif not kept.all():
        corpus = _keep_events(corpus, kept[corpus.tokens])
    short = corpus.lengths < filters.min_length
    dropped["min_length"] = {
        "sequences": int(short.sum()),
        "events": int(corpus.lengths[short].sum()),
    }
    require(
        not short.all(),
        f"No sequence has {filters.min_length} events left after the filters. Loosen them, or "
        "check the columns with `farzi inspect`.",
    )
    if short.any():
        corpus = _keep_events(corpus, np.repeat(~short, corpus.lengths))
        ids = [name for name, gone in zip(corpus.ids, short, strict=True) if not gone]
        corpus = replace(corpus, ids=ids, offsets=np.unique(corpus.offsets))
    return _drop_unused_tokens(corpus), dropped


def count_tokens(tokens: Integers, vocabulary: int) -> Integers:
    """Return how often each token occurs, in memory that does not grow with the events."""
    pieces = (
        tokens[first : first + _COUNT_EVENTS] for first in range(0, len(tokens), _COUNT_EVENTS)
    )
    return np.sum([np.bincount(piece, minlength=vocabulary) for piece in pieces], axis=0)  # type: ignore[no-any-return]


def _keep_events(corpus: Corpus, kept: Mask) -> Corpus:
    offsets = corpus.offsets - np.searchsorted(np.flatnonzero(~kept), corpus.offsets)
    times = None if corpus.times is None else corpus.times[kept]
    return replace(corpus, tokens=corpus.tokens[kept], offsets=offsets, times=times)


def _drop_unused_tokens(corpus: Corpus) -> Corpus:
    used = count_tokens(corpus.tokens, len(corpus.vocabulary)) > 0
    if used.all():
        return corpus
    renumber = (np.cumsum(used) - 1).astype(np.int32)
    return replace(
        corpus,
        vocabulary=[corpus.vocabulary[token] for token in np.flatnonzero(used)],
        tokens=renumber[corpus.tokens],
        special_tokens={
            name: int(renumber[t]) for name, t in corpus.special_tokens.items() if used[t]
        },
    )


def _with_special(corpus: Corpus, name: str) -> Corpus:
    specials = {**corpus.special_tokens, name: len(corpus.vocabulary)}
    return replace(corpus, vocabulary=[*corpus.vocabulary, None], special_tokens=specials)


def _merge_unknown(corpus: Corpus, kept: Mask) -> Corpus:
    """Use the text's own `<unk>` if it has one, as the Penn Treebank does."""
    if kept.all():
        return corpus
    if "<unk>" in corpus.vocabulary:
        unknown = corpus.vocabulary.index("<unk>")
    else:
        unknown, corpus = len(corpus.vocabulary), _with_special(corpus, "unknown")
    return replace(corpus, tokens=np.where(kept[corpus.tokens], corpus.tokens, unknown))


def _mark_boundaries(corpus: Corpus) -> Corpus:
    """One token starts and ends each sentence, so its first word and its end are both predicted."""
    places = np.repeat(corpus.offsets, 2)[1:-1]
    tokens = np.insert(corpus.tokens, places, len(corpus.vocabulary))
    offsets = corpus.offsets + 2 * np.arange(len(corpus.offsets))
    return replace(_with_special(corpus, "boundary"), tokens=tokens, offsets=offsets)
