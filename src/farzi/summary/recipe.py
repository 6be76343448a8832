"""How a model is trained."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from farzi.runtime.settings import Count, Natural, NotNegative, Positive, Settings

if TYPE_CHECKING:
    from torch import Tensor
    from torch.optim import AdamW
    from torch.optim.lr_scheduler import LambdaLR

LARGE_CATALOGUE = 20_000
"""From this many tokens on, a step scores a sample of them by default, and updates rows in use."""
SAMPLED_FROM, FEW_CANDIDATES = 6000, 1024
"""From this many tokens on, default teachers and the students of a summary score a small sample."""

Schedule = Literal["cosine", "constant", "short"]

_CANDIDATES, _WARM_UP_STEPS = 4096, 4


@dataclass(frozen=True)
class Recipe(Settings):
    """The settings of a training with AdamW. A summary stores the one that suits it.

    Args:
        steps: the number of optimiser steps.
        lr: the highest learning rate.
        schedule: whether the rate falls to zero along a cosine, or is constant. `short` suits a
            training of few steps: the rate rises for four, holds until halfway and falls along a
            line, and Adam has the shorter memory of `betas`.
        weight_decay: AdamW's, for every weight.
        batch_events: a batch is as many whole rows as fit in this many positions.
        context: the most events that the model reads at once.
        candidates: a step scores only this many sampled tokens, or all of them if it is 0.
        dropout_scale: a factor for the model's own dropout.
    """

    steps: Count = 1000
    lr: Positive = 0.01
    schedule: Schedule = "cosine"
    weight_decay: NotNegative = 0.1
    batch_events: Count = 1600
    context: Count = 50
    candidates: Natural = 0
    dropout_scale: NotNegative = 1.0

    @classmethod
    def for_data(cls, events: int, vocabulary: int = 0) -> "Recipe":
        """Return the recipe for real data: 16 passes over up to 100,000 events, fewer over more."""
        steps = min(events / 100, 1000 * math.sqrt(events / 100_000))
        return cls(max(100, 50 * round(steps / 50)), candidates=default_candidates(vocabulary))

    @property
    def betas(self) -> tuple[float, float]:
        """Return AdamW's, which are PyTorch's own unless the schedule is `short`."""
        return (0.8, 0.95) if self.schedule == "short" else (0.9, 0.999)

    def rate(self, step: int) -> float:
        """Return the learning rate at `step`, counting from 0."""
        if self.schedule == "constant":
            return self.lr
        if self.schedule == "short":
            return self.lr * min((step + 1) / _WARM_UP_STEPS, 1, 2 * (1 - step / self.steps))
        return self.lr * (1 + math.cos(math.pi * step / self.steps)) / 2

    def optimizer(self, parameters: Iterable["Tensor"]) -> tuple["AdamW", "LambdaLR"]:
        """Return AdamW with these settings, and its schedule, which takes a step after each."""
        from torch.optim import AdamW, lr_scheduler  # The settings are read without PyTorch.

        optimizer = AdamW(parameters, 1.0, self.betas, weight_decay=self.weight_decay)
        return optimizer, lr_scheduler.LambdaLR(optimizer, self.rate)


def default_candidates(vocabulary: int) -> int:
    """Return how many tokens a step scores where that is not set. 0 means all of them."""
    return _CANDIDATES if vocabulary >= LARGE_CATALOGUE else 0
