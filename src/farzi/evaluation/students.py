"""Training a fresh student on a summary, a sample or the full data, tuning it, and scoring it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from farzi.config.sections import CollapseSample
from farzi.data.dataset import Part
from farzi.jobs.environment import Environment
from farzi.models.factory import ModelFactory
from farzi.models.model import Predictor
from farzi.scoring.metrics import Scores, signed
from farzi.training.fitting import Trajectory, fit
from farzi.training.tuning import Option

Stopping = Literal["validation", "recipe"]

PARTS: tuple[Part, ...] = ("validation", "test")


@dataclass(frozen=True)
class Outcome:
    """A trained student's scores: stopped where validation was best, and at the recipe's end."""

    scores: dict[Stopping, dict[Part, Scores]]
    lr: dict[Stopping, float]
    steps: dict[Stopping, int]
    curve: list[tuple[int, float]]
    """This is the validation metric at each check of the training that validation chose."""
    parameters: int
    seconds: float
    """This is the time of that one training, without its checks."""
    collapse: dict[str, dict[str, float]]
    """These are the measures of each layer, where validation was best."""

    @property
    def test(self) -> Scores:
        """Return the headline scores: on test data, stopped where validation was best."""
        return self.scores["validation"]["test"]

    @property
    def validation(self) -> float:
        """Return the headline metric at the check that validation chose."""
        return dict(self.curve)[self.steps["validation"]]

    def as_tree(self) -> dict[str, Any]:
        """Return the outcome as lists and dicts of arrays."""
        scores = {
            stopping: {part: vars(each) for part, each in parts.items()}
            for stopping, parts in self.scores.items()
        }
        return {**vars(self), "scores": scores}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "Outcome":
        """Undo `as_tree`."""
        scores = {
            stopping: {part: Scores(**each) for part, each in parts.items()}
            for stopping, parts in tree["scores"].items()
        }
        return cls(**{**tree, "scores": scores})


def train_student(
    env: Environment,
    factory: ModelFactory,
    options: Sequence[Option],
    lr_scales: Sequence[float],
    seed: int,
    checks: int,
    collapse: CollapseSample | None,
) -> dict[str, Any]:
    """Let validation choose among the options, then among the multiples of the best one's rate.

    It returns an `Outcome` as a tree. The score under the recipe uses no validation data, so it
    comes from the first option, at the scale nearest to 1. A student that diverges scores worst.
    """
    usual, *others = sorted(lr_scales, key=lambda scale: abs(math.log(scale)))
    runs: list[Trajectory] = []

    def train(option: Option, scale: float) -> None:
        own = env.step(len(runs), len(options) + len(others))
        runs.append(fit(own, factory, *option.scaled(scale), seed=seed, checks=checks))

    def best_place() -> int:
        values = [signed(run.metric, run.value) for run in runs]
        return values.index(max(values))

    for option in options:
        train(option, usual)
    chosen = options[best_place()]
    for scale in others:
        train(chosen, scale)
    best, plain = runs[best_place()], runs[0]

    stopped = final = scores_of(env, model := best.model(factory, env.device))
    if best is not plain or best.best < len(best.curve):
        final = scores_of(env, plain.model(factory, env.device, -1))
    layers = {}
    if collapse:
        from farzi.research.collapse import measure_layers

        layers = measure_layers(model, env.dataset, collapse)
    return Outcome(
        scores={"validation": stopped, "recipe": final},
        lr={"validation": best.recipe.lr, "recipe": plain.recipe.lr},
        steps={"validation": best.steps[best.best], "recipe": plain.recipe.steps},
        curve=list(zip(best.steps[1:], best.curve, strict=True)),
        parameters=factory.parameters,
        seconds=best.seconds,
        collapse=layers,
    ).as_tree()


def scores_of(env: Environment, predictor: Predictor) -> dict[Part, Scores]:
    """Score a model or an ensemble on all the validation and test events."""
    return {part: env.evaluator(part).score(predictor) for part in PARTS}
