"""What `farzi export` costs in quality, against the number of rows drawn.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.export_quality

It takes MovieLens-100k's default summary, and rewrites the table in docs/own-data.md.
"""

import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from torch import Tensor

import farzi
from benchmarks.full_data import student_of
from benchmarks.logs import dataset_of, default_summary
from benchmarks.machine import RESULTS
from benchmarks.pages import fill, markdown_table
from farzi.data.dataset import Dataset
from farzi.losses.logits import Logits
from farzi.losses.sampled import Candidates
from farzi.models.factory import ModelFactory
from farzi.runtime.devices import CPU
from farzi.runtime.files import write_json
from farzi.runtime.jobs import Job, run_jobs
from farzi.runtime.progress import Progress, silent
from farzi.scoring.evaluator import Evaluator
from farzi.summaries.targets import Batch, FactoredTargets
from farzi.training.fitting import fit

LOG = "ml-100k"
ROWS_A_POSITION = (3, 10, 30, 100)
SEEDS = (0, 1, 2)


@dataclass(frozen=True)
class CountedTargets(FactoredTargets):
    """How often an export has each token as each position's target, held in `latent`.

    Rows with one prefix share a forward pass, which gives the gradient of training on each.
    """

    def for_training(self, *, sampled: bool, unrolled: bool) -> Batch:
        """Return the counts as they are."""
        return {"distributions": self.latent.flatten(0, 1)}

    @staticmethod
    def loss(logits: Logits, batch: Batch, weight: Tensor, candidates: Candidates | None) -> Tensor:
        """Return the mean cross-entropy over the exported rows of a batch."""
        totals = batch["distributions"].sum(dim=1)
        shares = batch["distributions"] / totals[:, None].clamp_min(1)
        return logits.cross_entropy(shares, totals / totals.sum())


def summary_from_export(summary: farzi.Summary, path: Path) -> farzi.Summary:
    """Return the summary with the exported rows' targets in place of its own."""
    summary, names = summary.in_rows(summary.recipe.context), summary.token_names()
    assert summary.tokens is not None
    column, places = {name: number for number, name in enumerate(names)}, defaultdict(list)
    for sequence, tokens in enumerate(summary.tokens.tolist()):
        for position in range(len(tokens)):
            prefix = tuple(names[token] for token in tokens[: position + 1])
            places[prefix].append((sequence, position))
    counts = np.zeros((*summary.size, len(names)), dtype=np.float32)
    for batch in pq.ParquetFile(path).iter_batches():
        for row in batch.to_pylist():
            counts[(*places[tuple(row["prefix"])][0], column[row["target"]])] += 1
    return replace(summary, targets=CountedTargets(torch.from_numpy(counts), summary.decoder))


def score(
    dataset: Dataset, summary: farzi.Summary, rows: int | None, seed: int, progress: Progress
) -> float:
    """Return the untied GRU's test nDCG@100, on so many exported rows or on the summary."""
    if rows:
        with tempfile.TemporaryDirectory() as folder:
            farzi.export(summary, path := Path(folder) / "rows.parquet", rows=rows, seed=seed)
            summary = summary_from_export(summary, path)
    validation, test = (Evaluator(dataset, part, True, CPU) for part in ("validation", "test"))
    student = ModelFactory.of(student_of(LOG, "gru"), dataset.corpus, summary.recipe.context)
    run = fit(student, summary, summary.recipe, validation, seed=seed, checks=8)
    return test.score(run.model(student, CPU)).value("ndcg_at_100")


def main() -> None:
    """Score exports of each size, record the scores, and fill the page."""
    dataset, (summary, _) = dataset_of(LOG), default_summary(LOG)
    counts = [None, *(each * summary.events for each in ROWS_A_POSITION)]
    jobs = [Job(partial(score, dataset, summary, rows, seed)) for rows in counts for seed in SEEDS]
    values = np.reshape(run_jobs(jobs, None, silent), (len(counts), -1))
    labels = [
        f"{rows:,} rows, {rows / dataset.train_events:.1f} times the source's events"
        if rows
        else "The summary itself"
        for rows in counts
    ]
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
    main()
