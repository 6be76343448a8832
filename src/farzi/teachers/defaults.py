"""The teachers that Farzi trains where none is named. Their shapes and mix follow the data."""

import math
from collections.abc import Sequence
from dataclasses import replace

from farzi.config.sections import ModelEntry, Teachers
from farzi.data.dataset import Dataset
from farzi.jobs.executor import Executor
from farzi.models.factory import ModelFactory
from farzi.scoring.metrics import share_of, signed
from farzi.scoring.rules import transitions
from farzi.summary.recipe import Recipe
from farzi.teachers.ensemble import Teacher
from farzi.teachers.teaching import train_teachers

_LONGER, _FEWEST_STEPS, _MOST_STEPS = 1.5, 600, 20_000
_SAMPLED_FROM, _CANDIDATES = 6000, 2048
_FEW_EVENTS, _FEW_TOKENS = 5000, 256  # Below either, a narrower model does as well.
_LEAST_DROPOUT, _MOST_DROPOUT, _DROPOUT_PER_UNIQUE = 0.1, 0.6, 0.8
_TRUST = 15  # A teacher that is 5% behind the best has half its weight.
_DEEP_EVENTS_A_TOKEN, _DEEP_LENGTH = 40, 10


def default_recipe(dataset: Dataset) -> Recipe:
    """Return the default teachers' recipe, whose steps are bounded however large the data is."""
    usual = Recipe.for_data(dataset.train_events, dataset.vocabulary_size)
    sampled = _CANDIDATES if dataset.vocabulary_size >= _SAMPLED_FROM else 0
    wanted = max(_LONGER * usual.steps, min(_FEWEST_STEPS, dataset.train_events / 10))
    steps = min(50 * round(wanted / 50), _MOST_STEPS)
    return replace(usual, steps=steps, candidates=usual.candidates or sampled)


def dropout_for_density(dataset: Dataset, earlier: float = 0) -> float:
    """Return a dropout rate for real data, which is higher where each token has fewer events."""
    density = (dataset.train_events + earlier) / dataset.vocabulary_size
    return round(min(max(0.95 - 0.15 * math.log(density), _LEAST_DROPOUT), _MOST_DROPOUT), 2)


def default_models(dataset: Dataset, earlier: float = 0) -> list[ModelEntry]:
    """Return three kinds of teacher, from the one that usually suits such data best.

    A second layer needs both many events for each token, and sequences that are long enough to have
    an order worth learning. Data whose pairs of neighbours mostly recur needs little dropout,
    however few its events are. `earlier` counts the events that a summary stands for.
    """
    events, tokens = dataset.train_events + earlier, dataset.vocabulary_size
    length = dataset.train_events / int((dataset.train_end > 0).sum())
    narrow = events < _FEW_EVENTS or tokens < _FEW_TOKENS
    deep = events / tokens >= _DEEP_EVENTS_A_TOKEN and length >= _DEEP_LENGTH and not narrow
    if (dropout := dropout_for_density(dataset, earlier)) > _LEAST_DROPOUT:
        _, counts = transitions(dataset)
        unique = float((counts == 1).sum() / counts.sum())
        dropout = round(min(dropout, max(_DROPOUT_PER_UNIQUE * unique, _LEAST_DROPOUT)), 2)
    names = ["fmlp", "cosine", "gru4rec"]
    if dataset.corpus.kind == "text":
        names = ["fmlp", "gru4rec", "transformer"]
    elif not dataset.masks_seen("auto"):
        names = ["cosine", "fmlp", "gru4rec"]
    return [
        ModelEntry(name, 32 if narrow else 64, 2 if deep and name != "gru4rec" else 1, 1, dropout)
        for name in names
    ]


def train_default_teachers(
    executor: Executor, models: Sequence[ModelFactory], recipe: Recipe, settings: Teachers
) -> list[Teacher]:
    """Train one teacher of each of two kinds, and then the rest of `count` by which did better.

    Those are the better kind again, and every second one the third kind. Where `cosine` did better,
    order matters too little for a recurrent model to add anything, and they are all of that kind.
    """
    (*rivals, third), one = models, replace(settings, count=1)
    teachers = train_teachers(executor, rivals[: settings.count], recipe, one)
    best = max(teachers, key=lambda each: signed(each.trajectory.metric, each.trajectory.value))
    kinds = [best.factory, best.factory if best.name == "cosine" else third]
    later = [kinds[number % 2] for number in range(settings.count - len(teachers))]
    return teachers + train_teachers(executor, later, recipe, one, len(teachers))


def weighted(teachers: Sequence[Teacher]) -> list[Teacher]:
    """Weigh each teacher by its validation score, so that a kind which failed does no harm."""
    metric, values = teachers[0].trajectory.metric, [each.trajectory.value for each in teachers]
    best = max(values, key=lambda value: signed(metric, value))
    shares = [share_of(metric, value, best) if best else 1.0 for value in values]
    return [
        replace(teacher, weight=round(math.exp(_TRUST * (share - 1)), 3))
        for teacher, share in zip(teachers, shares, strict=True)
    ]
