"""The ways of training a student among which validation chooses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from farzi.models.factory import ModelFactory
from farzi.summary.recipe import Recipe
from farzi.summary.summary import Summary

_OWN_MODEL_SCALES = (1 / 3, 1.0, 3.0)
_STEP_POSITIONS = 400  # A step's fixed cost is about that of this many positions.
_BODY_SLOWNESS, _USUAL_WIDTH = 8, 64  # A weight of the body takes longer than one of the head.


class Option(NamedTuple):
    """One way to train a student: on a summary, or on all the training events if that is None."""

    summary: Summary | None
    recipe: Recipe

    def scaled(self, scale: float) -> "Option":
        """Return it with its learning rate multiplied by `scale`."""
        return self._replace(recipe=replace(self.recipe, lr=self.recipe.lr * scale))


def lr_scales_of(student: ModelFactory) -> Sequence[float]:
    """Return the multiples of a recipe's rate that a student tries by default."""
    return _OWN_MODEL_SCALES if student.ordinary else (1.0,)


def work_of(model: ModelFactory, recipe: Recipe, positions: float | None = None) -> int:
    """Estimate a training's time from its arithmetic, in units that no machine changes."""
    outputs, width = model.abilities.outputs, model.abilities.width
    head = outputs * (width if model.abilities.head is not None else _USUAL_WIDTH)
    body = max(model.parameters - head * (1 if model.abilities.tied else 2), 0)
    scored = min(recipe.candidates / outputs or 1, 1) if model.abilities.head is not None else 1
    positions = (positions or recipe.steps * recipe.batch_events) + _STEP_POSITIONS * recipe.steps
    return round(positions * (_BODY_SLOWNESS * body + head * scored))
