"""`farzi inspect` on generated logs, up to the size of Netflix's. It needs 4 GB of disk.

python -m benchmarks.scale
"""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.logs import measured
from benchmarks.machine import RESULTS
from farzi.runtime.files import write_json

EVENTS, USERS, ITEMS = 100_000_000, 480_000, 17_770
_PIECE = 1_000_000


def generate(folder: Path, events: int) -> None:
    """Write rows in no order, with skewed users and items, which are the hardest to group."""
    random, users = np.random.default_rng(0), USERS * events // EVENTS
    schema = pa.schema(dict.fromkeys(["user_id", "item_id", "rating", "timestamp"], pa.int64()))
    with pyarrow.csv.CSVWriter(folder / "log.csv", schema) as writer:
        for _ in range(events // _PIECE):
            user = (users * random.random(_PIECE) ** 2).astype(np.int64)
            item = (ITEMS * random.random(_PIECE) ** 3).astype(np.int64)
            rating, when = random.integers(1, 6, _PIECE), random.integers(9.4e8, 1.14e9, _PIECE)  # type: ignore[call-overload]
            writer.write(pa.record_batch([user, item, rating, when], schema))


if __name__ == "__main__":
    runs = {}
    for events in (EVENTS // 100, EVENTS // 10, EVENTS):
        with tempfile.TemporaryDirectory() as folder:
            generate(Path(folder), events)
            runs[events] = measured("farzi", "inspect", f"{folder}/log.csv")
    write_json(RESULTS / "scale.json", runs)
