"""What eight bits, a low rank and a small size cost in quality, on MovieLens-100k.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.small_files

Only the students' rate is tuned. It needs the records of `benchmarks.full_data`, and rewrites the
first table in docs/rank.md.
"""

from typing import Any

import torch

import farzi
from benchmarks.default_tables import mean, spread
from benchmarks.full_data import record_of, student_of
from benchmarks.logs import LOGS, default_summary
from benchmarks.machine import RESULTS
from benchmarks.pages import fill, markdown_table
from benchmarks.tuning import Study
from farzi.experiments.tuning import Option
from farzi.report.templates import in_bytes
from farzi.runtime.files import read_json, write_json
from farzi.runtime.jobs import Job, run_jobs
from farzi.runtime.progress import silent
from farzi.summaries.storage import file_bytes

LOG, STUDENTS = "ml-100k", ("gru", "tied")
SMALL_SIZE, SMALL_RANK = "160x16", 16


def main() -> None:
    """Score each file, record the scores, and fill the page."""
    default, _ = default_summary(LOG)
    small = farzi.distill(
        LOGS[LOG].paths, SMALL_SIZE, method="soft-label", rank=SMALL_RANK, precision="int8"
    )
    summaries = [(default, "float32"), (default.to("cpu", torch.int8), "int8"), (small, "int8")]
    studies = [
        Study(LOG, student_of(LOG, name), [Option(summary, summary.recipe)], moves=())
        for summary, _ in summaries
        for name in STUDENTS
    ]
    results = iter(run_jobs([Job(study.run) for study in studies], None, silent))
    records: list[dict[str, Any]] = [
        {
            "size": str(summary.size),
            "rank": summary.rank,
            "precision": precision,
            "bytes": file_bytes(summary),
            "students": {name: next(results) for name in STUDENTS},
        }
        for summary, precision in summaries
    ]
    write_json(RESULTS / "small-files.json", records)
    full = {name: read_json(record_of(LOG, name)) for name in STUDENTS}
    rows = [
        [
            *(record[key] for key in ("size", "rank", "precision")),
            in_bytes(record["bytes"]),
            *(
                f"{spread(study)} ({mean(study) / mean(full[name]):.1%})"
                for name, study in record["students"].items()
            ),
        ]
        for record in records
    ]
    header = ["Size", "Rank", "Precision", "Bytes", "Untied GRU", "Tied SASRec"]
    fill("rank.md", {"small": markdown_table(header, rows)})


if __name__ == "__main__":
    main()
