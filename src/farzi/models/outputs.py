"""Finding the logits in whatever a module returns."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

Activation = Literal["none", "softmax", "sigmoid"]
_SMALLEST = 1e-30
_INVERSES: dict[Activation, Callable[[Tensor], Tensor]] = {
    "none": lambda scores: scores,
    "softmax": lambda chances: chances.float().clamp_min(_SMALLEST).log(),
    "sigmoid": lambda chances: chances.float().clamp(_SMALLEST, 1 - 1e-7).logit(),
}


class Output(NamedTuple):
    """Where a module's scores are, and what it did to its logits in order to get them."""

    key: str | int | None = None
    """This picks the scores from a tuple or a dictionary."""
    activations: tuple[Activation, Activation] = ("none", "none")
    """These are for evaluation and for training, in which many a model differs."""

    def scores(self, returned: Any) -> Any:
        """Return the scores as the module gave them."""
        return getattr(returned, "logits", returned) if self.key is None else returned[self.key]

    def logits(self, returned: Any, training: bool) -> Tensor:
        """Return the scores as logits."""
        return _INVERSES[self.activations[training]](self.scores(returned))


def possible_keys(returned: Any, shape: torch.Size, tokens: int) -> list[str | int | None]:
    """Return the keys under which a module may hold its scores for inputs of this shape."""
    if hasattr(returned, "logits") or not isinstance(returned, Mapping | tuple | list):
        return [None]
    parts = dict(returned if isinstance(returned, Mapping) else enumerate(returned))
    widths = {
        key: part.shape[2]
        for key, part in parts.items()
        if isinstance(part, Tensor) and part.is_floating_point() and part.shape[:-1] == shape
    }
    exact = [key for key in widths if widths[key] == tokens]
    return ["logits"] if "logits" in parts else exact or [x for x in widths if widths[x] > tokens]


def activation_of(scores: Tensor) -> Activation:
    """Tell probabilities from logits, of which some always lie below 0 or above 1."""
    if scores.min() < 0 or scores.max() > 1 or scores.min() == scores.max():
        return "none"
    # A model may set the probabilities of some items to zero after its softmax.
    return "softmax" if (scores.float().sum(dim=-1) < 1.02).all() else "sigmoid"
