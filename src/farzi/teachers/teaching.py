"""From models to teachers: training the fresh ones, and taking the trained ones as they are."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from farzi.config.sections import Teachers
from farzi.data.dataset import Dataset
from farzi.errors import require
from farzi.jobs.environment import Environment
from farzi.jobs.executor import Executor, Job
from farzi.models.architecture import Architecture
from farzi.models.factory import ModelFactory
from farzi.models.model import Model
from farzi.scoring.metrics import METRIC_NAMES
from farzi.scoring.rules import beats_popularity
from farzi.summary.recipe import Recipe
from farzi.teachers.ensemble import Teacher
from farzi.teachers.folds import Fold, without
from farzi.teachers.past import Past
from farzi.teachers.starts import place_items, starts_from_counts
from farzi.training.fitting import CHECKS, Trajectory, fit
from farzi.training.mixing import Rehearsal

_FIRST_SEED = 100_000  # Students' seeds lie below this, so that none starts where a teacher did.
_SEEDS_A_RUN = 1000


def train_teachers(
    executor: Executor,
    models: Sequence[ModelFactory],
    recipe: Recipe,
    settings: Teachers,
    past: Past | None = None,
) -> list[Teacher]:
    """Return `settings.count` teachers of each model in turn, but a trained one just once."""
    dataset = executor.env.dataset
    brought = [_if_trained(executor, factory, recipe) for factory in models]
    turns = product(range(settings.count), range(len(models)))
    places = [(turn, place) for turn, place in turns if turn == 0 or not brought[place]]
    folds, jobs = settings.count if settings.count > 1 else len(models), []
    for number, (turn, place) in enumerate(places):
        fold = fold_for(dataset, settings, Fold(turn if settings.count > 1 else place, folds))
        rehearsal = past.rehearsal(dataset, number) if past else None
        if not brought[place]:
            own = {"past": rehearsal, "fold": None if any(brought) else fold}
            jobs.append(teacher_job(models[place], recipe, settings, number, **own))
    trained = map(Trajectory.from_tree, executor.run(jobs, "teachers"))
    return [Teacher(models[place], brought[place] or next(trained)) for _, place in places]


def fold_for(dataset: Dataset, settings: Teachers, fold: Fold) -> Fold | None:
    """Return the fold, unless no bound is wanted or needed, or teachers or users are too few."""
    possible = 1 < fold.folds <= (dataset.train_end >= 2).sum()
    return fold if possible and settings.slack != math.inf and not dataset.simulated else None


def teacher_job(
    factory: ModelFactory, recipe: Recipe, settings: Teachers, number: int, **how: Any
) -> Job:
    """Return the job that trains one teacher, whose number fixes its seed. `_train` takes `how`."""
    seed = _FIRST_SEED + _SEEDS_A_RUN * settings.seed + number
    # The newest events alone would stop a teacher before it had learnt the old summary.
    how = {"checks": 1 if how.get("past") else settings.checks or CHECKS} | how
    call = partial(_train, factory=factory, recipe=recipe, seed=seed, **how)
    return Job(call, f"teacher {number} {factory.name}", factory.parameters)


def built_in(env: Environment, shape: Architecture, context: int) -> ModelFactory:
    """Return one of Farzi's own models, for this data."""
    return ModelFactory.of(shape, env.dataset.corpus.vocabulary, context, device=env.device)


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
    past: Rehearsal | None,
    keep_all: bool = True,
    fold: Fold | None = None,
) -> dict[str, Any]:
    env = replace(env, dataset=without(env.dataset, fold)) if fold else env
    own = factory.built_in and factory.abilities.tied and env.dataset.corpus.kind == "events"
    from_counts = own and (past or (recipe.schedule == "short" and starts_from_counts(env.dataset)))

    def start(model: Model) -> None:
        shared = factory.build(model.context, seed - seed % _SEEDS_A_RUN, env.device)
        model.load_state_dict(shared.state_dict())
        place_items(model, env.dataset, past.summary if past and not past.summary.top else None)

    how: dict[str, Any] = {"seed": seed, "checks": checks, "keep_all": keep_all, "past": past}
    run = fit(env, factory, None, recipe, prepare=start if from_counts else None, **how)
    require(
        math.isfinite(run.value)
        and all(weight.isfinite().all() for weight in run.checkpoints[run.best].values()),
        f"The teacher {factory.name} diverged at a learning rate of {recipe.lr:g}. Lower "
        "teachers.recipe.lr, or train it yourself and give it as the teacher.",
    )
    run = run if keep_all else run.keeping(run.best)
    return replace(run, recipe=recipe, fold=[*(fold or ())]).as_tree()
