"""The recipes among which validation chooses for a student of the full data."""

import math
from dataclasses import replace

from farzi.data.dataset import Dataset
from farzi.data.samplers import WindowSampler, training_inputs
from farzi.models.factory import ModelFactory
from farzi.summary.recipe import Recipe
from farzi.teachers.defaults import dropout_for_density

_LONGER, _MOST_STEPS, _DENSE_DROPOUT = 3, 20_000, 0.15
_MOST_PADDING = 4  # Padding may make a training this many times as slow.


def full_data_recipes(dataset: Dataset, student: ModelFactory) -> list[Recipe]:
    """Return the two recipes that suit this kind of model, or for a user's model a third too.

    A tied model has one table to fit, and mostly wants a high rate and little dropout. An untied
    one overfits sooner. Data with many events for each item needs no dropout at all.
    """
    usual = _long_recipe(dataset, student)
    dropout = dropout_for_density(dataset)
    own = student.abilities.dropout

    def recipe(lr: float, weight_decay: float, rate: float) -> Recipe:
        scale = round(rate / own, 2) if own else 1.0
        return replace(usual, lr=lr, weight_decay=weight_decay, dropout_scale=scale)

    if dropout < _DENSE_DROPOUT:
        recipes = [recipe(0.01, decay, 0) for decay in (0.025, 0.1, 0.4)]
    else:
        halves = {name: -(-getattr(usual, name) // 2) for name in ("batch_events", "context")}
        recipes = [
            replace(recipe(0.02, 0.1, 0.7 * dropout), steps=2 * usual.steps, **halves),
            recipe(0.005, 0.4, dropout + 0.05),
            replace(recipe(0.01, 1.5, dropout), context=10),
        ]
    light, middling, heavy = recipes
    ordered = [light, middling, heavy] if student.abilities.tied else [middling, heavy, light]
    return ordered if student.ordinary else ordered[:2]


def _long_recipe(dataset: Dataset, student: ModelFactory) -> Recipe:
    usual = Recipe.for_data(dataset.train_events, dataset.vocabulary_size)
    steps = max(_LONGER * usual.steps, dataset.vocabulary_size // 3)
    steps = max(min(steps, dataset.train_events // 15, _MOST_STEPS), usual.steps)
    _, length, _, fixed, _ = student.abilities.layout
    if not (fixed and length):
        return replace(usual, steps=steps)
    padding = length / WindowSampler(training_inputs(dataset), length).mean_length
    shrink = math.sqrt(max(padding / _MOST_PADDING, 1))
    steps = max(round(steps / shrink), usual.steps)
    return replace(usual, steps=steps, batch_events=round(usual.batch_events / shrink))
