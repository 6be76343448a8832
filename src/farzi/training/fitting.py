"""Training a fresh model to the end of its recipe, with checks on the validation data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from farzi.engine.layout import Weights
from farzi.jobs.environment import Environment
from farzi.models.architecture import Architecture
from farzi.models.factory import ModelFactory
from farzi.models.model import Model
from farzi.runtime.devices import clock, memory_advice
from farzi.runtime.tensorfiles import read_tree, tensors_digest, write_tree
from farzi.scoring.metrics import Check, signed
from farzi.summary.recipe import Recipe
from farzi.summary.summary import Summary
from farzi.training.batches import Batches, batches_of
from farzi.training.loop import MEMORY_ADVICE, Trainer
from farzi.training.mixing import MixedBatches, Rehearsal
from farzi.training.tuning import Option

CHECKS = 8
_CHOICE_SEED = 10_007  # No evaluated student has this seed.


@dataclass(frozen=True)
class Trajectory:
    """A training run, with the model's `state_dict` at the start and at each check.

    A model that was trained elsewhere has its one checkpoint, at step 0, and no curve.
    """

    architecture: Architecture
    recipe: Recipe
    context: int
    seed: int
    steps: list[int]
    checkpoints: list[Weights]
    metric: str
    curve: list[float]
    """This is the validation metric at each checkpoint but the first."""
    seconds: float
    """This is the time spent on training, without the checks."""
    fold: Sequence[int] = ()
    """A teacher left out this fold of the users, of so many."""

    @cached_property
    def digest(self) -> str:
        """Return a hash of the weights that it holds."""
        return tensors_digest(weight for each in self.checkpoints for weight in each.values())

    @property
    def best(self) -> int:
        """Return the number of the checkpoint that validation chooses."""
        values = [signed(self.metric, value) for value in self.curve]
        return 1 + values.index(max(values)) if values else 0

    @property
    def value(self) -> float:
        """Return the validation metric at the best checkpoint."""
        return self.curve[self.best - 1]

    def model(
        self, factory: ModelFactory, device: torch.device, checkpoint: int | None = None
    ) -> Model:
        """Return the model at a checkpoint, by default the best."""
        model = factory.build(self.context, self.seed, device, self.recipe.dropout_scale)
        model.load_state_dict(self.checkpoints[self.best if checkpoint is None else checkpoint])
        return model

    def keeping(self, *kept: int) -> "Trajectory":
        """Return the run with every other checkpoint emptied, to save memory."""
        checkpoints = [each if n in kept else {} for n, each in enumerate(self.checkpoints)]
        return replace(self, checkpoints=checkpoints)

    def as_tree(self) -> dict[str, Any]:
        """Return the run as lists and dicts, which share its tensors."""
        settings = {"architecture": asdict(self.architecture), "recipe": asdict(self.recipe)}
        return {each.name: getattr(self, each.name) for each in fields(self)} | settings

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "Trajectory":
        settings = {"architecture": Architecture(**tree["architecture"])}
        return cls(**{**tree, **settings, "recipe": Recipe(**tree["recipe"])})

    def save(self, path: Path) -> None:
        """Write a trajectory file."""
        write_tree(path, self.as_tree())

    @classmethod
    def load(cls, path: Path) -> "Trajectory":
        return cls.from_tree(read_tree(path, "trajectory"))


def fit(
    env: Environment,
    factory: ModelFactory,
    summary: Summary | None,
    recipe: Recipe,
    *,
    seed: int,
    checks: int,
    keep_all: bool = False,
    past: Rehearsal | None = None,
    prepare: Callable[[Model], None] | None = None,
) -> Trajectory:
    """Train a fresh model on a summary alone, or on the training events if there is none.

    Checks are closer together at the start, where a model trained on a small sample is at its best.
    Only the best checkpoint and the last are kept, unless `keep_all`. With `past`, an earlier
    summary is rehearsed beside the events. `prepare` may change the fresh weights.
    """
    snapshot, device, validation = env.snapshot, env.device, env.validation
    recipe = replace(recipe, context=factory.context(recipe.context))
    steps = sorted({math.ceil(recipe.steps * check**2 / checks**2) for check in range(checks + 1)})
    with memory_advice(MEMORY_ADVICE):
        fed = recipe, device, factory.abilities.layout
        batches: Batches
        if past:
            batches = MixedBatches(env.dataset, past, *fed)
        else:
            batches = batches_of(summary, env.dataset, *fed)
        model = factory.build(batches.context, seed, device, recipe.dropout_scale)
        if prepare:
            prepare(model)
        trainer = Trainer(model, batches, recipe, seed)
        described = factory.architecture, recipe, batches.context, seed, steps
        start = model.state_dict() if keep_all else {}
        run = Trajectory(*described, [start], validation.metric, [], 0.0)
        if saved := snapshot.load():
            run = Trajectory.from_tree(saved["run"])
            if not saved["trainer"]:
                return run
            trainer.load_state_dict(saved["trainer"])
        while trainer.step < recipe.steps:
            started, check = clock(device), steps[len(run.checkpoints)]
            trainer.train(min(trainer.steps_at_once, check - trainer.step))
            run = replace(run, seconds=run.seconds + clock(device) - started)
            if trainer.step == check:
                run.checkpoints.append(model.state_dict())
                run.curve.append(validation.score(model).value(validation.metric))
                run = run if keep_all else run.keeping(run.best, len(run.curve))
            if snapshot.due(final=(final := trainer.step == recipe.steps)):
                snapshot.save({"run": run.as_tree(), "trainer": not final and trainer.state_dict()})
            env.progress(trainer.step / recipe.steps)
    return run


def validated(
    env: Environment, students: Sequence[ModelFactory], option: Option, seed: int, checks: int = 1
) -> Check:
    """Train fresh students for the sake of a choice, and return their mean validation scores."""
    scores = []
    for number, student in enumerate(students):
        own = env.step(number, len(students))
        run = fit(own, student, *option, seed=_CHOICE_SEED + seed, checks=checks)
        scores.append(env.validation.check(run.model(student, env.device)))
    return Check(*map(fmean, zip(*scores, strict=True)))
