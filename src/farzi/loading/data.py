"""Reading the source that the settings name."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from farzi.config.sections import Ingest
from farzi.data.dataset import Dataset
from farzi.models.architecture import is_pretrained
from farzi.runtime.progress import Notify


def load_data(
    data: Any, settings: Ingest, notify: Notify, local_copy: Path | None = None
) -> Dataset:
    """Read, filter and split a named source, one or more paths, or a table."""
    from farzi.data.ingestion import ingest, open_source  # Models need none of the readers.

    reading, filters, split = settings.reading, settings.filters, settings.split
    source = open_source(data, reading, notify, local_copy, settings.verify)
    goes_on = settings.continues is not None
    if settings.epsilon:
        from farzi.loading.private import for_mechanism

        return for_mechanism(source, settings, notify)
    if is_pretrained(reading.tokenizer):
        from farzi.language.passages import ingest_documents

        dataset = ingest_documents(source, filters, split, notify)
    else:  # The summary decides which rare ids come in.
        dataset = ingest(
            source, replace(filters, min_users=1) if goes_on else filters, split, notify
        )
    if not goes_on:
        return dataset
    from farzi.loading.updates import continuing  # Reading alone needs no PyTorch.

    dataset = replace(dataset, origin=dataset.origin | {"filters": asdict(filters)})
    return continuing(dataset, settings, notify)
