"""Preparing a log other than a summary's source, so that students can be scored on it."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from farzi.data.dataset import Dataset, Integers, spans
from farzi.data.sketches import overlap
from farzi.errors import FarziError, require
from farzi.models.numbering import token_names
from farzi.summaries.summary import Summary

_CLEAR_EVIDENCE = 4.0  # Chance alone gets this far once in 30,000 logs.
_MUCH_OVERLAP = 0.2  # People who repeat themselves share some pairs of events with their past.
_FEWEST_KNOWN = 0.05
_FEWEST_NEW_TARGETS = 100


@dataclass(frozen=True)
class LaterLog:
    """A log in a summary's vocabulary, with counts of what that left out."""

    dataset: Dataset
    counts: dict[str, int]
    """`targets` is the test events, of which `scored` are left, and `inputs` the events before
    them. `unknown_targets` and `unknown_inputs` have ids that the summary lacks, and
    `earlier_targets` may have been trained on."""
    cautions: list[str]

    @property
    def clause(self) -> str:
        """Return what a verdict says about this log."""
        counts = self.counts
        earlier = f", {counts['earlier_targets']:,} are not later than its source,"
        return (
            f"this is on {self.dataset.name}, which is not its source: of {counts['targets']:,} "
            f"test events, {counts['unknown_targets']:,} have ids that it never had"
            f"{earlier if counts['earlier_targets'] else ''} and {counts['scored']:,} were scored, "
            f"and it never had {counts['unknown_inputs']:,} of their {counts['inputs']:,} inputs"
        )


def later_log(summary: Summary, dataset: Dataset, same_counts: bool) -> LaterLog:
    """Keep the events that the summary has ids for, and the test events that it cannot have seen.

    `same_counts` says that each id occurs as often as in the summary's source.
    """
    corpus = dataset.corpus
    tokens, known = _renumbered(summary, dataset)
    require(
        known.mean() >= _FEWEST_KNOWN,
        f"The vocabularies differ: the summary has ids for only {known.mean():.1%} of the events "
        f"of {dataset.name}, and lacks {corpus.vocabulary[corpus.tokens[known.argmin()]]!r}, for "
        "one. Give its source or a later log of the same items, and check the item column.",
    )
    cautions: list[str] = []
    start, end = dataset.targets["test"]
    first = start
    if _holds_source(summary, dataset, bool(known.all()), cautions) or same_counts:
        first = _after_source(summary, dataset)

    kept = np.concatenate([[0], np.cumsum(tokens >= 0)])
    offsets = kept[corpus.offsets]

    def moved(positions: Integers) -> Integers:
        places: Integers = kept[corpus.offsets[:-1] + positions] - offsets[:-1]
        return places

    def targets(start: Integers, end: Integers) -> tuple[Integers, Integers]:
        return np.minimum(np.maximum(moved(start), 1), moved(end)), moved(end)

    own = replace(
        corpus,
        vocabulary=summary.vocabulary,
        special_tokens=summary.special_tokens,
        tokens=tokens[tokens >= 0],
        offsets=offsets,
        times=None,
    )
    parts = {**dataset.targets, "test": (first, end)}
    bounds = {part: targets(*each) for part, each in parts.items()}
    result = replace(dataset, corpus=own, train_end=moved(dataset.train_end), targets=bounds)
    left = {str(part): int((each[1] - each[0]).sum()) for part, each in bounds.items()}
    for part, count in {**left, "training": (result.train_end >= 2).sum()}.items():
        require(count, f"{dataset.name} has no {part} event whose ids the summary has.")
    _, wanted = spans(corpus.offsets[:-1] + start, end - start)
    _, inputs = spans(corpus.offsets[:-1], np.where(end > start, end - 1, 0))
    counts = {
        "targets": len(wanted),
        "scored": left["test"],
        "unknown_targets": int((~known[wanted]).sum()),
        "earlier_targets": int((first - start).sum()),
        "inputs": len(inputs),
        "unknown_inputs": int((~known[inputs]).sum()),
    }
    return LaterLog(result, counts, cautions)


def _renumbered(summary: Summary, dataset: Dataset) -> tuple[Integers, NDArray[np.bool_]]:
    """Return each event's token in the summary, or -1, and whether the summary has its very id."""
    corpus = dataset.corpus
    ours = {name: token for token, name in enumerate(summary.token_names())}
    theirs = token_names(corpus.vocabulary, corpus.special_tokens)
    tokens = np.array([ours.get(name, -1) for name in theirs], np.int32)[corpus.tokens]
    unknown = ours.get("<unknown>", ours.get("<unk>", -1)) if corpus.kind == "text" else -1
    return np.where(tokens >= 0, tokens, unknown), tokens >= 0


def _holds_source(summary: Summary, dataset: Dataset, all_known: bool, cautions: list[str]) -> bool:
    """Tell whether much of the log may be the summary's training events, and note lesser doubts."""
    sketch = summary.source.get("sketch")
    if not sketch:
        cautions.append("it has no sketch of its source, so it may have seen these test events")
        return all_known  # A part of the source would have no new id.
    try:
        found = overlap(sketch, dataset)
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise FarziError("The summary's provenance cannot be read: its sketch.") from error
    share = max((each.share for each in found if each.evidence > _CLEAR_EVIDENCE), default=0)
    if 0 < share < _MUCH_OVERLAP:
        cautions.append(f"about {share:.0%} of this log is like its training events")
    return share >= _MUCH_OVERLAP


def _after_source(summary: Summary, dataset: Dataset) -> Integers:
    """Return where each sequence's test events begin to be later than all of the source."""
    corpus, last = dataset.corpus, summary.source.get("last_time")
    start, end = dataset.targets["test"]
    first = end
    if corpus.times is not None and isinstance(last, int):
        earlier = np.add.reduceat(corpus.times <= last, corpus.offsets[:-1], dtype=np.int64)
        first = np.clip(earlier, start, end)
    require(
        (end - first).sum() >= min(_FEWEST_NEW_TARGETS, (end - start).sum()),
        f"{dataset.name} holds events of the summary's source, but with others, in another order "
        "or in another split, so its test events may have been trained on. Give the data that the "
        f"summary was distilled from ({summary.provenance.get('dataset')}), or later events alone.",
    )
    return first
