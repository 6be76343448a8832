"""From a source to a dataset: read, filter, split."""

from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from farzi.data.dataset import Dataset
from farzi.data.filters import Filters, apply_filters
from farzi.data.passages import in_passages, model_tokenizer, passage_split
from farzi.data.readers.reader import as_paths, read_corpus
from farzi.data.readers.settings import Reading
from farzi.data.sources import SOURCES, locate
from farzi.data.splits import Split, split_as_given, split_corpus
from farzi.errors import require
from farzi.runtime.hub import is_pretrained
from farzi.runtime.progress import Notify


def ingest(
    data: Any,
    reading: Reading,
    filters: Filters,
    split: Split,
    *,
    notify: Notify,
    local_copy: Path | None = None,
    verify: bool = True,
) -> Dataset:
    """Read, filter and split a named source, one or more paths, or a table."""
    origin: dict[str, Any] = {"reading": asdict(reading), "filters": asdict(filters)}
    if reading.list_separator is None:  # The first release refuses a key that it does not know.
        del origin["reading"]["list_separator"]
    training = validation = None
    if isinstance(data, str) and data in SOURCES:
        name, source = data, SOURCES[data]
        notify(source.terms)
        origin["terms"] = source.terms
        reading = _overlaid(source.reading, reading)
        data = locate(name, local_copy, verify=verify)
        if len(source.files) == 3 and split.method == "auto":
            training, validation = (read_corpus(path, reading)[0] for path in data[:2])
    else:
        paths = as_paths(data)
        name = paths[0].resolve().name if paths else "table"

    corpus, findings = read_corpus(data, reading)
    if is_pretrained(reading.tokenizer):
        require(
            corpus.kind == "text" and filters == Filters(),
            f"{reading.tokenizer} reads text, and keeps all its tokens. Set format (--format) to "
            "text, and leave the filters out.",
        )
        tokenizer = model_tokenizer(reading.tokenizer)
        corpus, origin["tokenizer"] = in_passages(corpus, tokenizer), tokenizer.identity
        split, dropped = passage_split(corpus, split), dict[str, dict[str, int]]()
    else:
        counted = len(training.tokens) if training else None
        corpus, dropped = apply_filters(corpus, filters, counted)
    require(
        len(corpus.vocabulary) >= 2,
        f"{name} has only one distinct token, so there is nothing to predict. Check the item "
        "column with `farzi inspect`, and the filters.",
    )
    if training and validation:
        edges = np.cumsum([len(training.ids), len(validation.ids)])
        parts = np.searchsorted(edges, np.array(corpus.ids, dtype=np.int64), side="right")
        dataset = split_as_given(name, corpus, parts)
    else:
        dataset = split_corpus(name, corpus, split)

    for note in findings.notes():
        notify(note)
    for setting, counts in dropped.items():
        if any(counts.values()):
            notify(
                f"{setting} dropped {' and '.join(f'{n:,} {what}' for what, n in counts.items())}."
            )
    notify(
        f"{name}: {len(corpus.ids):,} sequences, {len(corpus.tokens):,} events, "
        f"{len(corpus.vocabulary):,} tokens; {dataset.split['method']} split."
    )
    origin["last_time"] = None if corpus.times is None else int(corpus.times.max())
    return replace(dataset, origin={**origin, **asdict(findings), "dropped": dropped})


def _overlaid(defaults: Reading, chosen: Reading) -> Reading:
    values = {field.name: (getattr(chosen, field.name), field.default) for field in fields(Reading)}
    return replace(
        defaults, **{name: value for name, (value, usual) in values.items() if value != usual}
    )
