"""What the coded encoding saves, and what it costs a student.

FARZI_TEST_DATA=FOLDER python -m benchmarks.coding [LOG ...]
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
from farzi.runtime.files import write_json
from farzi.runtime.progress import silent


def measure(log: str) -> None:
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
    for name in ("gru", "tied"):
        model = load_model(executor.env, STUDENTS[name], farzi.Recipe.context)
        first = Trial(summary_subject("plain", plain), STUDENTS[name], model, 0)
        subjects = first.subject, summary_subject("coded", coded)
        trials = [first._replace(subject=x, seed=seed) for x in subjects for seed in SEEDS]
        outcomes = train_students(executor, trials, Evaluate(checks=1, collapse=None))
        values = [outcome.test.value(METRIC) for outcome in outcomes]
        record[name] = {"plain": values[: len(SEEDS)], "coded": values[len(SEEDS) :]}
    write_json(RESULTS / "coding" / f"{log}.json", record)


if __name__ == "__main__":
    for each in sys.argv[1:] or LOGS:
        measure(each)
