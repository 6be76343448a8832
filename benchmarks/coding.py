"""What the coded encoding saves, and what it costs a student.

FARZI_TEST_DATA=FOLDER python -m benchmarks.coding [--keep-plain] [LOG ...]

`--keep-plain` leaves the recorded scores on the summary in float32, which no coder changes.
"""

import sys
from time import perf_counter
from typing import Any

import farzi
from benchmarks.logs import LOGS, WORK
from benchmarks.machine import RESULTS
from benchmarks.quality import METRIC, SEEDS, STUDENTS
from farzi.config.sections import Evaluate
from farzi.config.tree import Config
from farzi.evaluation.baselines import summary_subject
from farzi.evaluation.comparison import Trial, train_students
from farzi.jobs.executor import Executor
from farzi.loading.models import load_model
from farzi.runtime.files import read_json, write_json
from farzi.runtime.progress import silent


def measure(log: str, reuse: bool) -> None:
    """Code a default summary, and train students on both by its recipe."""
    path, making = LOGS[log].summary(f"{log}-float32", "--precision float32")
    plain = farzi.load_summary(path)
    file = WORK / f"{log}-coded.safetensors"
    started = perf_counter()
    farzi.save_summary(farzi.compress(plain), file)
    written = perf_counter()
    coded = farzi.load_summary(file)
    record: dict[str, Any] = {"coding": written - started, "loading": perf_counter() - written}
    record |= {"plain": path.stat().st_size, "coded": file.stat().st_size}
    record |= {"tokens": plain.source["bytes"], "making": making["seconds"]}
    executor = Executor.of(LOGS[log].dataset(), Config(), silent, print, None, None)
    results = RESULTS / "coding" / f"{log}.json"
    kept = read_json(results) if reuse and results.exists() else None
    for name in ("gru", "tied"):
        model = load_model(executor.env, STUDENTS[name], farzi.Recipe.context)
        subjects = [summary_subject("plain", plain), summary_subject("coded", coded)][bool(kept) :]
        trials = [Trial(x, STUDENTS[name], model, seed) for x in subjects for seed in SEEDS]
        outcomes = train_students(executor, trials, Evaluate(checks=1, collapse=None))
        values = (kept[name]["plain"] if kept else []) + [x.test.value(METRIC) for x in outcomes]
        record[name] = {"plain": values[: len(SEEDS)], "coded": values[len(SEEDS) :]}
    write_json(results, record)


if __name__ == "__main__":
    for each in [word for word in sys.argv[1:] if word != "--keep-plain"] or LOGS:
        measure(each, "--keep-plain" in sys.argv)
