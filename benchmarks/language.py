"""distilgpt2 on a summary that it wrote, beside real text at equal cost.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.language [TEXT ...]

The texts are in NLTK's corpora `state_union` and `gutenberg`.
"""

import sys

import farzi
from benchmarks.logs import Log
from benchmarks.machine import RESULTS
from benchmarks.students import SEEDS
from farzi.runtime.files import write_json

TEXTS = {
    "verse": Log("Leaves of Grass", "gutenberg/whitman-leaves.txt", {"encoding": "latin-1"}),
    "speeches": Log("State of the Union", "state_union", {"encoding": "latin-1"}),
}
_OPTIONS = "--teacher hf:distilbert/distilgpt2 --teacher-steps 80 --size 128x48 --student-steps 16"


def measure(name: str) -> None:
    """Distil a text, and record its students' perplexities on test text."""
    path, making = TEXTS[name].summary(name, f"{_OPTIONS} --no-cache")
    runs = [farzi.evaluate(path, TEXTS[name].paths, seed=seed) for seed in SEEDS]
    record = {
        "making": {**making, "bytes": path.stat().st_size},
        "untouched": [runs[0]["baselines"]["untouched"]["perplexity"]],
        "real": [run["baselines"]["equal-cost"]["perplexity"] for run in runs],
        "summary": [run["metrics"]["perplexity"] for run in runs],
    }
    write_json(RESULTS / "language" / f"{name}.json", record)


if __name__ == "__main__":
    for each in sys.argv[1:] or TEXTS:
        measure(each)
