"""Students on summaries of public logs, beside the same students on their rivals.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.quality [--keep-full] [CASE ...]

`tuned.csv` has the settings that a search on validation events chose for the full data and for the
other rivals. Everything but the full data also tries half and twice its learning rate.
`--keep-full` leaves the recorded scores of the full data as they are.
"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import farzi
from benchmarks.logs import LOGS, WORK
from benchmarks.machine import RESULTS
from benchmarks.students import METRIC, SEEDS, STUDENTS
from farzi.config.sections import Evaluate
from farzi.config.tree import Config
from farzi.evaluation.baselines import Subject, baselines_of, full_data_subject, summary_subject
from farzi.evaluation.comparison import Trial, train_students
from farzi.evaluation.sources import source_of
from farzi.jobs.executor import Executor
from farzi.loading.models import load_model
from farzi.runtime.files import read_json, write_json
from farzi.runtime.progress import silent
from farzi.teachers.defaults import dropout_for_density
from farzi.training.tuning import Option

_CHECKS = 4


class Case(NamedTuple):
    """A summary, by the options of `farzi distill`. The `rivals` are for its first student."""

    log: str
    options: str = ""
    students: tuple[str, ...] = ("gru", "transformer", "tied")
    rivals: tuple[str, ...] = ("equal-cost", "random")


_SHORT = "--size 10x50 --student-steps 40 --precision float32"
CASES = {
    **{log: Case(log) for log in LOGS},
    "short": Case("ml-100k", _SHORT, ("tied", "gru"), ("equal-cost",)),
    "short-start": Case("ml-100k", f"{_SHORT} --method soft-label", ("tied", "gru"), ()),
}


def tuned(log: str, student: str, subject: str) -> tuple[float, farzi.Recipe]:
    """Return the dropout and the recipe that `tuned.csv` has for a student."""
    table = pd.read_csv(Path(__file__).with_name("tuned.csv"), index_col=[0, 1, 2]).to_dict("index")
    settings = table[log, student, subject]
    return settings.pop("dropout"), farzi.Recipe(**settings)


def _subjects(executor: Executor, case: Case, own: Subject, name: str) -> dict[str, Trial]:
    """Return a student's trial on the summary, on the full data and on each rival."""
    dataset, trials = executor.env.dataset, {}

    def trial(subject: Subject, dropout: float) -> Trial:
        student = replace(STUDENTS[name], dropout=dropout)
        model = load_model(executor.env, student, farzi.Recipe.context)
        return Trial(subject._replace(baseline=False), student, model, SEEDS[0])

    trials["summary"] = trial(own, dropout_for_density(dataset))
    dropout, recipe = tuned(case.log, name, "full")
    trials["full"] = trial(full_data_subject(dataset, [recipe]), dropout)
    usual = farzi.Recipe.for_data(dataset.train_events, dataset.vocabulary_size)
    for rival in baselines_of(dataset, [own], usual, Config()) if name == case.students[0] else ():
        if (kind := rival.columns["method"]) in case.rivals:
            dropout, recipe = tuned(case.log, name, kind)
            options = [each._replace(recipe=recipe) for each in rival.options]
            if kind == "equal-cost":
                steps = round(own.columns["cost"] / recipe.batch_events)
                options = [Option(None, replace(recipe, steps=steps)), *rival.options]
            trials[kind] = trial(rival._replace(options=options), dropout)
    return trials


def measure(name: str, reuse: bool) -> None:
    """Distil a case, train its students, and record their test scores."""
    case = CASES[name]
    path, making = LOGS[case.log].summary(name, case.options)
    summary = farzi.load_summary(path)
    dataset = source_of(summary, LOGS[case.log].paths, farzi.Reading(), print)
    executor = Executor.of(dataset, Config(), silent, print, None, WORK / "students")
    own = summary_subject("summary", summary)
    students: dict[str, dict[str, Any]] = {}
    trials = {
        (student, subject): trial
        for student in case.students
        for subject, trial in _subjects(executor, case, own, student).items()
    }
    file = RESULTS / "quality" / f"{name}.json"
    if reuse:  # No change to a summary touches the full data's students.
        students = {key: {"full": x["full"]} for key, x in read_json(file)["students"].items()}
    for full in (False,) if reuse else (True, False):
        keys = [key for key in trials if (key[1] == "full") == full]
        settings = Evaluate(lr_scales=[1] if full else [0.5, 1, 2], checks=_CHECKS, collapse=None)
        seeded = [trials[key]._replace(seed=seed) for key in keys for seed in SEEDS]
        outcomes = iter(train_students(executor, seeded, settings))
        for student, subject in keys:
            students.setdefault(student, {})[subject] = {
                "cost": trials[student, subject].subject.columns["cost"],
                "test": [next(outcomes).test.value(METRIC) for _ in SEEDS],
            }
    record: dict[str, Any] = {"making": making, "size": str(summary.size), "rank": summary.rank}
    record |= {"bytes": path.stat().st_size, "source": summary.source, "students": students}
    write_json(file, record)


if __name__ == "__main__":
    for each in [word for word in sys.argv[1:] if word != "--keep-full"] or CASES:
        measure(each, "--keep-full" in sys.argv)
