"""Stage 1: read, filter and split the source."""

from farzi.data.ingestion import ingest
from farzi.data.sources import SOURCES
from farzi.data.store import save_dataset
from farzi.runtime.console import say
from farzi.tasks.support.context import Context
from farzi.tasks.support.workspace import input_paths


def run(context: Context) -> None:
    """Write the dataset's folder."""
    settings = context.parameters.ingest
    paths = input_paths(context.workspace, settings.source, settings.path)
    named = isinstance(settings.source, str) and settings.source in SOURCES
    dataset = ingest(
        settings.source if named else paths,
        settings.reading,
        settings.filters,
        settings.split,
        notify=say,
        local_copy=paths[0] if named and paths else None,
        verify=settings.verify,
    )
    save_dataset(dataset, context.data("ingested"))
    counts = {
        "sequences": len(dataset.corpus.ids),
        "events": len(dataset.corpus.tokens),
        "training_events": dataset.train_events,
        "vocabulary": dataset.vocabulary_size,
    }
    context.tracker.log(metrics=counts, tags={"dataset": dataset.name, "data_hash": dataset.digest})
