"""A dataset on disk: Parquet tables, and the tokens again as an array that is memory-mapped."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from farzi.data.dataset import Corpus, Dataset, Part
from farzi.data.vocabulary import Vocabulary
from farzi.errors import require
from farzi.runtime.files import atomic, read_json, write_json

FORMAT_VERSION = 1

_PARTS: tuple[Part, ...] = ("validation", "test")


def write_table(path: Path, columns: dict[str, Any]) -> None:
    """Write columns as a Parquet file that carries the format's version."""
    table = pa.table(columns, metadata={"format_version": str(FORMAT_VERSION)})
    with atomic(path) as temporary:
        pq.write_table(table, temporary, row_group_size=20_000)


def save_dataset(dataset: Dataset, folder: Path) -> None:
    """Write a dataset's folder. `dataset.json` comes last, so a folder that has it is whole."""
    corpus = dataset.corpus
    tokens = np.ascontiguousarray(corpus.tokens, dtype=np.int32)
    columns = {
        "id": corpus.ids,
        "tokens": pa.LargeListArray.from_arrays(corpus.offsets, tokens),
        "length": corpus.lengths,
        "train_end": dataset.train_end,
    }
    for part in _PARTS:
        columns[f"{part}_start"], columns[f"{part}_end"] = dataset.targets[part]
    columns |= {f"{part}_missed": counts for part, counts in dataset.missed.items()}
    write_table(folder / "sequences.parquet", columns)
    write_table(folder / "vocabulary.parquet", {"id": corpus.vocabulary})
    with atomic(folder / "tokens.npy") as temporary:
        np.save(temporary, tokens)
    description = {
        "format_version": FORMAT_VERSION,
        "name": dataset.name,
        "hash": dataset.digest,
        "kind": corpus.kind,
        "special_tokens": corpus.vocabulary.special,
        "split": dataset.split,
        "origin": dataset.origin,
    }
    write_json(folder / "dataset.json", description)


def save_cut(dataset: Dataset, folder: Path) -> None:
    """Write where each sequence's training events end, which is all that a cut changes."""
    write_table(folder / "train_end.parquet", {"train_end": dataset.train_end})
    write_json(folder / "split.json", dataset.split)


def load_dataset(folder: Path, cut: Path | None = None) -> Dataset:
    """Read a dataset's folder, with its tokens memory-mapped, and with a cut applied."""
    about = read_json(folder / "dataset.json")
    require(
        about["format_version"] <= FORMAT_VERSION,
        f"{folder} has format version {about['format_version']}. Upgrade Farzi.",
    )
    file = pq.ParquetFile(folder / "sequences.parquet")
    table = file.read([name for name in file.schema_arrow.names if name != "tokens"])
    numbers = {name: table[name].to_numpy().copy() for name in table.column_names if name != "id"}
    if cut:
        numbers["train_end"] = pq.ParquetFile(cut / "train_end.parquet").read()[0].to_numpy().copy()
        about["split"] = read_json(cut / "split.json")
    corpus = Corpus(
        table["id"].to_pylist(),
        Vocabulary(
            pq.ParquetFile(folder / "vocabulary.parquet").read()["id"].to_pylist(),
            about["special_tokens"],
        ),
        np.load(folder / "tokens.npy", mmap_mode="r"),
        np.concatenate([[0], np.cumsum(numbers["length"])]),
        kind=about["kind"],
    )
    targets = {part: (numbers[f"{part}_start"], numbers[f"{part}_end"]) for part in _PARTS}
    missed = {part: numbers[key] for part in _PARTS if (key := f"{part}_missed") in numbers}
    return Dataset(
        about["name"],
        corpus,
        about["split"],
        numbers["train_end"],
        targets,
        about["origin"],
        missed,
    )
