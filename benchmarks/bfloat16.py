"""What rounding the head's products to bfloat16 saves, and what it does to a student's quality.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.bfloat16

It needs AMX or AMD's AVX512-BF16, takes about twenty minutes on one thread, and rewrites the table
in docs/models.md.
"""

import os
from statistics import fmean, stdev

import torch

from benchmarks.full_data import full_recipe, student_of
from benchmarks.logs import default_summary
from benchmarks.machine import RESULTS, processor
from benchmarks.pages import fill, markdown_table
from benchmarks.tuning import SEEDS, Trial
from farzi.errors import require
from farzi.losses import bfloat16
from farzi.runtime.files import write_json

_LOG, _STEPS = "beauty", 600
_PRECISIONS = {"float32": "0", "bfloat16": "1"}
_METHOD = (
    f"These are {_STEPS} steps of a GRU of width 64 on Beauty, on one thread, with validation "
    "scores over three seeds (`python -m benchmarks.bfloat16`):"
)


def measure(trial: Trial) -> dict[str, dict[str, list[float]]]:
    """Train with each seed in both precisions, which take turns."""
    found: dict[str, dict[str, list[float]]] = {
        precision: {"validation": [], "milliseconds": []} for precision in _PRECISIONS
    }
    for seed in SEEDS:
        for precision, switch in _PRECISIONS.items():
            os.environ["FARZI_BFLOAT16"] = switch
            run = trial.changed(steps=_STEPS).trained(_LOG, seed, checks=1)
            found[precision]["validation"].append(run.value)
            found[precision]["milliseconds"].append(1000 * run.seconds / _STEPS)
    return found


def main() -> None:
    """Measure the GRU on the real events and on the default summary, and fill the page."""
    require(bfloat16.available(), "This benchmark needs AMX, or AVX512-BF16 on AMD.")
    student, (summary, _) = student_of(_LOG, "gru"), default_summary(_LOG)
    torch.set_num_threads(1)
    results = {
        "Real events": measure(Trial(student, None, full_recipe(_LOG))),
        "The default summary": measure(Trial(student, summary, summary.recipe)),
    }
    write_json(RESULTS / "bfloat16.json", {"machine": processor(), **results})
    rows = [
        [
            data,
            precision,
            f"{fmean(each['milliseconds']):.0f} ms",
            f"{fmean(each['validation']):.2f} ± {stdev(each['validation']):.2f}",
        ]
        for data, found in results.items()
        for precision, each in found.items()
    ]
    header = ["Trained on", "Products", "A step", "nDCG@100"]
    fill("models.md", {"bfloat16": f"{_METHOD}\n\n{markdown_table(header, rows)}"})


if __name__ == "__main__":
    main()
