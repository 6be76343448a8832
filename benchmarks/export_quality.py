"""What `farzi export` costs in quality, against the number of rows drawn.

    python -m benchmarks.export_quality runs/ml-100k

It takes that run's first refined 50x50 summary, and rewrites the table in docs/own-data.md.
"""

import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch

import farzi
from benchmarks.machine import RESULTS
from benchmarks.pages import fill, markdown_table
from farzi.data.dataset import Dataset
from farzi.data.store import load_dataset
from farzi.evaluation.examiner import Examiner
from farzi.files import read_json, write_json
from farzi.parallel import Job, run_jobs
from farzi.progress import Progress, silent
from farzi.synthesis.lesson import SummaryLesson
from farzi.training.fitting import fit

ROWS_A_POSITION = (1, 10, 30, 100)
SEEDS = (0, 1, 2)


def lesson_from_export(summary: farzi.Summary, path: Path) -> SummaryLesson:
    """A lesson whose targets are the exported rows' alone.

    Rows with one prefix share a forward pass, which gives the gradient of training on each.
    """
    names, lesson = summary.token_names(), SummaryLesson(summary, summary.recipe)
    column, places = {name: number for number, name in enumerate(names)}, defaultdict(list)
    for sequence, tokens in enumerate(lesson.data["tokens"].tolist()):
        for position in range(len(tokens)):
            places[tuple(names[token] for token in tokens[: position + 1])].append(
                (sequence, position)
            )
    counts = np.zeros(lesson.data["distributions"].shape, dtype=np.float32)
    for batch in pq.ParquetFile(path).iter_batches():
        for row in batch.to_pylist():
            counts[(*places[tuple(row["prefix"])][0], column[row["target"]])] += 1
    totals = torch.from_numpy(counts.sum(axis=-1))
    lesson.data.update(
        scored=totals, distributions=torch.from_numpy(counts) / totals[..., None].clamp_min(1)
    )
    return lesson


def score(
    dataset: Dataset, summary: farzi.Summary, rows: int | None, seed: int, progress: Progress
) -> float:
    lesson = SummaryLesson(summary, summary.recipe)
    if rows:
        with tempfile.TemporaryDirectory() as folder:
            farzi.export(summary, path := Path(folder) / "rows.parquet", rows=rows, seed=seed)
            lesson = lesson_from_export(summary, path)
    validation, test = (
        Examiner(dataset, part, True, torch.device("cpu")) for part in ("validation", "test")
    )
    run = fit(farzi.Architecture(), lesson, summary.recipe, validation, seed=seed, checks=8)
    return test.score_model(run.model(), run.checkpoints[run.best]).value("ndcg_at_100")


def main(workspace: Path) -> None:
    dataset = load_dataset(workspace / "data" / "ingested")
    index = read_json(workspace / "data" / "summaries" / "summaries.json")["summaries"]
    name = next(each["name"] for each in index if each["name"].startswith("farzi-labelled-50x50"))
    summary = farzi.load_summary(workspace / "data" / "summaries" / f"{name}.safetensors")
    print(f"Exporting {name}")
    counts = [None, *(each * summary.events for each in ROWS_A_POSITION)]
    jobs = [Job(partial(score, dataset, summary, rows, seed)) for rows in counts for seed in SEEDS]
    values = np.reshape(run_jobs(jobs, None, silent), (len(counts), -1))
    labels = [f"{rows:,} rows" if rows else "The summary itself" for rows in counts]
    write_json(RESULTS / "export.json", dict(zip(labels, values.tolist(), strict=True)))
    table = [
        [
            label,
            f"{runs.mean():.2f} ± {runs.std(ddof=1):.2f}",
            f"{runs.mean() / values[0].mean():.0%}",
        ]
        for label, runs in zip(labels, values, strict=True)
    ]
    fill("own-data.md", {"export": markdown_table(["Trained on", "nDCG@100", "Share"], table)})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
