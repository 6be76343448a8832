"""Chains of updates: MovieLens-1M in six parts by users, and Yoochoose day by day.

FARZI_TEST_DATA=FOLDER python -m benchmarks.chains [parts] [days]
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

import farzi
from benchmarks.logs import LOGS, WORK, YOOCHOOSE
from benchmarks.machine import RESULTS
from benchmarks.students import SEEDS, scores_on_test
from farzi.data.dataset import Dataset, spans
from farzi.data.overview import size_of
from farzi.runtime.files import read_json, write_json

_PARTS, _DAYS = 6, 12


def chain(folder: Path, tables: Sequence[pd.DataFrame], **options: Any) -> tuple[Path, float]:
    """Distil the first table and take in each other. Return the last file, and its making's time.

    What the folder has already is not made again.
    """
    path, record = (folder / f"{len(tables) - 1:02}.{end}" for end in ("safetensors", "json"))
    if not record.exists():
        old = chain(folder, tables[:-1], **options)[0] if len(tables) > 1 else None
        new, started, options["cache"] = tables[-1], perf_counter(), False
        made = farzi.update(old, new, **options) if old else farzi.distill(new, **options)
        farzi.save_summary(made, path)
        write_json(record, perf_counter() - started)
    return path, read_json(record)


def training_table(dataset: Dataset) -> pd.DataFrame:
    """Return the training events, with users by their numbers."""
    users, index = spans(dataset.corpus.offsets[:-1], dataset.train_end)
    items = np.array(dataset.corpus.vocabulary.names())[dataset.corpus.tokens[index]]
    return pd.DataFrame({"user": users, "item": items})


def parts() -> dict[str, Any]:
    """Score the GRU on the chain's last summary, and on one summary of all the parts."""
    dataset, record = LOGS["ml-1m"].dataset(), {}
    table = training_table(dataset)
    ways = {"updated": [x for _, x in table.groupby(table.user % _PARTS)], "distilled": [table]}
    for way, tables in ways.items():
        path, seconds = chain(WORK / f"parts-{way}", tables)
        summary = farzi.load_summary(path)
        trials = [(summary, seed) for seed in SEEDS[:2]]
        scores = scores_on_test(dataset.in_vocabulary(summary.vocabulary), "gru", trials)
        record[way] = {"gru": scores, "seconds": seconds, "bytes": path.stat().st_size}
    return record


def days() -> dict[str, Any]:
    """Record each day's time and file, beside the packed tokens of all the days."""
    tables = [pd.read_csv(x, sep=" ", names=["user", "item"]) for x in YOOCHOOSE.paths[:_DAYS]]
    made = [chain(WORK / "days", tables[: day + 1]) for day in range(len(tables))]
    every = pd.concat(tables)
    return {
        "tokens": size_of(every.user.nunique(), len(every), every.item.nunique())["bytes"],
        "bytes": [path.stat().st_size for path, _ in made],
        "seconds": [seconds for _, seconds in made],
    }


if __name__ == "__main__":
    for name in sys.argv[1:] or ("parts", "days"):
        write_json(RESULTS / "chains" / f"{name}.json", {"parts": parts, "days": days}[name]())
