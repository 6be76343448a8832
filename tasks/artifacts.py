"""The files that stages hand to one another, beyond the dataset and the summaries themselves."""

from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq

from farzi.data.dataset import Dataset
from farzi.data.samplers import Windows
from farzi.data.store import load_dataset, write_table
from farzi.files import read_json, write_json


def save_cut(dataset: Dataset, folder: Path) -> None:
    """A cut changes only where each sequence's training events end."""
    write_table(folder / "train_end.parquet", {"train_end": dataset.train_end})
    write_json(folder / "split.json", dataset.split)


def load_cut_dataset(ingested: Path, cut: Path) -> Dataset:
    train_end = pq.ParquetFile(cut / "train_end.parquet").read()["train_end"].to_numpy().copy()
    return replace(load_dataset(ingested), train_end=train_end, split=read_json(cut / "split.json"))


def save_baselines(baselines: dict[tuple[str, str], Windows], path: Path) -> None:
    """One row for each method and size."""
    columns = {
        name: [key[place] for key in baselines] for place, name in enumerate(("method", "size"))
    }
    windows = {
        name: [getattr(each, name) for each in baselines.values()] for name in Windows._fields
    }
    write_table(path, {**columns, **windows})


def load_baselines(path: Path) -> dict[tuple[str, str], Windows]:
    rows = pq.ParquetFile(path).read().to_pandas().to_dict("records")
    return {
        (row["method"], row["size"]): Windows(*(row[name].copy() for name in Windows._fields))
        for row in rows
    }
