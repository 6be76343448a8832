"""Preparing data as a summary's source was prepared, and telling whether it is that source."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from farzi.config.sections import Ingest
from farzi.data.dataset import Dataset
from farzi.data.filters import Filters
from farzi.data.readers.reader import as_paths
from farzi.data.reading import Reading
from farzi.data.samplers import cut_training_data
from farzi.data.source_records import find_record
from farzi.data.splits import Split
from farzi.data.store import load_dataset
from farzi.errors import FarziError, require
from farzi.evaluation.later_logs import LaterLog, later_log
from farzi.loading.data import load_data
from farzi.models.architecture import is_pretrained
from farzi.runtime.progress import Notify
from farzi.runtime.settings import checked
from farzi.summary.summary import Summary


def source_of(summary: Summary, data: Any, reading: Reading | None, notify: Notify) -> Dataset:
    """Read, filter and split `data` as the summary's source was, and refuse any other data."""
    dataset = prepared(summary, data, reading, notify)
    source = _as_source(summary, dataset)
    if source is None:
        raise FarziError(
            f"{dataset.name} is not the summary's source: its ids, its events or its split differ. "
            "Give the very files that the summary was distilled from."
        )
    return source


def data_to_score(
    summary: Summary, data: Any, reading: Reading | None, notify: Notify
) -> tuple[Dataset, LaterLog | None]:
    """Return the summary's source; or, for other data, what of it can be scored and how much."""
    manifest, messages = summary.manifest, list[str]()
    if reading and is_pretrained(reading.tokenizer):  # The student lends it, if it is the same.
        from farzi.language.tuning import check_tokenizer

        check_tokenizer(reading.tokenizer, manifest.tokenizer, "the summary's")
    dataset = prepared(summary, data, reading, messages.append)
    source, later = _as_source(summary, dataset), None
    if source is None:
        # The summary's own vocabulary now decides which tokens are kept, and the rest are counted.
        plain = replace(manifest.filters, min_count=1, max_vocabulary=None)
        if plain != manifest.filters:
            messages.clear()
            dataset = prepared(summary, data, reading, messages.append, plain)
        later = later_log(summary, dataset)
        source = later.dataset
    elif misses := int(np.sum(source.missed.get("test", 0))):
        messages.append(f"{misses:,} test events count as misses: the summary lacks their ids.")
    for message in messages:
        notify(message)
    return source, later


def prepared(
    summary: Summary,
    data: Any,
    reading: Reading | None,
    notify: Notify,
    filters: Filters | None = None,
) -> Dataset:
    """Read as the source was read, but keep rare ids: the summary tells which stayed out."""
    paths, manifest = as_paths(data), summary.manifest
    if paths and len(paths) == 1 and os.path.isfile(paths[0] / "dataset.json"):  # noqa: PTH113
        stored = load_dataset(paths[0])
        require(
            stored.split.items() <= (manifest.split or stored.split).items(),
            f"{paths[0]} is split in another way than the summary's source. Give the log itself, "
            f"{stored.name}, or the data/ingested of the run that made the summary.",
        )
        return stored
    given = manifest.split.get("method") == "given"
    split = Split() if given else checked("provenance.split", manifest.split, Split, stored=True)
    reading = (reading or Reading()).over(manifest.reading)
    filters, privacy = replace(filters or manifest.filters, min_users=1), manifest.privacy
    settings = Ingest(reading=reading, filters=filters, split=split)
    for last in privacy.releases[-1:]:
        catalogue = summary.vocabulary.names() if privacy.catalogue else None
        settings = replace(settings, epsilon=last.epsilon, catalogue=catalogue)
    return load_data(data, settings, notify)


def _as_source(summary: Summary, dataset: Dataset) -> Dataset | None:
    """Return the dataset in the summary's own numbering, if it is the summary's source."""
    manifest = summary.manifest
    if manifest.privacy.releases:  # Only its maker's record can tell.
        record = find_record(manifest.data_hash)
        same = not record or record.counts_hash == dataset.origin.get("counts_hash")
        return dataset.in_vocabulary(summary.vocabulary) if same else None
    if (dataset.corpus.vocabulary.tokens_for(summary.vocabulary) < 0).sum() > 1:  # `unknown`
        return None
    share, seed = [
        *checked("provenance.split", manifest.split.get("cut", []), list[float], stored=True),
        1,
        0,
    ][:2]
    own = dataset.in_vocabulary(summary.vocabulary)
    own = cut_training_data(own, share, abs(int(seed)))
    return own if own.digest == (manifest.data_hash or own.digest) else None
