"""How a model is trained."""

import math
from dataclasses import dataclass
from typing import Literal

from farzi.errors import require


@dataclass(frozen=True)
class Recipe:
    """AdamW's settings, and the batches that it sees."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    steps: int = 1000
    lr: float = 0.01
    schedule: Literal["cosine", "constant"] = "cosine"
    weight_decay: float = 0.1
    batch_events: int = 1600
    """A batch is as many whole sequences as fit in this many positions."""
    context: int = 50
    """The most events that the model reads at once."""
    candidates: int = 0
    """Score only this many sampled tokens at each step; 0 scores them all."""
    dropout_scale: float = 1.0
    """The share of the model's own dropout to use."""

    def __post_init__(self) -> None:
        for name in ("steps", "lr", "batch_events", "context"):
            require(0 < getattr(self, name) < math.inf, f"{name} must be above 0.")
        for name in ("weight_decay", "candidates"):
            require(getattr(self, name) >= 0, f"{name} must not be negative.")
        require(0 <= self.dropout_scale <= 1, "dropout_scale must lie from 0 to 1.")

    @classmethod
    def for_data(cls, events: int) -> "Recipe":
        """For this many training events: 16 passes over up to 100,000, and fewer over more."""
        steps = min(events / 100, 1000 * math.sqrt(events / 100_000))
        return cls(steps=max(100, 50 * round(steps / 50)))

    def rate(self, step: int) -> float:
        """The learning rate at `step`, counting from 0."""
        if self.schedule == "constant":
            return self.lr
        return self.lr * (1 + math.cos(math.pi * step / self.steps)) / 2
