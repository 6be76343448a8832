"""The GRU on sequences from mostlyai-engine's generator, beside the GRU on a default summary.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.peer PYTHON [LOG ...]

PYTHON is that of an environment with mostlyai-engine. The generator may train for ten times as long
as the summary took. Its student is tuned on real validation events, as one of the full data is.
"""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

import farzi
from benchmarks.chains import training_table
from benchmarks.logs import LOGS, WORK
from benchmarks.machine import RESULTS
from benchmarks.students import METRIC, STUDENTS, scores_on_test
from farzi.config.sections import Evaluate
from farzi.config.tree import Config
from farzi.data.dataset import Corpus, Dataset
from farzi.evaluation.baselines import full_data_subject
from farzi.evaluation.comparison import Trial, train_students
from farzi.jobs.executor import Executor
from farzi.loading.models import load_model
from farzi.runtime.files import write_json
from farzi.runtime.progress import silent
from farzi.teachers.rivals import full_data_recipes

_TIMES_OURS = 10


def trained_on(table: pd.DataFrame, real: Dataset) -> Dataset:
    """Return a dataset whose training events are the table's, and whose targets are real."""
    corpus = real.corpus
    table = table.assign(token=pd.Index(corpus.vocabulary).get_indexer(table.item))
    table = table[table.token >= 0].sort_values("user", kind="stable")
    lengths = table.groupby("user").size().to_numpy()
    tokens = np.append(corpus.tokens, table.token)
    offsets = np.append(corpus.offsets, corpus.offsets[-1] + lengths.cumsum())
    both = Corpus(corpus.ids + [""] * len(lengths), corpus.vocabulary, tokens, offsets)
    targets = {
        part: (np.append(start, 0 * lengths), np.append(end, 0 * lengths))
        for part, (start, end) in real.targets.items()
    }
    missed = {part: np.append(each, 0 * lengths) for part, each in real.missed.items()}
    train_end = np.append(0 * real.train_end, lengths)
    return replace(real, corpus=both, train_end=train_end, targets=targets, missed=missed)


def measure(python: str, log: str) -> dict[str, Any]:
    """Make both kinds of data from the training events, and score the student on each."""
    real, (path, making) = LOGS[log].dataset(), LOGS[log].summary(log)
    events, out = WORK / f"{log}-events.parquet", WORK / f"{log}-generated.parquet"
    training_table(real).to_parquet(events)
    script, minutes = Path(__file__).with_name("generator.py"), _TIMES_OURS * making["seconds"] / 60
    started = perf_counter()
    subprocess.run([python, script, events, out, str(minutes)], check=True)
    seconds, generated = perf_counter() - started, trained_on(pd.read_parquet(out), real)
    config = Config.of({"evaluate.mask_seen": real.masks_seen("auto")})
    executor = Executor.of(generated, config, silent, print, None, None)
    model = load_model(executor.env, STUDENTS["gru"], farzi.Recipe.context)
    subject = full_data_subject(generated, full_data_recipes(generated, model))
    trial = Trial(subject, STUDENTS["gru"], model, 0)
    (theirs,) = train_students(executor, [trial], Evaluate(collapse=None))
    (ours,) = scores_on_test(real, "gru", [(farzi.load_summary(path), 0)])
    return {
        "farzi": {"gru": ours, "seconds": making["seconds"]},
        "mostlyai": {"gru": theirs.test.value(METRIC), "seconds": seconds},
    }


if __name__ == "__main__":
    for each in sys.argv[2:] or ("ml-100k", "diginetica-cut"):
        write_json(RESULTS / "peer" / f"{each}.json", measure(sys.argv[1], each))
