"""One day of Yoochoose's clicks to learn from, and every click of the next day to score.

It needs only PyTorch and pandas, so that it also runs beside other libraries.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

LENGTH, _BATCH = 50, 2000
SUMMARY = Path("runs/benchmarks/yoochoose-day.safetensors").resolve()
Example = tuple[list[int], int]


def day(number: int) -> Path:
    """Return a day's file, under the folder that `FARZI_TEST_DATA` names."""
    return next(Path(os.environ.get("FARZI_TEST_DATA", "data")).glob(f"yoochoose/day-{number:02}*"))


def visits(number: int, numbering: Mapping[str, int]) -> list[list[int]]:
    """Return a day's visits, without the items that have no number."""
    clicks = pd.read_csv(day(number), sep=" ", header=None, dtype=str)
    numbers = clicks[1].map(numbering).dropna().astype(int)
    return [visit for visit in numbers.groupby(clicks[0], sort=False).agg(list) if len(visit) > 1]


def examples(visits: list[list[int]], shortest: int = 1) -> list[Example]:
    """Return each click that has a history of at least `shortest`, with that history."""
    return [(x[max(0, n - LENGTH) : n], x[n]) for x in visits for n in range(shortest, len(x))]


def padded(rows: list[list[int]], pad: int, left: bool, length: int = LENGTH) -> Tensor:
    """Pad rows to one length."""
    gaps = ([pad] * (length - len(row)) for row in rows)
    return torch.tensor([gap + x if left else x + gap for gap, x in zip(gaps, rows, strict=True)])


@torch.no_grad()
def ndcg(score: Callable[[list[list[int]]], Tensor], examples: list[Example]) -> float:
    """Return the nDCG@20 of a function from histories to the scores of the next item."""
    gains = []
    for first in range(0, len(examples), _BATCH):
        histories, targets = zip(*examples[first : first + _BATCH], strict=True)
        scores = score([*histories])
        ranks = (scores >= scores.gather(1, torch.tensor(targets)[:, None])).sum(dim=1)
        gains.append((ranks <= 20) / torch.log2(ranks + 1.0))
    return 100 * float(torch.cat(gains).mean())
