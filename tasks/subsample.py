"""Stage 2: cut the training data, if that is asked for."""

from farzi.data.samplers import cut_training_data
from farzi.data.store import load_dataset, save_cut, write_table
from farzi.workspace.stage import Stage


def run(stage: Stage) -> None:
    """Write the cut."""
    settings, dataset = stage.config.subsample, load_dataset(stage.data("ingested"))
    dataset = cut_training_data(dataset, settings.share, settings.seed)
    save_cut(dataset, stage.data("cut"))
    if b"baselines.parquet" in (stage.workspace.root / "dvc.yaml").read_bytes():
        write_table(stage.data("baselines.parquet"), {})  # A released workspace lists it.
    tags = {"data_hash": dataset.digest}
    stage.tracker.log(metrics={"training_events": dataset.train_events}, tags=tags)
