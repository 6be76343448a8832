"""Stage 1: read, filter and split the source."""

from farzi.data.sources import SOURCES
from farzi.data.store import save_dataset
from farzi.loading.data import load_data
from farzi.runtime.console import say
from farzi.workspace.layout import input_paths
from farzi.workspace.stage import Stage


def run(stage: Stage) -> None:
    """Write the dataset's folder."""
    settings = stage.config.ingest
    paths = input_paths(stage.workspace, settings.source, settings.path)
    named = isinstance(settings.source, str) and settings.source in SOURCES
    copy = paths[0] if named and paths else None
    dataset = load_data(settings.source if named else paths, settings, say, copy)
    if settings.epsilon:
        from farzi.privacy.gate import stand_in

        save_dataset(
            simulated := stand_in(dataset, settings, say), stage.data("ingested/simulated")
        )
        dataset = dataset.in_vocabulary(simulated.corpus.vocabulary)
    save_dataset(dataset, stage.data("ingested"))
    counts = {
        "sequences": len(dataset.corpus.ids),
        "events": len(dataset.corpus.tokens),
        "training_events": dataset.train_events,
        "vocabulary": dataset.vocabulary_size,
    }
    stage.tracker.log(metrics=counts, tags={"dataset": dataset.name, "data_hash": dataset.digest})
