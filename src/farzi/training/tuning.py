"""The ways of training a student among which validation chooses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from farzi.models.factory import ModelFactory
from farzi.summary.recipe import Recipe
from farzi.summary.summary import Summary

_OWN_MODEL_SCALES = (1 / 3, 1.0, 3.0)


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


def full_data_options(recipe: Recipe, student: ModelFactory) -> list[Option]:
    """Return the ways to train on all the training events, of which `recipe` is the first.

    That recipe was not made for a user's model, which therefore also tries twice the steps, with
    half the batch and half the context: much as it trains on a summary.
    """
    halves = {name: -(-getattr(recipe, name) // 2) for name in ("batch_events", "context")}
    others = [replace(recipe, steps=2 * recipe.steps, **halves)] if student.ordinary else []
    return [Option(None, each) for each in (recipe, *others)]
