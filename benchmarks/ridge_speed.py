"""The closed form against KIP, run until it is within 0.5 points, on MNIST at 50 points a class.

    python -m benchmarks.ridge_speed [FOLDER OF MNIST]

KIP's time is that of its quickest setting. Accuracy is on 10,000 training images that are held out
of the fit. It rewrites the table in docs/ridge.md.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from benchmarks.machine import RESULTS, processor
from benchmarks.pages import fill, markdown_table
from farzi.ridge import kip
from farzi.ridge.algebra import Floats
from farzi.ridge.settings import FeatureSettings, Kind, Kip
from farzi.ridge.study import Study
from farzi.ridge.vectors import read_vectors
from farzi.runtime.files import write_json

PER_CLASS, MARGIN, HELD_OUT = 50, 0.5, 10_000
KINDS: tuple[Kind, ...] = ("linear", "leaky-relu", "fourier")
SETTINGS = [Kip(100, lr, batch) for lr in (0.1, 0.03) for batch in (2000, 8000)]
_CHECKED = (0, 1, 2, 3, 5, 8, 12, 18, 27, 40, 60, 100)


def time_kip(study: Study, settings: Kip, good: Callable[[Floats], bool], limit: float) -> Any:
    """Return KIP's steps and seconds, or None if it passes `limit` or never gets there."""
    problem, spent, started = study.problem, 0.0, perf_counter()
    for step, x in enumerate(kip.kip_steps(problem, PER_CLASS, settings, 0)):
        spent += perf_counter() - started
        if spent > limit:
            break
        if step in _CHECKED:
            started = perf_counter()
            distilled = kip.labelled(problem, x, settings)
            labelling = perf_counter() - started
            if good(problem.refit(distilled)):
                return {"steps": step, "seconds": spent + labelling, "settings": repr(settings)}
        started = perf_counter()
    return None


def measure(study: Study) -> dict[str, Any]:
    """Time the closed form and KIP for one feature map."""
    x, y = study.vectors.x_test, study.vectors.y_test
    accuracy = partial(study.problem.accuracy, x=x.reshape(len(x), -1), y=y)
    closed = [study.closed_form(PER_CLASS, "real", 0.0, 1e-6).values for _ in range(3)]
    goal, best = closed[0]["accuracy"] - MARGIN, None
    next(kip.kip_steps(study.problem, 1, Kip(), 0))  # PyTorch loads its optimisers on first use.
    for settings in SETTINGS:
        limit = best["seconds"] if best else float("inf")
        run = time_kip(study, settings, lambda weights: accuracy(weights) >= goal, limit)
        best = run if run and run["seconds"] < limit else best
    seconds = min(run["seconds"] for run in closed)
    return {"fit_seconds": study.fit_seconds, "closed_seconds": seconds, "kip": best}


def _row(kind: str, run: dict[str, Any]) -> list[str]:
    fit, own, rival = run["fit_seconds"], run["closed_seconds"], run["kip"]
    row = [kind, f"{fit:.1f} s", f"{own:.2f} s"]
    if rival is None:
        return [*row, "never", "", ""]
    time = rival["seconds"]
    ratios = time / own, (time + fit) / (own + fit)
    return [*row, f"{time:.2f} s, at step {rival['steps']}", *(f"{r:.1f}x" for r in ratios)]


def main(folder: Path | None) -> None:
    """Take every measurement, record them, and fill the page."""
    every = read_vectors(folder)
    x, y = every.x_train, every.y_train
    vectors = every._replace(
        x_train=x[:-HELD_OUT], y_train=y[:-HELD_OUT], x_test=x[-HELD_OUT:], y_test=y[-HELD_OUT:]
    )
    runs = {kind: measure(Study.start(vectors, FeatureSettings(kind), 1e-3, 0)) for kind in KINDS}
    machine = f"{processor()}, {torch.get_num_threads()} threads"
    write_json(RESULTS / "ridge-speed.json", {"machine": machine, "runs": runs})
    header = [
        "Full-data fit",
        "Closed form",
        "KIP",
        "Speed-up, fit left out",
        "Fit counted for both",
    ]
    rows = [_row(kind, run) for kind, run in runs.items()]
    fill("ridge.md", {"speed": markdown_table([f"On {machine}", *header], rows)})


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
