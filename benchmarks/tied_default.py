"""The tied form at a small size with no other setting, beside the fully trained tied student.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.tied_default

It is measured only if its record is missing, and rewrites a sentence in docs/paper.md.
"""

import farzi
from benchmarks.default_tables import mean, spread
from benchmarks.full_data import record_of, student_of
from benchmarks.logs import LOGS
from benchmarks.machine import RESULTS
from benchmarks.pages import fill
from benchmarks.tuning import Study, Trial
from farzi.runtime.files import read_json, write_json

_LOG, _SIZE, _METRIC = "ml-100k", "10x50", "ndcg_at_100"
_RECORD = RESULTS / "tied-default.json"


def measure() -> None:
    """Distil, and score students that follow the stored recipe with no tuning."""
    summary = farzi.distill(LOGS[_LOG].data, _SIZE, method="farzi", workers=1)
    student = student_of(_LOG, "tied")
    scores = Study(_LOG, student, []).scored(Trial(student, summary, summary.recipe))
    write_json(_RECORD, {**scores, "refinement": summary.provenance["refinement"]})


def fill_page() -> None:
    """Rewrite the sentence from the record."""
    own, full = read_json(_RECORD), read_json(record_of(_LOG, "tied"))
    outcome = "its refined summary" if own["refinement"]["best_step"] else "the start"
    sentence = (
        f"With the default teachers and no setting but `--method farzi --size {_SIZE}`, the tied "
        f"student reaches {spread(own, _METRIC)} on ML-100k, or "
        f"{mean(own, _METRIC) / mean(full, _METRIC):.1%} of its "
        f"[tuned full training](results.md#quality). Validation kept {outcome}. "
        "Three student seeds follow the stored recipe, untuned, and each stops at the best of "
        f"four checks. It ran on {' and '.join(own['machines'])} "
        "(`FARZI_TEST_DATA=FOLDER python -m benchmarks.tied_default`)."
    )
    fill("paper.md", {"tied-default": sentence})


if __name__ == "__main__":
    if not _RECORD.exists():
        measure()
    fill_page()
