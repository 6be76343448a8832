"""The manual's first example, on MovieLens-100k.

    python -m benchmarks.own_model

It runs the code of docs/own-model.md for three seeds, and rewrites the table there.
"""

import contextlib
import math
import tempfile
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks.machine import RESULTS, processor
from benchmarks.pages import code_blocks, fill, markdown_table
from farzi.data.sources import locate
from farzi.runtime.files import write_json
from farzi.runtime.jobs import Job, run_jobs
from farzi.runtime.progress import Progress, silent

SEEDS = (0, 1, 2)


@torch.no_grad()
def ndcg(model: torch.nn.Module, histories: list[torch.Tensor]) -> float:
    """Score each user's last event without Farzi, as the owner of the model would."""
    total = 0.0
    for events in histories:
        scores = model.eval()(events[None, :-1][:, -50:])[0, -1]
        scores[events[:-1]] = scores[0] = -math.inf
        rank = int((scores >= scores[events[-1]]).sum())
        total += 100 / math.log2(rank + 1) if rank <= 100 else 0
    return total / len(histories)


def follow_the_page(log: pd.DataFrame, seed: int, progress: Progress) -> dict[str, float]:
    """Run the page's code with this seed, and score each model that it trains."""
    own, with_farzi, own_loop = code_blocks("own-model.md", "python")
    seeded = with_farzi.replace(
        "numbering=numbering", f"numbering=numbering, seed={seed}, workers=1"
    )
    names: dict[str, Any] = {"__name__": "page"}
    torch.manual_seed(seed)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        log.to_csv("clicks.csv", index=False)
        exec(own + seeded, names)
        score = partial(ndcg, histories=names["histories"])
        found = {"teacher": score(names["teacher"]), "train": score(names["student"])}
        exec(own_loop, names)
    result = names["result"]
    return {
        **found,
        "own_loop": score(names["student"]),
        "evaluate_summary": result["metrics"]["ndcg_at_100"],
        "evaluate_full_data": result["full_data"]["ndcg_at_100"],
        **{name: metrics["ndcg_at_100"] for name, metrics in result["baselines"].items()},
    }


def table(runs: pd.DataFrame) -> str:
    """Return the page's table, with a row for each way of training and scoring."""

    def spread(values: Any, style: str = ".2f") -> str:
        return f"{np.mean(values):{style}} ± {np.std(values, ddof=1):{style}}"

    pairs = {
        "Your loop, against your teacher": (runs.own_loop, runs.teacher),
        "`farzi.train`, against your teacher": (runs.train, runs.teacher),
        "`farzi.evaluate`": (runs.evaluate_summary, runs.evaluate_full_data),
    }
    rows = [
        [title, spread(own), spread(full), spread(own / full, ".1%")]
        for title, (own, full) in pairs.items()
    ]
    rivals = (
        f"The full data at equal cost has {spread(runs['equal-cost'])}, a Markov chain "
        f"{runs.markov.mean():.2f}, and a random sample {spread(runs.random)}."
    )
    header = ["Trained by", "On the summary", "On the full data", "Share"]
    return f"{markdown_table(header, rows)}\n\n{rivals}"


def main() -> None:
    """Run every seed, record the scores, and fill the page."""
    (path,) = locate("ml-100k", None)
    log = pd.read_csv(path, sep="\t", names=["user", "item", "rating", "time"])
    jobs = [Job(partial(follow_the_page, log, seed)) for seed in SEEDS]
    runs = run_jobs(jobs, None, silent)
    write_json(RESULTS / "own-model.json", {"machine": processor(), "runs": runs})
    fill("own-model.md", {"own-model": table(pd.DataFrame(runs))})


if __name__ == "__main__":
    main()
