"""The paper's own recipe to its end, on Magazine at 10x10, from noise or from the teachers.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.recipe random|teachers [--steps 4000]

It takes one core for hours, and a run that is stopped goes on.
"""

import argparse
from typing import Any

from benchmarks.logs import WORK, Log
from benchmarks.machine import RESULTS
from benchmarks.published import by_the_recipe
from benchmarks.students import SEEDS, scores_on_test
from farzi.runtime.files import write_json

_READING = {"user": "2", "item": "1", "time": "4", "keep_duplicates": True}
_FILTERS = {"min_length": 3, "min_users": 1}
MAGAZINE = Log("Magazine", "magazine/*.remapped.csv", _READING | _FILTERS)


def main() -> None:
    """Record the validation curve, and the test scores of the summary that it chooses."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", choices=["random", "teachers"])
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--teachers", type=int, default=100)
    given, dataset = parser.parse_args(), MAGAZINE.dataset()
    changes: dict[str, Any] = {"runtime": {"workers": 1, "threads": 1}}
    changes |= {"distill.start": given.start, "distill.refinement.steps": given.steps}
    changes |= {"teachers.count": given.teachers}
    draft = by_the_recipe(dataset, "10x10", changes, WORK / f"recipe-{given.start}")
    record = {key: draft.history[key] for key in ("check_steps", "check_values", "seconds")}
    record["test"] = scores_on_test(dataset, "tied", [(draft.summary, seed) for seed in SEEDS])
    write_json(RESULTS / "recipe" / f"{given.start}.json", record)


if __name__ == "__main__":
    main()
