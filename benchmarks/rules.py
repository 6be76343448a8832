"""The rules that need no training, on each public log.

FARZI_TEST_DATA=FOLDER python -m benchmarks.rules [LOG ...]
"""

import sys
from time import perf_counter

from benchmarks.logs import LOGS
from benchmarks.machine import RESULTS
from farzi.jobs.environment import Environment
from farzi.runtime.files import write_json
from farzi.scoring.neighbours import Neighbours
from farzi.scoring.rules import Rules

if __name__ == "__main__":
    for name in sys.argv[1:] or LOGS:
        dataset = LOGS[name].dataset()
        env, started = Environment(dataset, dataset.masks_seen("auto")), perf_counter()
        test = env.evaluator("test")
        scores = {"neighbours": Neighbours(env.validation).score(test)}
        seconds = perf_counter() - started
        scores |= Rules(env.validation).score(test)
        record = {rule: each.value(test.metric) for rule, each in scores.items()}
        write_json(RESULTS / "rules" / f"{name}.json", record | {"seconds": seconds})
