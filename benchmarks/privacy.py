"""What each mode of privacy gives away, and what it costs a student.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.privacy [LOG[:MODE] ...]

A mode is `unbounded`, `bounded`, or a value of epsilon. A run that is stopped goes on.
"""

import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

import farzi
from benchmarks.logs import LOGS, WORK, YOOCHOOSE_DAY
from benchmarks.machine import RESULTS
from benchmarks.students import METRIC, scores_on_test
from farzi.data.dataset import Dataset, Integers
from farzi.runtime.devices import CPU
from farzi.runtime.files import read_json, write_json, write_text
from farzi.scoring.evaluator import Evaluator

_CLICKS = YOOCHOOSE_DAY._replace(max_vocabulary=3000)
CASES = {
    "diginetica-cut": (LOGS["diginetica-cut"], ["unbounded", "bounded", "8"]),
    "ml-100k": (LOGS["ml-100k"], ["unbounded", "bounded", "8"]),
    "yoochoose": (_CLICKS, ["bounded", "8"]),
    "ml-1m": (LOGS["ml-1m"], ["bounded", "8", "2", "1"]),
    "beauty": (LOGS["beauty"], ["bounded", "8", "2", "1"]),
}
_AUDITED, _REFERENCES = ("diginetica-cut", "ml-100k"), 2


def measure(name: str, mode: str) -> dict[str, Any]:
    """Make a summary in one mode, train the GRU on it, and on a small log audit it."""
    log = CASES[name][0]
    dataset = log.dataset()
    if mode == "bounded":  # This is the summary that `benchmarks.coding` makes.
        path, _ = log.summary(f"{name}-float32", "--precision float32 --no-cache")
    elif mode == "unbounded":
        path, _ = log.summary(f"{name}-unbounded", "--slack inf")
    else:  # The ids of the default summary are taken as public.
        write_text(ids := WORK / f"{name}-ids.txt", "\n".join(dataset.corpus.vocabulary.names()))
        path, _ = log.summary(f"{name}-epsilon-{mode}", f"--epsilon {mode} --catalogue {ids}")
    summary = farzi.compress(path)
    record: dict[str, Any] = {"gru": scores_on_test(dataset, "gru", [(summary, 0)])[0]}
    if name in _AUDITED:
        record["audit"] = farzi.audit(summary, log.paths, references=_REFERENCES, notify=print)
    return record


def repeats_and_popularity(dataset: Dataset) -> float:
    """Score the rule that puts a history's own items first, and then the commonest."""
    test = Evaluator(dataset, "test", dataset.masks_seen("auto"), CPU)
    shares = (dataset.train_counts + 1) / dataset.train_events

    def logits(rows: Integers) -> Tensor:
        owner, tokens, age = test.histories(rows)
        np.maximum.at(scores := np.tile(shares, (len(rows), 1)), (owner, tokens), 1 + 1 / age)
        return torch.from_numpy(scores).log()

    return test.score_rule(logits).value(METRIC)


if __name__ == "__main__":
    for case, *modes in (word.split(":") for word in sys.argv[1:] or CASES):
        file = RESULTS / "privacy" / f"{case}.json"
        own = CASES[case][0]
        found = (
            read_json(file) if file.exists() else {"rule": repeats_and_popularity(own.dataset())}
        )
        for each in modes or CASES[case][1]:
            if each not in found:
                write_json(file, found := found | {each: measure(case, each)})
