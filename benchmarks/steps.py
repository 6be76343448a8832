"""What a teacher's step costs, on short visits and on large catalogues.

    python -m benchmarks.steps

It takes a few minutes on one thread, and rewrites the tables in docs/models.md.
"""

from time import perf_counter
from typing import Any

import numpy as np
import torch

import farzi
from benchmarks.machine import RESULTS, processor
from benchmarks.pages import fill, markdown_table
from farzi.data.dataset import Corpus, Dataset, Integers
from farzi.data.splits import split_corpus
from farzi.data.vocabulary import Vocabulary
from farzi.models.factory import ModelFactory
from farzi.runtime.devices import CPU
from farzi.runtime.files import write_json
from farzi.training.batches import RealBatches
from farzi.training.loop import Trainer

MODELS = ("sasrec", "gru")
EVENTS, ITEMS = 1_000_000, 3400
ROUNDS, STEPS = 21, 10


def generate(lengths: Integers, items: int) -> Dataset:
    """Return sequences of these lengths, over items whose popularity follows Zipf's law."""
    chances = 1 / np.arange(10, items + 10)
    tokens = np.random.default_rng(0).choice(items, int(lengths.sum()), p=chances / chances.sum())
    ids, offsets = [*map(str, range(len(lengths)))], np.cumsum([0, *lengths])
    corpus = Corpus(ids, Vocabulary(map(str, range(items))), tokens, offsets)
    return split_corpus("generated", corpus, farzi.Split())


def milliseconds(model: str, datasets: list[Dataset], candidates: int) -> list[float]:
    """Return the median time of a step on each dataset. They are timed in turns."""
    recipe, trainers = farzi.Recipe(candidates=candidates), []
    for dataset in datasets:
        batches = RealBatches(dataset, recipe, CPU)
        built = ModelFactory.of(model, dataset.corpus, batches.context).build(
            batches.context, 0, CPU
        )
        trainers.append(Trainer(built, batches, recipe, 0))
        trainers[-1].train(3 * STEPS)
    times = np.zeros((ROUNDS, len(trainers)))
    for turn, place in np.ndindex(times.shape):
        started = perf_counter()
        trainers[place].train(STEPS)
        times[turn, place] = 1000 * (perf_counter() - started) / STEPS
    return [*map(float, np.median(times, axis=0))]


def main() -> None:
    """Time both comparisons, record them, and fill the page."""
    torch.set_num_threads(1)
    random = np.random.default_rng(0)
    histories = 20 + random.geometric(1 / 145, EVENTS // 165)
    visits = 2 + random.lognormal(0.7, 1.0, EVENTS // 5).astype(int)
    comparisons = {
        "padding": (
            ["Long histories", "Short visits"],
            [generate(lengths, ITEMS) for lengths in (histories, visits)],
            0,
        ),
        "catalogue": (
            ["30,000 items", "300,000 items"],
            [generate(histories, items) for items in (30_000, 300_000)],
            1024,
        ),
    }
    record: dict[str, Any] = {"machine": processor(), "torch": str(torch.__version__)}
    blocks = {}
    for name, (titles, datasets, candidates) in comparisons.items():
        times = {model: milliseconds(model, datasets, candidates) for model in MODELS}
        record[name] = {model: dict(zip(titles, ms, strict=True)) for model, ms in times.items()}
        rows = [[m, f"{a:.1f} ms", f"{b:.1f} ms", f"{b / a:.2f}"] for m, (a, b) in times.items()]
        blocks[name] = markdown_table(["Model", *titles, "Ratio"], rows)
        print(blocks[name], flush=True)
    write_json(RESULTS / "steps.json", record)
    fill("models.md", blocks)


if __name__ == "__main__":
    main()
