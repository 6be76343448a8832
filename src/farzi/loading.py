"""From the names in the settings to data and models. `hf:NAME` is told from the rest here."""

from pathlib import Path
from typing import Any

from farzi.config.sections import Ingest, ModelEntry
from farzi.data.dataset import Dataset
from farzi.jobs.environment import Environment
from farzi.models.architecture import is_pretrained
from farzi.models.factory import ModelFactory
from farzi.models.numbering import read_numbering
from farzi.runtime.progress import Notify


def load_data(
    data: Any, settings: Ingest, notify: Notify, local_copy: Path | None = None
) -> Dataset:
    """Read, filter and split a named source, one or more paths, or a table."""
    from farzi.data.ingestion import ingest, open_source  # Models need none of the readers.

    reading, filters, split = settings.reading, settings.filters, settings.split
    source = open_source(data, reading, notify, local_copy, settings.verify)
    if is_pretrained(reading.tokenizer):
        from farzi.language.passages import ingest_documents

        return ingest_documents(source, filters, split, notify)
    return ingest(source, filters, split, notify)


def load_model(env: Environment, entry: ModelEntry, context: int) -> ModelFactory:
    """Find a model and try it on a tiny batch, for rows of up to `context` events."""
    vocabulary, numbering = env.dataset.corpus.vocabulary, entry.numbering
    if is_pretrained(entry.name):
        from farzi.language.model import LanguageModel

        return LanguageModel.load(entry.architecture, vocabulary, context, env.device)
    if isinstance(numbering, str | Path):
        numbering = read_numbering(Path(numbering).expanduser())
    return ModelFactory.of(
        entry.architecture, vocabulary, context, numbering, env.device, entry.module
    )
