"""From models to teachers: training the fresh ones, and taking the trained ones as they are."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch

from farzi.data.dataset import Dataset
from farzi.errors import require
from farzi.experiments.runner import Runner, Work
from farzi.models.factory import ModelFactory
from farzi.runtime.jobs import Job
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import METRIC_NAMES
from farzi.scoring.rules import beats_popularity
from farzi.summaries.recipe import Recipe
from farzi.training.fitting import CHECKS, Trajectory, fit
from farzi.training.teachers import Teacher

_TUNING_CHECKS = 2  # A check of a pretrained model takes as long as ten of its steps.
_FIRST_SEED = 100_000  # Students' seeds lie below this, so that none starts where a teacher did.


def train_teachers(
    runner: Runner,
    models: Sequence[ModelFactory],
    recipe: Recipe,
    *,
    count: int,
    seed: int,
    masked: bool,
    checks: int = CHECKS,
    first: int = 0,
    tune: bool = True,
) -> list[Teacher]:
    """Return `count` teachers of each model, in turn. A trained one is taken once, as it is.

    They are numbered from `first`, and each one's number fixes its seed. A pretrained language
    model is tuned once, or with `tune` false is taken as it is too.
    """
    validation = Evaluator.for_checks(runner.dataset, masked, runner.own_device)
    brought = [
        None if factory.pretrained and tune else _if_trained(runner, factory, recipe, validation)
        for factory in models
    ]
    places = [
        place
        for turn in range(count)
        for place in range(len(models))
        if turn == 0 or not (brought[place] or models[place].pretrained)
    ]
    work = []
    for number, place in enumerate(places, first):
        if brought[place] is None:
            factory = models[place]
            options: dict[str, Any] = {
                "masked": masked,
                "checks": min(checks, _TUNING_CHECKS) if factory.pretrained else checks,
                "seed": _FIRST_SEED + 1000 * seed + number,
            }
            train = partial(_train, factory=factory, recipe=recipe, device=runner.device, **options)
            name = f"teacher {number} {factory.name}"
            job = Job(train, factory.parameters, name, factory.user_code)
            work.append(
                Work(job, ["teacher", factory.digest, asdict(recipe), options], factory.identified)
            )
    trained = map(Trajectory.from_tree, runner.train("teachers", work))
    return [Teacher(models[place], brought[place] or next(trained)) for place in places]


def _if_trained(
    runner: Runner, factory: ModelFactory, recipe: Recipe, validation: Evaluator
) -> Trajectory | None:
    """Return the one checkpoint of a model that came trained, or None if it is a fresh one."""
    if not factory.fixed_weights:
        return None
    model = factory.build(recipe.context, 0, runner.own_device)
    scores = validation.score(model)
    if not beats_popularity(scores, validation):
        if not factory.ready_made:
            return None
        runner.notify(
            f"Warning: the teacher {factory.name} does hardly better than popularity, or worse, on "
            f"validation data ({METRIC_NAMES[validation.metric]} "
            f"{scores.value(validation.metric):.2f}). Check that it is trained, and its numbering."
        )
    described = factory.architecture, recipe, model.context, 0, [0]
    return Trajectory(*described, [model.state_dict()], validation.metric, [], 0.0)


def _train(
    dataset: Dataset,
    factory: ModelFactory,
    recipe: Recipe,
    masked: bool,
    device: torch.device,
    **options: Any,
) -> dict[str, Any]:
    validation = Evaluator.for_checks(dataset, masked, device)
    run = fit(factory, None, recipe, validation, keep_all=not factory.pretrained, **options)
    require(
        math.isfinite(run.value)
        and all(weight.isfinite().all() for weight in run.checkpoints[run.best].values()),
        f"The teacher {factory.name} diverged at a learning rate of {recipe.lr:g}. Lower "
        "teachers.recipe.lr, or train it yourself and give it as the teacher.",
    )
    run = run.keeping(run.best) if factory.pretrained else run
    return replace(run, recipe=recipe).as_tree()
