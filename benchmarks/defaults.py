"""The default summary of each public log, for tied and untied students, beside its rivals.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.defaults [LOG ...]

All five logs take several hours on two cores. Work is kept under `runs/defaults` and in journals
beside the records, so it can stop and go on; delete those to measure anew. Then
`benchmarks.results_page` fills the docs, with the students' scores from `benchmarks.full_data`.
"""

import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.full_data import STUDENTS, full_recipe, student_of
from benchmarks.logs import LOGS, dataset_of, default_summary
from benchmarks.machine import RESULTS
from benchmarks.tuning import SAME_COST, Move, Study, longer, smaller_batches
from farzi import Architecture, Recipe, Summary
from farzi.data.samplers import draw_samples
from farzi.experiments import baselines, comparison
from farzi.runtime.files import write_json
from farzi.runtime.jobs import Job, run_jobs
from farzi.runtime.progress import Progress, silent
from farzi.summaries.storage import file_bytes

_RECORDS = RESULTS / "defaults"
_PUBLISHED_SASREC = Architecture("sasrec", 64, 2, 1, 0.1)
_FURTHER = smaller_batches, longer


def _journal(log: str, student: str, subject: str) -> Path:
    return _RECORDS / f"{log}.{student}-{subject}.journal.json"


def on_summary(log: str, summary: Summary) -> dict[str, Study]:
    """Return each student's study on the summary.

    Only the rate is tuned, since the stored recipe is part of what is measured. MovieLens-1M's
    students are still improving when that recipe ends, so they may go on.
    """
    moves: Sequence[Move] = _FURTHER if log == "ml-1m" else ()
    students = {name: (student_of(log, name), moves) for name in STUDENTS}
    if log == "ml-1m":
        # The published figure is from a far longer training, so this student may take more.
        students["sasrec-64"] = _PUBLISHED_SASREC, (*moves, longer)
    options = baselines.summary_subject("summary", summary).options
    return {
        name: Study(log, student, options, tried, _journal(log, name, "summary"))
        for name, (student, tried) in students.items()
    }


def at_equal_cost(own: Study, full: Recipe, journal: Path) -> Study:
    """Return the same student on the full data, at the cost that its tuning on a summary chose."""
    _, summary, chosen = own.tuned()
    assert summary is not None
    steps = round(chosen.steps * chosen.batch_events / summary.recipe.batch_events)
    lengthened = replace(summary, recipe=replace(summary.recipe, steps=steps))
    rival = baselines.equal_cost_subject(
        dataset_of(own.log), full, baselines.summary_subject("summary", lengthened)
    )
    return Study(own.log, own.student, rival.options, SAME_COST, journal)


def on_sample(log: str, summary: Summary) -> Study:
    """Return the GRU on a random sample of the summary's size."""
    dataset = dataset_of(log)
    samples = draw_samples(dataset, "random", summary.size, [summary.recipe.context])
    size, recipe = str(summary.size), full_recipe(log)
    options = baselines.sample_subject(dataset, "random", size, samples, recipe).options
    return Study(log, student_of(log, "gru"), options, journal=_journal(log, "gru", "random"))


def _scored(
    student: str, subject: str, study: Study, progress: Progress
) -> dict[tuple[str, str], dict[str, Any]]:
    """Run a study. The GRU's rival at equal cost has to wait for the GRU, so it follows it here."""
    results = {(student, subject): study.run()}
    if (student, subject) == ("gru", "summary"):
        journal = _journal(study.log, "gru", "equal-cost")
        results[student, "equal-cost"] = at_equal_cost(study, full_recipe(study.log), journal).run()
    return results


def measure(log: str) -> None:
    """Distil a log with the default settings, run its studies, and record the scores."""
    dataset, (summary, making) = dataset_of(log), default_summary(log)
    studies = [(name, "summary", study) for name, study in on_summary(log, summary).items()]
    studies.append(("gru", "random", on_sample(log, summary)))
    students: dict[str, dict[str, object]] = {}
    for results in run_jobs([Job(partial(_scored, *each)) for each in studies], None, silent):
        for (student, subject), result in results.items():
            students.setdefault(student, {})[subject] = result
    rules = comparison.score_rules(dataset, dataset.masks_seen("auto"))["test"]
    known = summary.provenance
    record = {
        "making": making,
        "size": str(summary.size),
        "rank": summary.rank,
        "items": dataset.vocabulary_size,
        "events": summary.events,
        "bytes": file_bytes(summary),
        "source": {key: summary.source[key] for key in ("events", "bytes")},
        "recipe": asdict(summary.recipe),
        "coverage": comparison.coverage(dataset, summary),
        **{key: known[key] for key in ("copied", "chance_matches", "search")},
        "teachers": known["teachers"],
        "teachers_validation": known["teachers_validation"],
        "rules": {name: scores.metrics() for name, scores in rules.items()},
        "students": students,
    }
    write_json(_RECORDS / f"{log}.json", record)
    for journal in _RECORDS.glob(f"{log}.*.journal.json"):
        journal.unlink()


if __name__ == "__main__":
    for each in sys.argv[1:] or LOGS:
        measure(each)
