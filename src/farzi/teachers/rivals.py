"""The recipes among which validation chooses for a student of the full data."""

from dataclasses import replace

from farzi.data.dataset import Dataset
from farzi.models.factory import ModelFactory
from farzi.summary.recipe import Recipe
from farzi.teachers.defaults import dropout_for_density

FULL_DATA_SCALES = (1.0, 0.4)
"""The best recipe is tried again at these multiples of its rate."""
_LONGER, _MOST_STEPS, _DENSE_DROPOUT = 3, 20_000, 0.15


def full_data_recipes(dataset: Dataset, student: ModelFactory) -> list[Recipe]:
    """Return recipes from lightly to heavily regularised, with the likeliest to win first.

    A tied model has one table to fit, and mostly wants a high rate and little dropout. An untied
    one overfits sooner. Data with many events for each item needs no dropout at all.
    """
    usual = Recipe.for_data(dataset.train_events, dataset.vocabulary_size)
    steps = max(min(_LONGER * usual.steps, dataset.train_events // 10, _MOST_STEPS), usual.steps)
    dropout, own = dropout_for_density(dataset), student.abilities.dropout

    def recipe(lr: float, weight_decay: float, rate: float, shorter: int = 1) -> Recipe:
        scale = round(rate * (dropout >= _DENSE_DROPOUT) / own, 2) if own else 1.0
        batch = usual.batch_events // shorter, usual.context // shorter
        return Recipe(shorter * steps, lr, "cosine", weight_decay, *batch, usual.candidates, scale)

    light = recipe(0.02, 0.1, 0.7 * dropout, shorter=2)
    heavy = [recipe(0.005, 0.4, dropout + 0.05), replace(recipe(0.01, 1.5, dropout), context=10)]
    return [light, *heavy] if student.abilities.tied else [*heavy, light]
