"""Ingesting a generated log of Netflix's size, and a short run of teachers and distillation on it.

    python -m benchmarks.scale [--folder DIR]

It needs about 4 GB of disk, and rewrites the tables in docs/data.md and docs/cluster.md.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

import farzi
from benchmarks.machine import RESULTS, peak_memory, processor
from benchmarks.pages import fill, markdown_table
from farzi.data.ingestion import ingest
from farzi.data.store import load_dataset, save_dataset
from farzi.runtime.files import read_json, write_json

EVENTS, USERS, ITEMS = 100_000_000, 480_000, 17_770
_PIECE = 1_000_000


def generate(folder: Path, events: int) -> None:
    """Write rows in no order, with skewed users and items, which are the hardest to group."""
    random, users = np.random.default_rng(0), USERS * events // EVENTS
    schema = pa.schema(dict.fromkeys(["user_id", "item_id", "rating", "timestamp"], pa.int64()))
    with pyarrow.csv.CSVWriter(folder / "log.csv", schema) as writer:
        for _ in range(events // _PIECE):
            user = (users * random.random(_PIECE) ** 2).astype(np.int64)
            item = (ITEMS * random.random(_PIECE) ** 3).astype(np.int64)
            rating, when = random.integers(1, 6, _PIECE), random.integers(9.4e8, 1.14e9, _PIECE)  # type: ignore[call-overload]
            writer.write(pa.record_batch([user, item, rating, when], schema))


def read_and_split(folder: Path) -> dict[str, Any]:
    """Do what the `ingest` stage does."""
    log = folder / "log.csv"
    dataset = ingest(log, farzi.Reading(), farzi.Filters(), farzi.Split(), notify=print)
    save_dataset(dataset, folder / "dataset")
    return {"users": len(dataset.corpus.ids), "items": dataset.vocabulary_size}


def train_and_distil(folder: Path) -> dict[str, Any]:
    """Train a teacher briefly, then refine a large summary for a few steps."""
    from farzi.models.factory import ModelFactory
    from farzi.runtime.devices import CPU
    from farzi.scoring.evaluator import Evaluator
    from farzi.synthesis.distiller import distill_summary
    from farzi.synthesis.settings import Distillation
    from farzi.training.fitting import fit
    from farzi.training.teachers import Teacher

    dataset, recipe = load_dataset(folder / "dataset"), farzi.Recipe(steps=100, candidates=1024)
    masked, model = (
        dataset.masks_seen("auto"),
        ModelFactory.of("sasrec", dataset.corpus, recipe.context),
    )
    run = fit(model, None, recipe, Evaluator.for_checks(dataset, masked, CPU), seed=0, checks=1)
    settings = Distillation(
        size="500x200",
        inputs="real",
        recipe=farzi.StudentRecipe(steps=40, candidates=1024),
        refinement=farzi.Refinement(steps=5, checks=1),
    )
    _, history = distill_summary(
        dataset, [Teacher(model, run)], settings, masked=masked, device=CPU
    )
    return {
        "memory_mapped": isinstance(dataset.corpus.tokens, np.memmap),
        "outer_losses": history.losses,
        "teacher_events_a_second": recipe.steps * recipe.batch_events / run.seconds,
    }


def _timed(work: Callable[[Path], dict[str, Any]], folder: Path) -> dict[str, Any]:
    started = time.perf_counter()
    result = work(folder)
    return {**result, "seconds": time.perf_counter() - started, "bytes": peak_memory()}


def measure(work: Callable[[Path], dict[str, Any]], folder: Path) -> dict[str, Any]:
    """Run `work` in a process of its own, and add its time and peak memory to its result."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        result = pool.submit(_timed, work, folder).result()
    print(json.dumps(result), flush=True)
    return result


def fill_netflix_cost() -> None:
    """Estimate the paper's run: 50 teachers, and 4,000 outer steps of 200 inner ones at 25x200."""
    *_, training = read_json(RESULTS / "scale.json")["runs"].values()
    teacher_rate = training["teacher_events_a_second"]
    runs = read_json(RESULTS / "engine-cpu.json")["runs"]
    wanted = [25, 200, ITEMS, "tied"], "Farzi", 100
    (run,) = [r for r in runs if (r["shape"], r["contender"], r["steps"]) == wanted]
    step = 2 * min(run["seconds"])
    rows = [
        [
            "50 teachers, one pass each, 1,024 candidates",
            f"{teacher_rate:,.0f} events a second",
            f"{50 * EVENTS / teacher_rate / 3600:.0f} hours",
            "Up to 50",
        ],
        ["4,000 outer steps", f"{step:,.0f} s each", f"{4000 * step / 86400:.0f} days", "One"],
    ]
    header = ["Part", "Measured", "On two cores", "Nodes that can share it"]
    fill("cluster.md", {"netflix": markdown_table(header, rows)})


def main() -> None:
    """Take every measurement, record them, and fill the pages."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="for the temporary files")
    runs = {}
    with tempfile.TemporaryDirectory(dir=parser.parse_args().folder) as name:
        for events in (EVENTS // 100, EVENTS // 10, EVENTS):
            generate(Path(name), events)
            runs[f"Ingest and split {events:,} events"] = measure(read_and_split, Path(name))
        label = "On the largest: 100 teacher steps, then 5 outer steps at 500x200"
        runs[label] = measure(train_and_distil, Path(name))
    write_json(RESULTS / "scale.json", {"machine": processor(), "runs": runs})
    rows = [
        [name, f"{run['seconds']:.1f} s", f"{run['bytes'] / 1e9:.2f} GB"]
        for name, run in runs.items()
    ]
    fill("data.md", {"scale": markdown_table([f"On {processor()}", "Time", "Peak memory"], rows)})
    fill_netflix_cost()


if __name__ == "__main__":
    main()
