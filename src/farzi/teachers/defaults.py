"""The teachers that Farzi trains where none is named. Their shapes and mix follow the data."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from farzi.config.sections import ModelEntry, Teachers
from farzi.data.dataset import Dataset
from farzi.data.pairs import transitions
from farzi.jobs.executor import Executor
from farzi.models.factory import ModelFactory
from farzi.scoring.metrics import share_of, signed
from farzi.summary.recipe import FEW_CANDIDATES, SAMPLED_FROM, Recipe
from farzi.teachers.ensemble import Teacher
from farzi.teachers.folds import Fold
from farzi.teachers.past import Past
from farzi.teachers.starts import LONG_HISTORY, PLACED_RATE, starts_from_counts
from farzi.teachers.teaching import built_in, fold_for, teacher_job
from farzi.training.fitting import Trajectory

_PASSES, _FEWEST_STEPS, _MOST_STEPS = 6.5, 200, 8000
_PACES, _EVENTS_A_PACE = (1.2, 2.5), 40  # A pace is the steps for each root of the events.
_PLACED_DROPOUT = 0.5
_FEW_EVENTS, _FEW_TOKENS = 5000, 256  # Below either, a narrower model does as well.
_LEAST_DROPOUT, _MOST_DROPOUT, _DROPOUT_PER_UNIQUE = 0.1, 0.6, 0.8
_TRUST = 15  # A teacher that is 5% behind the best has half its weight.
_DEEP_EVENTS_A_TOKEN, _DEEP_LENGTH = 100, 10
_EVENTS_A_WEIGHT, _NARROWEST = 4, 16
_WIDTH, _NARROW_NATS = 64, 0.02


def default_recipe(dataset: Dataset) -> Recipe:
    """Return the default teachers' recipe, whose steps are bounded however large the data is."""
    events, tokens = dataset.train_events, dataset.vocabulary_size
    usual, sampled = Recipe.for_data(events, tokens), FEW_CANDIDATES * (tokens >= SAMPLED_FROM)
    if dataset.corpus.kind == "text":
        return replace(usual, steps=long_steps(dataset), candidates=usual.candidates or 2 * sampled)
    from_counts = starts_from_counts(dataset)
    pace = min(max(events / tokens / _EVENTS_A_PACE, _PACES[0]), _PACES[1])
    wanted = min(_PASSES * events / usual.batch_events, pace * math.sqrt(events))
    # From noise, rare items need more passes to find their places.
    wanted = wanted if from_counts else max(wanted, min(tokens / 8, usual.steps))
    steps = min(max(50 * round(wanted / 50), _FEWEST_STEPS), _MOST_STEPS)
    rate = PLACED_RATE * (1000 / steps) ** 0.5 if from_counts else 0.01
    return Recipe(steps, round(max(rate, PLACED_RATE), 4), "short", candidates=sampled)


def long_steps(dataset: Dataset) -> int:
    """Return the steps of a training that is meant to reach its best."""
    events = dataset.train_events
    return min(
        50 * round(max(1.5 * Recipe.for_data(events).steps, min(600, events / 10)) / 50), 20_000
    )


def dropout_for_density(dataset: Dataset, earlier: float = 0) -> float:
    """Return a dropout rate for real data, which is higher where each token has fewer events."""
    density = (dataset.train_events + earlier) / dataset.vocabulary_size
    return round(min(max(0.95 - 0.15 * math.log(density), _LEAST_DROPOUT), _MOST_DROPOUT), 2)


def default_models(dataset: Dataset, earlier: float = 0) -> list[ModelEntry]:
    """Return the kinds of teacher that suit such data, which take turns.

    A second layer needs both many events for each token, and sequences that are long enough to have
    an order worth learning. Data whose pairs of neighbours mostly recur needs little dropout,
    however few its events are. `earlier` counts the events that a summary stands for.
    """
    events, tokens = dataset.train_events + earlier, dataset.vocabulary_size
    narrow = events < _FEW_EVENTS or tokens < _FEW_TOKENS
    deep = (
        events / tokens >= _DEEP_EVENTS_A_TOKEN
        and dataset.mean_length >= _DEEP_LENGTH
        and not narrow
    )
    if (dropout := dropout_for_density(dataset, earlier)) > _LEAST_DROPOUT:
        _, counts = transitions(dataset)
        unique = float((counts == 1).sum() / counts.sum())
        dropout = round(min(dropout, max(_DROPOUT_PER_UNIQUE * unique, _LEAST_DROPOUT)), 2)
    names = ["fmlp", "cosine"] if deep else ["cosine"]
    if dataset.corpus.kind == "text":
        names = ["fmlp", "gru4rec"]
    elif dataset.masks_seen("auto"):
        names = ["cosine", "fmlp"]
    placed = round(_PLACED_DROPOUT * dropout, 2) if starts_from_counts(dataset) else dropout
    return [
        ModelEntry(
            name,
            _WIDTH // 2 if narrow else _WIDTH,
            2 if deep and name != "gru4rec" else 1,
            1,
            placed if name == "cosine" else dropout,
        )
        for name in names
    ]


def train_default_teachers(
    executor: Executor,
    models: Sequence[ModelFactory],
    recipe: Recipe,
    settings: Teachers,
    past: Past | None,
) -> list[Teacher]:
    """Train the kinds in turn. On long histories they are narrow, if that costs 2% or less.

    A wide model has room to learn each long history by heart, which folds do little to hide.
    """
    env, numbers = executor.env, range(settings.count)

    def trained(members: Sequence[tuple[int, ModelFactory]]) -> list[Teacher]:
        jobs = []
        for number, model in members:
            rate = recipe.lr * (models[0].architecture.width / model.architecture.width) ** 0.5
            how: dict[str, Any] = {"past": past and past.rehearsal(env.dataset, number)}
            how["fold"] = fold_for(env.dataset, settings, Fold(number, settings.count))
            own = replace(recipe, lr=round(rate, 4))
            jobs.append(teacher_job(model, own, settings, number, **how))
        runs = map(Trajectory.from_tree, executor.run(jobs, "teachers"))
        return [Teacher(model, run) for (_, model), run in zip(members, runs, strict=True)]

    wide = [(number, models[number % len(models)]) for number in numbers]
    width = min(_narrow_width(env.dataset, past), models[0].architecture.width)
    if width == models[0].architecture.width or settings.slack == math.inf:
        return trained(wide)
    shapes = (
        replace(x.architecture, width=width, dropout=round(0.6 * x.architecture.dropout, 2))
        for x in models
    )
    narrow = [built_in(env, shape, recipe.context) for shape in shapes]
    rival, *teachers = trained([wide[0], *((n, narrow[n % len(narrow)]) for n in numbers)])
    own, other = (env.validation.check(x.model(env.device)).loss for x in (teachers[0], rival))
    return teachers if own <= other + _NARROW_NATS else [rival, *trained(wide[1:])]


def _narrow_width(dataset: Dataset, past: Past | None) -> int:
    if dataset.corpus.kind == "text" or dataset.simulated or dataset.mean_length < LONG_HISTORY:
        return _WIDTH
    events = dataset.train_events + (past.counts.sum() if past else 0)
    return max(8 * round(events / dataset.vocabulary_size / _EVENTS_A_WEIGHT / 8), _NARROWEST)


def weighted(teachers: Sequence[Teacher]) -> list[Teacher]:
    """Weigh each teacher by its validation score, so that a kind which failed does no harm."""
    metric, values = teachers[0].trajectory.metric, [each.trajectory.value for each in teachers]
    best = max(values, key=lambda value: signed(metric, value))
    shares = [share_of(metric, value, best) if best else 1.0 for value in values]
    return [
        replace(teacher, weight=round(math.exp(_TRUST * (share - 1)), 3))
        for teacher, share in zip(teachers, shares, strict=True)
    ]
