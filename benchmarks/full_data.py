"""Tuned students on the full data of each public log, against which summaries are measured.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.full_data [LOG ...]

No summary affects these, so each is recorded in a file of its own, and is trained only if that
file is missing. Until then, a journal beside it keeps the scores of the trainings so far.
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.logs import DATA, LOGS, dataset_of
from benchmarks.machine import RESULTS
from benchmarks.tuning import Study
from farzi import Architecture, Recipe
from farzi.experiments.default_teachers import default_recipe, dropout_for_density, for_students
from farzi.experiments.tuning import Option
from farzi.models.architecture import usual_student
from farzi.runtime.files import read_json, write_json
from farzi.runtime.jobs import Job, run_jobs
from farzi.runtime.progress import Progress, silent

STUDENTS = {
    "gru": ("gru", 64, 1, 1),
    "transformer": ("untied-transformer", 64, 1, 2),
    "tied": ("sasrec", 32, 1, 1),
}


def students_of(log: str) -> list[str]:
    """Return the students that are trained on this data."""
    return [*STUDENTS] if log in LOGS else ["tied"]


def student_of(log: str, name: str) -> Architecture:
    """Return a student, with a dropout to start from that suits this log's events for each item."""
    dataset = dataset_of(log)
    student = Architecture(*STUDENTS[name], dropout_for_density(dataset))
    usual = usual_student(dataset.corpus.kind).name
    return replace(student, name=usual) if name == "tied" else student


def full_recipe(log: str) -> Recipe:
    """Return the recipe that tuning starts from on the full data, which is the teachers'."""
    return for_students(default_recipe(dataset_of(log)), dataset_of(log))


def record_of(log: str, name: str) -> Path:
    """Return the file that holds a student's scores on the full data."""
    return RESULTS / "full-data" / f"{log}-{name}.json"


def measure(log: str, name: str, progress: Progress = silent) -> None:
    """Tune and score one student, unless it is on record."""
    if not (path := record_of(log, name)).exists():
        journal, options = path.with_suffix(".journal.json"), [Option(None, full_recipe(log))]
        study = Study(log, student_of(log, name), options, journal=journal)
        if log in LOGS:
            chosen = study.undecayed(study.undropped(study.regularised(study.tuned())))
        else:
            chosen = study.undropped(study.undecayed(study.tuned()))
        result = study.scored(chosen)
        write_json(path, {**result, "trials": [*read_json(journal).values()]})
        journal.unlink()


if __name__ == "__main__":
    wanted = [(log, name) for log in sys.argv[1:] or DATA for name in students_of(log)]
    run_jobs([Job(partial(measure, *each)) for each in wanted], None, silent)
