"""A summary of all of Yoochoose, and generated logs up to Netflix's size. It needs 4 GB of disk.

FARZI_TEST_DATA=FOLDER python -m benchmarks.scale [reading] [generated] [yoochoose]
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import farzi
from benchmarks.logs import YOOCHOOSE, measured
from benchmarks.machine import RESULTS
from benchmarks.students import METRIC
from farzi.runtime.files import write_json

EVENTS, USERS, ITEMS = 100_000_000, 480_000, 100_000
_PIECE, _TASTE = 1_000_000, 200


def generate(path: Path, events: int) -> None:
    """Write rows in no order, with skewed users and items, which are the hardest to group.

    Half of a user's items lie in a stretch of the catalogue, so that there is something to learn.
    """
    random, users = np.random.default_rng(0), USERS * events // EVENTS
    schema = pa.schema(dict.fromkeys(["user_id", "item_id", "rating", "timestamp"], pa.int64()))
    kind = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    tastes = random.integers(ITEMS - _TASTE, size=users)
    with kind(path, schema) as writer:
        for _ in range(events // _PIECE):
            user = (users * random.random(_PIECE) ** 2).astype(np.int64)
            common = (ITEMS * random.random(_PIECE) ** 3).astype(np.int64)
            own = tastes[user] + random.integers(_TASTE, size=_PIECE)
            item = np.where(random.random(_PIECE) < 0.5, common, own)
            rating, when = random.integers(1, 6, _PIECE), random.integers(9.4e8, 1.14e9, _PIECE)  # type: ignore[call-overload]
            writer.write(pa.record_batch([user, item, rating, when], schema))


def reading() -> dict[int, Any]:
    """Time `farzi inspect` on CSV files."""
    runs = {}
    for events in (EVENTS // 100, EVENTS // 10, EVENTS):
        with tempfile.TemporaryDirectory() as folder:
            generate(log := Path(folder) / "log.csv", events)
            runs[events] = measured("-m", "farzi", "inspect", str(log))
    return runs


def generated() -> dict[str, Any]:
    """Time `farzi distill` on the largest log, from Parquet."""
    with tempfile.TemporaryDirectory() as folder:
        log, out = Path(folder) / "log.parquet", Path(folder) / "summary.safetensors"
        generate(log, EVENTS)
        making = measured("-m", "farzi", "distill", str(log), f"--out={out}", "--no-cache")
        return {"making": making, "bytes": out.stat().st_size}


def yoochoose() -> dict[str, Any]:
    """Distil every day, and let `evaluate` hold the GRU against its tuned full data."""
    path, making = YOOCHOOSE.summary("yoochoose", split="auto")
    verdict = farzi.evaluate(path, YOOCHOOSE.paths, student="gru", notify=print)
    scores = [verdict[key][METRIC] for key in ("metrics", "full_data")]
    return {"making": making, "bytes": path.stat().st_size, "gru": scores}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (reading, generated, yoochoose)}
    for name in sys.argv[1:] or parts:
        write_json(RESULTS / "scale" / f"{name}.json", parts[name]())
