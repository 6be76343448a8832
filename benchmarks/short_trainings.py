"""What refinement through a whole training gives at a fixed cost, beside its start and its rival.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.short_trainings [CASE ...]

A case is measured only if its record is missing. It needs the records of `benchmarks.full_data`,
and rewrites the tables in docs/short-trainings.md.
"""

import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import farzi
from benchmarks.default_tables import mean, spread
from benchmarks.full_data import full_recipe, record_of, student_of
from benchmarks.logs import DATA, dataset_of
from benchmarks.machine import RESULTS, hardware, own_device
from benchmarks.pages import fill, markdown_table, with_interval
from benchmarks.tuning import SAME_COST, SEEDS, Study
from farzi import Architecture, Summary
from farzi.experiments import baselines
from farzi.experiments.statistics import paired_gain
from farzi.models.factory import ModelFactory
from farzi.runtime.files import read_json, write_json
from farzi.runtime.jobs import Job, run_jobs
from farzi.runtime.progress import Progress, silent
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import Scores
from farzi.training.fitting import fit

_METRIC = "ndcg_at_100"
_UNSEEN = {"tied": Architecture("gru", 64), "gru": Architecture("fmlp")}


class Case(NamedTuple):
    """A summary of a log, for one of `full_data.STUDENTS` that takes so many steps."""

    log: str
    size: str
    steps: int
    student: str = "tied"

    def __str__(self) -> str:
        return f"{self.log}-{self.size}-{self.steps}"

    @property
    def record(self) -> Path:
        """Return the file that holds its scores."""
        return RESULTS / "short-trainings" / f"{self}.json"


CASES = [
    Case("ml-100k", "10x50", 40),
    Case("ml-100k", "24x50", 60),
    Case("ml-100k", "32x50", 50),
    Case("diginetica-cut", "2000x4", 90, "gru"),
    Case("ml-1m", "32x50", 100),
    Case("ml-1m", "160x50", 500),
]


def measure(case: Case, progress: Progress = silent) -> None:
    """Distil with no other setting, and score the students. A student but `tied` is refined for."""
    log, dataset, own = DATA[case.log], dataset_of(case.log), student_of(case.log, case.student)
    distil = partial(
        farzi.distill,
        log.data,
        case.size,
        student_steps=case.steps,
        student=None if case.student == "tied" else own,
        reading=farzi.Reading(**log.reading),
        filters=farzi.Filters(1, log.max_vocabulary),
        workers=1,
    )
    start, started = distil(method="soft-label"), time.process_time()
    refined = distil()
    seconds = time.process_time() - started
    stock = [replace(x, recipe=replace(x.recipe, schedule="cosine")) for x in (start, refined)]
    subject = baselines.summary_subject("summary", refined)
    rival = baselines.equal_cost_subject(dataset, full_recipe(case.log), subject)
    record = {
        "cost": subject.columns["cost"],
        "processor_seconds": seconds,
        "machine": hardware(own_device()),
        "copied": refined.provenance["copied"],
        "refinement": refined.provenance["refinement"],
        "own": _compared(case.log, own, start, refined),
        "unseen": _compared(case.log, _UNSEEN[case.student], start, refined),
        "stock": _compared(case.log, own, *stock),
        "equal_cost": Study(case.log, own, rival.options, SAME_COST).run(),
    }
    write_json(case.record, record)


def _compared(log: str, student: Architecture, start: Summary, refined: Summary) -> dict[str, Any]:
    dataset, device = dataset_of(log), own_device()
    factory = ModelFactory.of(student, dataset.corpus, start.recipe.context, None, device)
    metric = "cross_entropy" if dataset.corpus.kind == "text" else _METRIC
    masked = dataset.masks_seen("auto")
    validation = Evaluator.for_checks(dataset, masked, device)
    test = Evaluator(dataset, "test", masked, device)

    def scores(summary: Summary) -> list[Scores]:
        runs = (fit(factory, summary, summary.recipe, validation, seed=n, checks=1) for n in SEEDS)
        return [test.score(run.model(factory, device)) for run in runs]

    found = {"refined": scores(refined), "start": scores(start)}
    after, before = (np.stack([x.per_sequence(metric) for x in runs]) for runs in found.values())
    return {
        "student": student.name,
        "gain": paired_gain(after, before, np.array(SEEDS)[:, None]),
        **{name: {"test": [each.metrics() for each in runs]} for name, runs in found.items()},
    }


def _gain(compared: dict[str, Any]) -> str:
    return with_interval(compared["gain"])


def fill_page() -> None:
    """Rewrite the tables from the cases that are on record."""
    shares, gains = [], []
    for case in (case for case in CASES if case.record.exists()):
        record, full = read_json(case.record), read_json(record_of(case.log, case.student))
        title, own = f"{DATA[case.log].title}, {case.size}, {case.steps} steps", record["own"]
        studies = own["refined"], own["start"], record["equal_cost"]
        cells = [f"{spread(each)} ({mean(each) / mean(full):.1%})" for each in studies]
        cost = f"{record['cost']:,}, 1/{full['cost'] / record['cost']:.0f}"
        shares.append([title, own["student"], cost, *cells, spread(full)])
        unseen = f"{record['unseen']['student']}: {_gain(record['unseen'])}"
        steps, minutes = record["refinement"]["outer_steps"], record["processor_seconds"] / 60
        gains.append([title, _gain(own), _gain(record["stock"]), unseen, f"{steps}, {minutes:.0f}"])
    rivals = "Refined", "Its start", "Full data at equal cost", "Fully trained"
    others = "Gain", "With stock AdamW", "For an unseen student", "Outer steps, minutes of one core"
    blocks = {
        "shares": markdown_table(["Summary", "Student", "Cost", *rivals], shares),
        "gains": markdown_table(["Summary", *others], gains),
    }
    fill("short-trainings.md", blocks)


if __name__ == "__main__":
    wanted = [case for case in CASES if str(case) in sys.argv[1:] or not sys.argv[1:]]
    run_jobs([Job(partial(measure, x)) for x in wanted if not x.record.exists()], None, silent)
    fill_page()
