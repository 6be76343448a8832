"""Whether another teacher, chosen rows or changed labels beat the plain summary of a text.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.text_trials [TRIAL ...]

These trials choose what Farzi offers, so they read validation text alone. Each is measured only if
its record is missing, and all take about two hours of one core. It rewrites the second table in
docs/language-models.md.
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, stdev

import torch

from benchmarks.language import Student, summary_of
from benchmarks.machine import RESULTS
from benchmarks.pages import fill, markdown_table
from benchmarks.text_variants import Variants, with_rows
from farzi import Summary
from farzi.experiments.tuning import Option
from farzi.runtime.files import read_json, write_json
from farzi.runtime.jobs import Job, run_jobs
from farzi.runtime.progress import Progress, silent

TRIALS = {
    "plain": "As it is written",
    "larger-teacher": "Written by gpt2, tuned for as many steps",
    "different-rows": "Of twice the rows, those on which the student differs most from the teacher",
    "useful-rows": "Of twice the rows, those that meta-gradients for their weights favour",
    "pushed-labels": "With labels pushed a quarter further from the untouched student",
    "learned-labels": "With labels refined by meta-gradients",
}

_TEXT, _POOL, _LARGER = "verse", "256x48", "hf:openai-community/gpt2"
_OF_POOL = {
    "different-rows": Variants.most_different_rows,
    "useful-rows": Variants.most_useful_rows,
}
_OF_PLAIN = {"pushed-labels": Variants.pushed_labels, "learned-labels": Variants.learned_labels}


def _record(trial: str) -> Path:
    return RESULTS / "text-trials" / f"{trial}.json"


def _written(trial: str) -> Summary:
    changes = {"teacher": _LARGER} if trial == "larger-teacher" else {"size": _POOL}
    return summary_of(_TEXT, **changes)[0]


def measure(trial: str, progress: Progress = silent) -> None:
    """Score one trial. All cost the student the same, and the plain one is half of the pool."""
    summary, pool = _written(trial), _written("plain")
    student = Student(_TEXT, summary)
    recipe = replace(pool.recipe, batch_events=pool.recipe.batch_events // 2)
    if trial in _OF_POOL:
        summary = _OF_POOL[trial](Variants(pool, student.untouched(), student.dataset))
    elif trial != "larger-teacher":
        summary = with_rows(pool, torch.arange(pool.size.sequences // 2))
    if trial in _OF_PLAIN:
        summary = _OF_PLAIN[trial](Variants(summary, student.untouched(), student.dataset))
    tuning, scores = student.study(Option(summary, recipe), "validation")
    teacher = summary.provenance["teachers_validation"]["perplexity"]
    write_json(_record(trial), {**tuning, "seeds": scores, "teacher": teacher})


def fill_page() -> None:
    """Rewrite the table from the trials that are on record."""
    records = {TRIALS[each]: read_json(_record(each)) for each in TRIALS if _record(each).exists()}
    rows = [
        [
            title,
            f"{each['teacher']:.1f}",
            f"{fmean(each['seeds']):.1f} ± {stdev(each['seeds']):.1f}",
        ]
        for title, each in records.items()
    ]
    fill("language-models.md", {"trials": markdown_table(["Summary", "Teacher", "Student"], rows)})


if __name__ == "__main__":
    missing = [each for each in sys.argv[1:] or TRIALS if not _record(each).exists()]
    for each in ("plain", *missing) if missing else ():
        _written(each)
    run_jobs([Job(partial(measure, each)) for each in missing], None, silent)
    fill_page()
