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
from benchmarks.logs import DATA, LOGS, dataset_of
from benchmarks.machine import RESULTS, hardware, own_device
from benchmarks.pages import fill, markdown_table, with_interval
from benchmarks.tuning import SAME_COST, SEEDS, Study, Trial
from farzi import Architecture, StudentRecipe, Summary
from farzi.experiments import baselines
from farzi.experiments.statistics import paired_gain
from farzi.runtime.files import read_json, write_json
from farzi.runtime.jobs import Job, run_jobs
from farzi.runtime.progress import Progress, silent
from farzi.scoring.metrics import Scores, share_of

_METRIC = "ndcg_at_100"
_UNSEEN = {"tied": Architecture("gru", 64), "gru": Architecture("fmlp")}


class Case(NamedTuple):
    """A summary of a log, for one of `full_data.STUDENTS` that takes so many steps.

    `batch` is the positions in a step, if not the default.
    """

    log: str
    size: str
    steps: int
    student: str = "tied"
    batch: int | None = None

    def __str__(self) -> str:
        return f"{self.log}-{self.size}-{self.steps}"

    @property
    def title(self) -> str:
        """Return its name in the tables."""
        batch = f" of {self.batch}" if self.batch else ""
        return f"{DATA[self.log].title}, {self.size}, {self.steps:,} steps{batch}"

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
    Case("ml-1m", "980x50", 800, batch=200),
    Case("ml-1m", "980x50", 2000, batch=400),
    Case("ptb", "970x50", 1850, batch=400),
]


def measure(case: Case, progress: Progress = silent) -> None:
    """Distil with no other setting, and score the students. A student but `tied` is refined for."""
    log, dataset, own = DATA[case.log], dataset_of(case.log), student_of(case.log, case.student)
    distil = partial(
        farzi.distill,
        log.data,
        case.size,
        student_steps=case.steps,
        recipe=StudentRecipe(batch_events=case.batch),
        student=None if case.student == "tied" else own,
        reading=farzi.Reading(**log.reading),
        filters=farzi.Filters(1, log.max_vocabulary),
        workers=1,
    )
    distil(method="soft-label", student_steps=None)  # The teachers are now in the cache.
    started, refined = time.process_time(), distil()
    seconds = time.process_time() - started
    rows = StudentRecipe(batch_events=case.batch, context=refined.recipe.context)
    start = distil(method="soft-label", recipe=rows)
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
    metric = _METRIC if log in LOGS else "cross_entropy"

    def scores(summary: Summary) -> list[Scores]:
        trial = Trial(student, summary, summary.recipe)
        return [trial.tested(log, trial.trained(log, seed, checks=1)) for seed in SEEDS]

    found = {"refined": scores(refined), "start": scores(start)}
    after, before = (np.stack([x.per_sequence(metric) for x in runs]) for runs in found.values())
    return {
        "student": student.name,
        "gain": paired_gain(after, before, np.array(SEEDS)[:, None]),
        **{name: {"test": [each.metrics() for each in runs]} for name, runs in found.items()},
    }


def _shares(case: Case, record: dict[str, Any]) -> list[str]:
    metric = "ndcg_at_100" if case.log in LOGS else "perplexity"
    own, full = record["own"], read_json(record_of(case.log, case.student))

    def cell(study: dict[str, Any], whole: dict[str, Any]) -> str:
        share = share_of(metric, mean(study, metric), mean(whole, metric))
        return f"{spread(study, metric)} ({share:.1%})"

    cells = [cell(each, full) for each in (own["refined"], own["start"], record["equal_cost"])]
    cost, untied = f"{record['cost']:,}, 1/{full['cost'] / record['cost']:.0f}", ""
    if record["unseen"]["student"] == "gru" and case.log in LOGS:
        untied = cell(record["unseen"]["refined"], read_json(record_of(case.log, "gru")))
    return [own["student"], cost, *cells, spread(full, metric), untied]


def _gains(case: Case, record: dict[str, Any]) -> list[str]:
    gains = (record[key]["gain"] for key in ("own", "stock", "unseen"))
    own, stock, unseen = (with_interval(gain, 2 if case.log in LOGS else 3) for gain in gains)
    on_cores = " cores of " in record["machine"]
    spent = f"{record['processor_seconds'] / 60:.0f} min" if on_cores else "on a GPU"
    effort = f"{record['refinement']['outer_steps']}, {spent}"
    return [own, stock, f"{record['unseen']['student']}: {unseen}", effort]


def fill_page() -> None:
    """Rewrite the tables from the cases that are on record."""
    records = {case: read_json(case.record) for case in CASES if case.record.exists()}
    rivals = "Its start", "Full data at equal cost", "Fully trained", "Untied GRU, refined"
    tables = {
        "shares": (_shares, ["Student", "Cost", "Refined", *rivals]),
        "gains": (_gains, ["Gain", "With stock AdamW", "For an unseen student", "Outer steps"]),
    }
    for name, (cells, header) in tables.items():
        rows = [[case.title, *cells(case, record)] for case, record in records.items()]
        fill("short-trainings.md", {name: markdown_table(["Summary", *header], rows)})


if __name__ == "__main__":
    wanted = [case for case in CASES if str(case) in sys.argv[1:] or not sys.argv[1:]]
    run_jobs([Job(partial(measure, x)) for x in wanted if not x.record.exists()], None, silent)
    fill_page()
