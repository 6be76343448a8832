"""Dropping short sequences and rare tokens, and marking the ends of sentences."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from farzi.data.dataset import Corpus, Dataset, count_tokens
from farzi.data.vocabulary import Vocabulary
from farzi.errors import require
from farzi.runtime.settings import Count, Rule, Settings

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Filters(Settings):
    """What to drop. Each applies once, in this order. In text, a dropped word becomes `unknown`.

    Args:
        min_count: drop ids that occur less often.
        max_vocabulary: keep only this many ids, the commonest.
        min_length: drop shorter sequences. A sentence's length counts its two boundaries.
        min_users: keep out ids that fewer users have in training, as such an id gives a user away.
    """

    min_count: Count = 1
    max_vocabulary: Annotated[int, Rule(lambda value: value >= 2, "2 or more")] | None = None
    min_length: Count = 2
    min_users: Count = 2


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
        corpus = corpus.keeping(kept[corpus.tokens])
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
        corpus = corpus.keeping(np.repeat(~short, corpus.lengths))
        ids = [name for name, gone in zip(corpus.ids, short, strict=True) if not gone]
        corpus = replace(corpus, ids=ids, offsets=np.unique(corpus.offsets))
    return _drop_unused_tokens(corpus), dropped


def with_shared_ids(dataset: Dataset, min_users: int) -> tuple[Dataset, dict[str, int]]:
    """Keep the ids that enough sequences have in training, sorted, and say what was dropped."""
    corpus, vocabulary = dataset.corpus, dataset.corpus.vocabulary
    kept = dataset.train_users() >= min_users if min_users > 1 else np.ones(len(vocabulary), bool)
    kept[[*vocabulary.special.values()]] = True
    if corpus.kind == "text" and vocabulary.unknown is not None:
        kept[vocabulary.unknown] = True
    elif corpus.kind == "text" and not kept.all():
        vocabulary = vocabulary.with_special("unknown")
    events = count_tokens(corpus.tokens, len(kept))[~kept].sum()
    dropped = {"ids": int((~kept).sum()), "events": int(events)}
    return dataset.in_vocabulary(vocabulary.sorted(kept)), dropped


def _drop_unused_tokens(corpus: Corpus) -> Corpus:
    used = count_tokens(corpus.tokens, len(corpus.vocabulary)) > 0
    if used.all():
        return corpus
    renumber = (np.cumsum(used) - 1).astype(np.int32)
    special = {name: int(renumber[t]) for name, t in corpus.vocabulary.special.items() if used[t]}
    vocabulary = Vocabulary(compress(corpus.vocabulary, used), special)
    return replace(corpus, vocabulary=vocabulary, tokens=renumber[corpus.tokens])


def _merge_unknown(corpus: Corpus, kept: Mask) -> Corpus:
    if kept.all():
        return corpus
    vocabulary = corpus.vocabulary
    vocabulary = vocabulary.with_special("unknown") if vocabulary.unknown is None else vocabulary
    tokens = np.where(kept[corpus.tokens], corpus.tokens, vocabulary.unknown or 0)
    return replace(corpus, vocabulary=vocabulary, tokens=tokens)


def _mark_boundaries(corpus: Corpus) -> Corpus:
    """One token starts and ends each sentence, so its first word and its end are both predicted."""
    places = np.repeat(corpus.offsets, 2)[1:-1]
    tokens = np.insert(corpus.tokens, places, len(corpus.vocabulary))
    offsets = corpus.offsets + 2 * np.arange(len(corpus.offsets))
    vocabulary = corpus.vocabulary.with_special("boundary")
    return replace(corpus, vocabulary=vocabulary, tokens=tokens, offsets=offsets)
