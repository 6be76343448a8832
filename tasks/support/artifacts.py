"""The files that stages hand to one another, beyond the dataset and the summaries themselves."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from farzi.data.dataset import Dataset
from farzi.data.samplers import Windows
from farzi.data.store import load_dataset, write_table
from farzi.runtime.files import read_json, write_json


def save_cut(dataset: Dataset, folder: Path) -> None:
    """Write where each sequence's training events end, which is all that a cut changes."""
    write_table(folder / "train_end.parquet", {"train_end": dataset.train_end})
    write_json(folder / "split.json", dataset.split)


def load_cut_dataset(ingested: Path, cut: Path) -> Dataset:
    """Read the ingested data, with the cut applied."""
    train_end = pq.ParquetFile(cut / "train_end.parquet").read()["train_end"].to_numpy().copy()
    return replace(load_dataset(ingested), train_end=train_end, split=read_json(cut / "split.json"))


def save_samples(samples: dict[tuple[str, str], list[Windows]], path: Path) -> None:
    """Write a row for each sample of each method and size."""
    rows = [(*key, *windows) for key, drawn in samples.items() for windows in drawn]
    names = ["method", "size", *Windows._fields]
    write_table(path, {name: [row[place] for row in rows] for place, name in enumerate(names)})


def load_samples(path: Path) -> dict[tuple[str, str], list[Windows]]:
    """Read the samples of each method and size."""
    samples = defaultdict(list)
    for row in pq.ParquetFile(path).read().to_pylist():
        windows = Windows(*(np.array(row[name]) for name in Windows._fields))
        samples[row["method"], row["size"]].append(windows)
    return samples
