"""From models to teachers: training the fresh ones, and taking the trained ones as they are."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from farzi.config.sections import Teachers
from farzi.errors import require
from farzi.jobs.environment import Environment
from farzi.jobs.executor import Executor, Job
from farzi.models.factory import ModelFactory
from farzi.scoring.metrics import METRIC_NAMES
from farzi.scoring.rules import beats_popularity
from farzi.summary.recipe import Recipe
from farzi.teachers.ensemble import Teacher
from farzi.teachers.past import Past
from farzi.training.fitting import Trajectory, fit
from farzi.training.mixing import Rehearsal

_FIRST_SEED = 100_000  # Students' seeds lie below this, so that none starts where a teacher did.


def train_teachers(
    executor: Executor,
    models: Sequence[ModelFactory],
    recipe: Recipe,
    settings: Teachers,
    first: int = 0,
    past: Past | None = None,
) -> list[Teacher]:
    """Return `settings.count` teachers of each model in turn, but a trained one just once.

    They are numbered from `first`, and each one's number fixes its seed.
    """
    dataset = executor.env.dataset
    brought = [_if_trained(executor, factory, recipe) for factory in models]
    turns = product(range(settings.count), range(len(models)))
    places = [place for turn, place in turns if turn == 0 or not brought[place]]
    jobs = [
        teacher_job(
            models[place],
            recipe,
            settings,
            number,
            past.rehearsal(dataset, number) if past else None,
        )
        for number, place in enumerate(places, first)
        if not brought[place]
    ]
    trained = map(Trajectory.from_tree, executor.run(jobs, "teachers"))
    return [Teacher(models[place], brought[place] or next(trained)) for place in places]


def teacher_job(
    factory: ModelFactory,
    recipe: Recipe,
    settings: Teachers,
    number: int,
    past: Rehearsal | None,
    keep_all: bool = True,
) -> Job:
    """Return the job that trains one teacher."""
    seed = _FIRST_SEED + 1000 * settings.seed + number
    # The newest events alone would stop a teacher before it had learnt the old summary.
    checks = 1 if past else settings.checks
    call = partial(
        _train, factory=factory, recipe=recipe, seed=seed, checks=checks, keep_all=keep_all
    )
    return Job(partial(call, past=past), f"teacher {number} {factory.name}", factory.parameters)


def as_it_is(env: Environment, factory: ModelFactory, recipe: Recipe) -> Trajectory:
    """Return the one checkpoint of a model that comes with its weights."""
    model = factory.build(recipe.context, 0, env.device)
    described = factory.architecture, recipe, model.context, 0, [0]
    return Trajectory(*described, [model.state_dict()], env.validation.metric, [], 0.0)


def _if_trained(executor: Executor, factory: ModelFactory, recipe: Recipe) -> Trajectory | None:
    if not factory.fixed_weights:
        return None
    env, metric = executor.env, executor.env.validation.metric
    scores = env.validation.score(factory.build(recipe.context, 0, env.device))
    if not beats_popularity(scores, env.validation):
        if not factory.ready_made:
            return None
        require(
            factory.numbered,
            f"The teacher {factory.name} does hardly better than popularity in Farzi's order of "
            "the ids. Give its own numbering (--numbering), or a class for Farzi to train.",
        )
        executor.notify(
            f"Warning: the teacher {factory.name} does hardly better than popularity, or worse, on "
            f"validation data ({METRIC_NAMES[metric]} {scores.value(metric):.2f}). Check that it "
            "is trained, and its numbering."
        )
    return as_it_is(env, factory, recipe)


def _train(
    env: Environment,
    factory: ModelFactory,
    recipe: Recipe,
    seed: int,
    checks: int,
    keep_all: bool,
    past: Rehearsal | None,
) -> dict[str, Any]:
    run = fit(env, factory, None, recipe, seed=seed, checks=checks, keep_all=keep_all, past=past)
    require(
        math.isfinite(run.value)
        and all(weight.isfinite().all() for weight in run.checkpoints[run.best].values()),
        f"The teacher {factory.name} diverged at a learning rate of {recipe.lr:g}. Lower "
        "teachers.recipe.lr, or train it yourself and give it as the teacher.",
    )
    return replace(run if keep_all else run.keeping(run.best), recipe=recipe).as_tree()
