"""Preparing a log other than a summary's source, so that students can be scored on it."""

from dataclasses import dataclass, replace

import numpy as np

from farzi.data.dataset import Dataset, Integers, spans
from farzi.data.overview import counts_hash
from farzi.data.sketches import overlap_share
from farzi.data.source_records import SourceRecord, find_record
from farzi.errors import require
from farzi.runtime.settings import checked
from farzi.summary.summary import Summary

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


def later_log(summary: Summary, dataset: Dataset) -> LaterLog:
    """Keep the events that the summary has ids for, and the test events that it never saw."""
    corpus = dataset.corpus
    known = (summary.vocabulary.tokens_for(corpus.vocabulary) >= 0)[corpus.tokens]
    require(
        corpus.vocabulary.special.keys() - {"unknown"} <= summary.special_tokens.keys(),
        f"{dataset.name} was read as {corpus.kind}, unlike the summary's source. Check the format.",
    )
    require(
        known.mean() >= _FEWEST_KNOWN,
        f"The vocabularies differ: the summary has ids for only {known.mean():.1%} of the events "
        f"of {dataset.name}, and lacks {corpus.vocabulary[corpus.tokens[known.argmin()]]!r}, for "
        "one. Give its source or a later log of the same items, and check the item column.",
    )
    start, end = dataset.targets["test"]
    first, cautions = _first_unseen(summary, dataset)
    unseen = replace(dataset, targets={**dataset.targets, "test": (first, end)})
    result = replace(unseen.in_vocabulary(summary.vocabulary), missed={})
    left = {str(part): int((each[1] - each[0]).sum()) for part, each in result.targets.items()}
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


def _first_unseen(summary: Summary, dataset: Dataset) -> tuple[Integers, list[str]]:
    """Return where each sequence's unseen test events begin, and any doubts about that."""
    corpus, (start, end) = dataset.corpus, dataset.targets["test"]
    record = find_record(summary.manifest.data_hash)
    if "sketch" in summary.source:  # The second release kept the record in the file.
        record = checked("provenance.source", summary.source, SourceRecord, stored=True)
    if record is None:
        return start, ["overlap with its source was not checked, as only its maker can do that"]
    own = dataset.in_vocabulary(summary.vocabulary)
    share, same = overlap_share(record.sketch, own), record.counts_hash == counts_hash(corpus)
    if share < _MUCH_OVERLAP and not same:
        return start, [f"about {share:.0%} of this log is like its training events"] * (share > 0)
    first, last = end, record.last_time
    if last is not None and corpus.times is not None and own.corpus.times is not None and not same:
        # The logs may count time differently, so the later events must be new by the sketch too.
        later = replace(own, corpus=own.corpus.keeping(own.corpus.times > last))
        if overlap_share(record.sketch, later) < _MUCH_OVERLAP:
            first = np.clip(corpus.keeping(corpus.times <= last).lengths, start, end)
    require(
        (end - first).sum() >= min(_FEWEST_NEW_TARGETS, (end - start).sum()),
        f"{dataset.name} holds events of the summary's source, but with others, in another order "
        "or in another split, so its test events may have been trained on. Give the very files "
        "that the summary was distilled from, or later events alone.",
    )
    return first, []
