"""From a source to a dataset: read, filter, split."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from farzi.data.dataset import Dataset
from farzi.data.filters import Filters, apply_filters, with_shared_ids
from farzi.data.overview import counts_hash
from farzi.data.passages import in_passages, model_tokenizer, passage_split
from farzi.data.readers.reader import as_paths, read_corpus
from farzi.data.readers.settings import Reading
from farzi.data.sources import SOURCES, locate
from farzi.data.splits import Split, require_every_part, split_as_given, split_corpus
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
    training = validation = None
    if isinstance(data, str) and data in SOURCES:
        name, source = data, SOURCES[data]
        notify(source.terms)
        origin["terms"] = source.terms
        reading = reading.over(source.reading)
        data = locate(name, local_copy, verify=verify)
        if len(source.files) == 3 and split.method == "auto":
            training, validation = (read_corpus(path, reading)[0] for path in data[:2])
    else:
        paths = as_paths(data)
        name = paths[0].resolve().name if paths else "table"

    corpus, findings = read_corpus(data, reading)
    if is_pretrained(reading.tokenizer):
        require(
            corpus.kind == "text" and replace(filters, min_users=Filters.min_users) == Filters(),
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

    origin["last_time"] = None if corpus.times is None else int(corpus.times.max())
    origin["counts_hash"] = counts_hash(corpus)
    for note in findings.notes():
        notify(note)
    for setting, counts in dropped.items():
        if any(counts.values()):
            notify(
                f"{setting} dropped {' and '.join(f'{n:,} {what}' for what, n in counts.items())}."
            )
    if not is_pretrained(reading.tokenizer):
        dataset, dropped["min_users"] = with_shared_ids(dataset, filters.min_users)
        _check_shared(dataset, dropped["min_users"], filters.min_users, notify)
    notify(
        f"{name}: {len(corpus.ids):,} sequences, {len(dataset.corpus.tokens):,} events, "
        f"{dataset.vocabulary_size:,} tokens; {dataset.split['method']} split."
    )
    return replace(dataset, origin={**origin, **asdict(findings), "dropped": dropped})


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
