"""A benchmark of teachers, the engine, distilling, updating and the paper's recipe, for a GPU.

    PYTHONPATH=src python -m benchmarks.gpu [--device cuda] [--out FILE] [--ml-1m FILE]

It needs only torch, numpy and safetensors, and no network. On a CPU it runs the same code at a
tiny size. It writes its record after each part. The paper's recipe runs on MovieLens-1M if it is
given, as lines of a user and an item, and else on a generated log.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.contenders import CONTENDERS
from benchmarks.machine import RESULTS, hardware
from benchmarks.problem import Problem, Shape
from benchmarks.published import by_the_recipe
from farzi.config.sections import Student
from farzi.config.tree import Config
from farzi.data.dataset import Corpus, Dataset
from farzi.data.samplers import training_only
from farzi.data.splits import Split, split_corpus
from farzi.data.vocabulary import Vocabulary
from farzi.evaluation.baselines import full_data_subject, summary_subject
from farzi.evaluation.comparison import Trial, train_students
from farzi.jobs.executor import Executor
from farzi.loading.models import load_model
from farzi.method import distill_summary, learn
from farzi.runtime.devices import choose_device, clock
from farzi.runtime.files import write_json
from farzi.runtime.progress import silent


class Scale(NamedTuple):
    """The sizes of the benchmark on one kind of device."""

    log: tuple[int, int, int]
    """These are its users, its items and each user's events."""
    steps: int
    """Teachers take this many, and students a tenth."""
    outer_steps: int
    shapes: list[Shape]


_SCALES = {
    "cuda": Scale((5000, 2000, 100), 600, 16, [Shape(10, 150, 1682), Shape(25, 200, 17_770)]),
    "cpu": Scale((60, 40, 10), 60, 2, [Shape(2, 10, 100)]),
}


def ring(users: int, items: int, length: int) -> Dataset:
    """Return users who each walk round a ring of items, one to three places at a time."""
    random = np.random.default_rng(0)
    moves = random.choice([1, 2, 3], (users, length), p=[0.6, 0.3, 0.1])
    tokens = (random.integers(items, size=(users, 1)) + moves.cumsum(axis=1)) % items
    ids, offsets = [*map(str, range(users))], length * np.arange(users + 1)
    corpus = Corpus(ids, Vocabulary(map(str, range(items))), tokens.ravel(), offsets)
    return split_corpus("ring", corpus, Split())


def pairs_in(path: Path) -> Dataset:
    """Read lines of a user and an item, which are sorted by user and then by time."""
    users, items = np.loadtxt(path, np.int64, unpack=True)
    (ids, starts), (names, tokens) = np.unique(users, True), np.unique(items, return_inverse=True)
    vocabulary, offsets = Vocabulary(map(str, names)), np.append(starts, len(users))
    corpus = Corpus([*map(str, ids)], vocabulary, tokens, offsets)
    return split_corpus(path.name, corpus, Split("last-event"))


def _prepared(scale: Scale, device: torch.device, **sections: Any) -> tuple[Executor, Config]:
    config = Config.of({"runtime": {"device": str(device), "workers": 1}, **sections})
    return Executor.of(ring(*scale.log), config, silent, print, None, None), config


def teachers(scale: Scale, device: torch.device) -> dict[str, float]:
    """Return the events a second on which each kind of teacher trains."""
    models = [{"name": name, "width": 64} for name in ("sasrec", "fmlp", "gru4rec")]
    section = {"models": models, "count": 1, "recipe": {"steps": scale.steps // 2}}
    executor, config = _prepared(scale, device, teachers=section)
    trained = learn(executor, config).teachers
    full = full_data_subject(executor.env.dataset, [trained[0].trajectory.recipe])
    return {teacher.name: full.columns["cost"] / teacher.trajectory.seconds for teacher in trained}


def engine(scale: Scale, device: torch.device) -> dict[str, float]:
    """Return the seconds of an inner step with its meta-gradient, at each shape."""
    times, steps = {}, scale.steps // 6
    for shape in scale.shapes:
        problem = Problem(shape, device)
        CONTENDERS["Farzi"](problem, 2)()
        started = clock(device)
        CONTENDERS["Farzi"](problem, steps)()
        times[str(shape)] = (clock(device) - started) / steps
    return times


def distillation(scale: Scale, device: torch.device) -> dict[str, float]:
    """Train the default teachers, refine a summary for a short training, and score a student."""
    distill = {
        "precision": "float32",
        "size": f"{scale.log[1]}x4",
        "student_steps": scale.steps // 10,
    }
    executor, config = _prepared(
        scale,
        device,
        teachers={"count": 2, "recipe": {"steps": scale.steps}},
        distill=distill | {"refinement": {"steps": scale.outer_steps, "checks": 1}},
    )
    started = clock(device)
    summary = distill_summary(executor, config)
    seconds = clock(device) - started
    model = load_model(executor.env, student := Student(), summary.recipe.context)
    trial = Trial(summary_subject("summary", summary), student, model, 0)
    (own,) = train_students(executor, [trial], config.evaluate)
    return {"seconds": seconds, "ndcg_at_100": own.test.value("ndcg_at_100")}


def defaults(scale: Scale, device: torch.device) -> dict[str, float]:
    """Time a default summary of half of the users, and its update with the other half."""
    sections = {"teachers.recipe.steps": scale.steps, "distill.precision": "float32"}
    executor, config = _prepared(scale, device, **sections)
    dataset, times = executor.env.dataset, {}
    for half, name in enumerate(("distill", "update")):
        own = training_only(dataset, np.arange(half, scale.log[0], 2))
        own = replace(own, origin={"events_hash": name, "pending": ""})
        started = clock(device)
        summary = distill_summary(replace(executor, env=replace(executor.env, dataset=own)), config)
        times[name] = clock(device) - started
        config = replace(config, ingest=replace(config.ingest, continues=summary))
    return times


def paper(scale: Scale, device: torch.device, log: Path | None = None) -> dict[str, Any]:
    """Take the first outer steps of the paper's recipe, at its size and rank for MovieLens-1M."""
    changes: dict[str, Any] = {"runtime": {"device": str(device), "workers": 1}}
    changes |= {"teachers.count": 2, "teachers.recipe.steps": scale.steps, "distill.rank": 32}
    changes |= {"distill.refinement.steps": scale.outer_steps, "distill.refinement.checks": 2}
    users, items, length = scale.log
    dataset = pairs_in(log) if log else ring(users, items, 2 * length)
    history = by_the_recipe(dataset, f"{length}x{length}", changes).history
    return {key: history[key] for key in ("seconds", "check_steps", "check_values")}


def main() -> None:
    """Run every part."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--ml-1m", type=Path)
    arguments = parser.parse_args()
    device, results = choose_device(arguments.device), {}
    record = {"machine": hardware(device), "torch": str(torch.__version__)}
    parts: dict[str, Any] = {x.__name__: x for x in (teachers, engine, distillation, defaults)}
    for name, part in (parts | {"paper": partial(paper, log=arguments.ml_1m)}).items():
        results[name] = part(_SCALES[device.type], device)
        print(f"{name}: {results[name]}", flush=True)
        out = arguments.out or RESULTS / f"gpu-{device.type}.json"
        write_json(out, {**record, "results": results})


if __name__ == "__main__":
    main()
