"""From a source to a dataset: read, filter, split."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from farzi.data.dataset import Corpus, Dataset
from farzi.data.filters import Filters, apply_filters, with_shared_ids
from farzi.data.overview import counts_hash
from farzi.data.readers.findings import Findings
from farzi.data.readers.reader import as_paths, read_corpus
from farzi.data.reading import Reading
from farzi.data.sketches import events_hash
from farzi.data.sources import SOURCES, locate
from farzi.data.splits import Split, require_every_part, split_as_given, split_corpus
from farzi.data.vocabulary import Vocabulary
from farzi.errors import require
from farzi.runtime.progress import Notify


class Input(NamedTuple):
    """The data to read, and how."""

    name: str
    data: Any
    reading: Reading
    origin: dict[str, Any]
    parts: list[Path]
    """These are the training and the validation file, where a publisher has split the data."""


def open_source(
    data: Any, reading: Reading, notify: Notify, local_copy: Path | None = None, verify: bool = True
) -> Input:
    """Find a named source's files. Paths and tables stand for themselves."""
    origin: dict[str, Any] = {"reading": asdict(reading)}
    if not (isinstance(data, str) and data in SOURCES):
        paths = as_paths(data)
        return Input(paths[0].resolve().name if paths else "table", data, reading, origin, [])
    source = SOURCES[data]
    notify(source.terms)
    files = locate(data, local_copy, verify=verify)
    parts = files[:2] if len(source.files) == 3 else []
    return Input(data, files, reading.over(source.reading), origin | {"terms": source.terms}, parts)


def ingest(
    source: Input,
    filters: Filters,
    split: Split,
    notify: Notify,
    catalogue: Vocabulary | None = None,
) -> Dataset:
    """Read, filter and split events or sentences. With `catalogue`, the ids are just those."""
    given = [read_corpus(x, source.reading)[0] for x in source.parts if split.method == "auto"]
    corpus, findings = read_corpus(source.data, source.reading)
    if catalogue:
        listed = (catalogue.tokens_for(corpus.vocabulary) >= 0)[corpus.tokens]
        require(
            listed.any(),
            f"The catalogue has no id of {source.name}, such as {corpus.vocabulary[0]!r}.",
        )
        findings.guess(f"The catalogue leaves out {(~listed).sum():,} of {len(listed):,} events.")
        corpus = corpus.keeping(listed)
    corpus, dropped = apply_filters(corpus, filters, len(given[0].tokens) if given else None)
    require(
        len(corpus.vocabulary) >= 2,
        f"{source.name} has only one distinct token, so there is nothing to predict. Check the "
        "item column with `farzi inspect`, and the filters.",
    )
    if given:
        edges = np.cumsum([len(each.ids) for each in given])
        parts = np.searchsorted(edges, np.array(corpus.ids, dtype=np.int64), side="right")
        dataset = split_as_given(source.name, corpus, parts)
    else:
        dataset = split_corpus(source.name, corpus, split)
    for setting, counts in dropped.items():
        if any(counts.values()):
            lost = " and ".join(f"{count:,} {what}" for what, count in counts.items())
            findings.guess(f"{setting} dropped {lost}.")
    dataset = announced(dataset, source, filters, findings, notify)
    dataset, rare = with_shared_ids(dataset, filters.min_users)
    _check_shared(dataset, rare, filters.min_users, notify)
    return dataset.in_vocabulary(catalogue) if catalogue else dataset


def announced(
    dataset: Dataset, source: Input, filters: Filters, findings: Findings, notify: Notify
) -> Dataset:
    """Say what was read, and return the dataset with a record of how."""
    corpus = dataset.corpus
    for note in findings.notes():
        notify(note)
    notify(
        f"Read {source.name}: {len(corpus.ids):,} sequences, {len(corpus.tokens):,} events and "
        f"{len(corpus.vocabulary):,} ids, with a {dataset.split['method']} split."
    )
    last = None if corpus.times is None else int(corpus.times.max())
    found: dict[str, Any] = {
        "filters": asdict(filters),
        "last_time": last,
        "counts_hash": counts_hash(corpus),
    }
    found |= {"until": rough_end(corpus), "events_hash": events_hash(corpus)}
    return replace(dataset, origin={**source.origin, **found, **asdict(findings)})


def rough_end(corpus: Corpus) -> int | None:
    """Return about when the events end, whatever a few wrong clocks say."""
    if corpus.times is None or corpus.kind == "text":
        return None
    some = corpus.times[:: len(corpus.times) // 1_000_000 + 1]
    first, last = map(int, np.quantile(some, [0.01, 0.999], method="lower"))
    step = 1 << max((last - first).bit_length() - 7, 0)
    return last // step * step


def _check_shared(
    dataset: Dataset, dropped: dict[str, int], min_users: int, notify: Notify
) -> None:
    if not dropped["ids"]:
        return
    text = dataset.corpus.kind == "text"
    cause = (
        f"{dropped['ids']:,} ids stay out, with {dropped['events']:,} events, since fewer than "
        f"{min_users} {'sentences' if text else 'users'} have them in training (min_users)."
    )
    advice = f"{cause} Give more data, or set min_users (--min-users) to 1."
    require(dataset.vocabulary_size >= 2, f"{dataset.name} has nothing to predict: {advice}")
    require_every_part(dataset, advice)
    fate = "They become the unknown token." if text else "Held out, such an event counts as a miss."
    notify(f"{cause} {fate}")
