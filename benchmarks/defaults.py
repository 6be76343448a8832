"""The default summary of each public log, for tied and untied students, beside its rivals.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.defaults [LOG ...]

All five logs take several hours on two cores. Work is kept under `runs/defaults` and in journals
beside the records, so it can stop and go on; delete those to measure anew. Then
`benchmarks.results_page` fills the docs, with the students' scores from `benchmarks.full_data`.
"""

import sys
from dataclasses import asdict, replace

from benchmarks.full_data import STUDENTS, full_recipe, student_of
from benchmarks.logs import LOGS, dataset_of, default_summary
from benchmarks.machine import RESULTS
from benchmarks.tuning import SAME_COST, Study, longer, smaller_batches
from farzi import Architecture, Summary
from farzi.data.samplers import draw_samples
from farzi.experiments import baselines, comparison
from farzi.runtime.files import write_json
from farzi.runtime.jobs import Job, run_jobs
from farzi.runtime.progress import silent
from farzi.summaries.storage import file_bytes

_RECORDS = RESULTS / "defaults"
_PUBLISHED_SASREC = Architecture("sasrec", 64, 2, 1, 0.1)
_FURTHER = smaller_batches, longer


def studies_of(log: str, summary: Summary) -> dict[tuple[str, str], Study]:
    """Return each student on the summary, and the GRU on two of its rivals.

    On the summary only the rate is tuned, since its stored recipe is part of what is measured.
    MovieLens-1M's students are still improving when that recipe ends, so they may go on.
    """
    dataset, students = dataset_of(log), {name: student_of(log, name) for name in STUDENTS}
    recipe, own = full_recipe(log), baselines.summary_subject("summary", summary)
    studies = {(name, "summary"): Study(log, x, own.options, ()) for name, x in students.items()}
    samples = draw_samples(dataset, "random", summary.size, [summary.recipe.context])
    equal = baselines.equal_cost_subject(dataset, recipe, own)
    sample = baselines.sample_subject(dataset, "random", str(summary.size), samples, recipe)
    studies["gru", "equal-cost"] = Study(log, students["gru"], equal.options, SAME_COST)
    studies["gru", "random"] = Study(log, students["gru"], sample.options)
    if log == "ml-1m":
        for name in students:
            studies[name, "summary"] = replace(studies[name, "summary"], moves=_FURTHER)
        # The published figure is from a far longer training, so this student may take more.
        moves = (*_FURTHER, longer)
        studies["sasrec-64", "summary"] = Study(log, _PUBLISHED_SASREC, own.options, moves)
    return {
        key: replace(study, journal=_RECORDS / f"{log}.{'-'.join(key)}.journal.json")
        for key, study in studies.items()
    }


def measure(log: str) -> None:
    """Distil a log with the default settings, run its studies, and record the scores."""
    dataset, (summary, making) = dataset_of(log), default_summary(log)
    studies = studies_of(log, summary)
    jobs = [Job(study.run, study.options[0].recipe.steps) for study in studies.values()]
    students: dict[str, dict[str, object]] = {}
    for (student, subject), result in zip(studies, run_jobs(jobs, None, silent), strict=True):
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
