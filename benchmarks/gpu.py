"""The GPU's checks, and a short benchmark of teachers, the engine and a whole distillation.

    PYTHONPATH=src python -m benchmarks.gpu [--device cuda] [--out FILE]

It needs only torch, numpy and safetensors, and no network. On a CPU it runs the same code at a
tiny size. It writes its record after each part, and ends with status 1 if any part failed.
"""

import argparse
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.contenders import CONTENDERS
from benchmarks.device_checks import checks_for, ring, runner_on
from benchmarks.machine import RESULTS, hardware
from benchmarks.problem import Problem, Shape
from farzi import Architecture, Recipe, Refinement
from farzi.experiments import baselines, comparison
from farzi.experiments.default_teachers import default_recipe, train_default_teachers
from farzi.experiments.distillation import make_summaries
from farzi.experiments.plans import Plan, Students
from farzi.experiments.teaching import train_teachers
from farzi.models.factory import ModelFactory
from farzi.runtime.devices import choose_device, clock
from farzi.runtime.files import write_json
from farzi.synthesis.settings import Distillation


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


def teachers(scale: Scale, device: torch.device) -> dict[str, float]:
    """Return the events a second on which each kind of teacher trains."""
    dataset, recipe = ring(*scale.log), Recipe(scale.steps // 2)
    kinds = [Architecture(name, 64) for name in ("sasrec", "fmlp", "gru4rec")]
    models = [ModelFactory.of(kind, dataset.corpus, recipe.context, None, device) for kind in kinds]
    runner = runner_on(dataset, device)
    trained = train_teachers(runner, models, recipe, count=1, seed=0, masked=True, checks=1)
    events = baselines.full_data_subject(dataset, recipe, models[0]).columns["cost"]
    return {teacher.name: events / teacher.trajectory.seconds for teacher in trained}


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
    dataset, started = ring(*scale.log), clock(device)
    runner, recipe = runner_on(dataset, device), replace(default_recipe(dataset), steps=scale.steps)
    trained = train_default_teachers(runner, recipe, count=2, seed=0, masked=True, checks=2)
    refinement, size = Refinement(scale.outer_steps, checks=1), f"{dataset.vocabulary_size}x4"
    settings = Distillation(size=size, student_steps=scale.steps // 10, refinement=refinement)
    students = Students.choose(runner, None, recipe.context, default_teachers=True)
    ((summary, _),) = make_summaries(runner, trained, [Plan(settings, (0, 1))], True, students)
    seconds = clock(device) - started
    trial = comparison.Trial(baselines.summary_subject("summary", summary), students.judge, 0, "")
    (outcome,) = comparison.train_students(runner, [trial], comparison.Protocol(True, checks=1))
    return {"seconds": seconds, "ndcg_at_100": outcome.test.value("ndcg_at_100")}


def main() -> None:
    """Run every part, whether or not an earlier one failed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    device = choose_device(arguments.device)
    out = arguments.out or RESULTS / f"gpu-{device.type}.json"
    parts: dict[str, Callable[[torch.device], Any]] = {**checks_for(device)}
    for part in (teachers, engine, distillation):
        parts[part.__name__] = partial(part, _SCALES[device.type])
    record: dict[str, Any] = {
        "machine": hardware(device),
        "torch": str(torch.__version__),
        "results": {},
        "failures": {},
    }
    started = clock(device)
    for name, work in parts.items():
        try:
            record["results"][name] = work(device) or "passed"
        except Exception:  # Time on a GPU is scarce, so one run shows every failure.
            record["failures"][name] = traceback.format_exc()
        print(f"{name}: {record['results'].get(name) or record['failures'][name]}", flush=True)
        write_json(out, {**record, "seconds": clock(device) - started})
    raise SystemExit(1 if record["failures"] else 0)


if __name__ == "__main__":
    main()
