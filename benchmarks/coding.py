"""What the coded encoding saves, and what it costs a student.

FARZI_TEST_DATA=FOLDER python -m benchmarks.coding [LOG ...]
"""

import sys
from itertools import product
from time import perf_counter
from typing import Any

import farzi
from benchmarks.logs import LOGS, WORK
from benchmarks.machine import RESULTS
from benchmarks.students import SEEDS, scores_on_test
from farzi.runtime.files import write_json


def measure(log: str) -> None:
    """Code a default summary, and train students on both by its recipe."""
    path, making = LOGS[log].summary(f"{log}-float32", "--precision float32 --no-cache")
    plain = farzi.load_summary(path)
    file = WORK / f"{log}-coded.safetensors"
    started = perf_counter()
    farzi.save_summary(farzi.compress(plain), file)
    written = perf_counter()
    coded = farzi.load_summary(file)
    record: dict[str, Any] = {"coding": written - started, "loading": perf_counter() - written}
    record |= {"plain": path.stat().st_size, "coded": file.stat().st_size}
    record |= {"tokens": plain.source["bytes"], "making": making["seconds"]}
    record |= {"size": str(plain.size), "rank": plain.rank, "slack": plain.manifest.privacy.slack}
    dataset = LOGS[log].dataset()
    for name in ("gru", "tied"):
        values = scores_on_test(dataset, name, product([plain, coded], SEEDS))
        record[name] = {"plain": values[: len(SEEDS)], "coded": values[len(SEEDS) :]}
    write_json(RESULTS / "coding" / f"{log}.json", record)


if __name__ == "__main__":
    for each in sys.argv[1:] or LOGS:
        measure(each)
