"""Training a fresh student on a summary, a sample or the full data, tuning it, and scoring it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch

from farzi.data.dataset import Dataset, Part
from farzi.experiments.tuning import Option
from farzi.models.factory import ModelFactory
from farzi.runtime.progress import Progress, portion, silent
from farzi.runtime.snapshots import Snapshot
from farzi.scoring.collapse import Collapse, measure_layers
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import Scores, signed
from farzi.training.fitting import CHECKS, Trajectory, fit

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
    collapse: dict[str, Collapse]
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
        collapse = {layer: Collapse(*measures) for layer, measures in tree["collapse"].items()}
        return cls(**{**tree, "scores": scores, "collapse": collapse})


def evaluate_student(
    dataset: Dataset,
    factory: ModelFactory,
    options: Sequence[Option],
    *,
    seed: int,
    masked: bool,
    device: torch.device,
    lr_scales: Sequence[float] = (1.0,),
    checks: int = CHECKS,
    collapse: Mapping[str, Any] | None = None,
    progress: Progress = silent,
    snapshot: Snapshot | None = None,
) -> Outcome:
    """Let validation choose among the options, then among the multiples of the best one's rate.

    The score under the recipe uses no validation data, so it comes from the first option, at the
    scale nearest to 1. `collapse` holds the options of `measure_layers`; without it no layer is
    measured. A student that diverges gets the worst scores.
    """
    checker, snapshot = Evaluator.for_checks(dataset, masked, device), snapshot or Snapshot()
    usual, *others = sorted(lr_scales, key=lambda scale: abs(math.log(scale)))
    runs: list[Trajectory] = []

    def train(option: Option, scale: float) -> None:
        done, count = len(runs), len(options) + len(others)
        run = fit(
            factory,
            *option.scaled(scale),
            checker,
            seed=seed,
            checks=checks,
            progress=portion(progress, done / count, (done + 1) / count),
            snapshot=snapshot.part(done),
        )
        runs.append(run)

    def best_place() -> int:
        values = [signed(run.metric, run.value) for run in runs]
        return values.index(max(values))

    for option in options:
        train(option, usual)
    chosen = options[best_place()]
    for scale in others:
        train(chosen, scale)
    best, plain = runs[best_place()], runs[0]

    evaluators = {part: Evaluator(dataset, part, masked, device) for part in PARTS}
    model = best.model(factory, device)
    stopped = final = {part: each.score(model) for part, each in evaluators.items()}
    if best is not plain or best.best < len(best.curve):
        last = plain.model(factory, device, -1)
        final = {part: each.score(last) for part, each in evaluators.items()}
    return Outcome(
        scores={"validation": stopped, "recipe": final},
        lr={"validation": best.recipe.lr, "recipe": plain.recipe.lr},
        steps={"validation": best.steps[best.best], "recipe": plain.recipe.steps},
        curve=list(zip(best.steps[1:], best.curve, strict=True)),
        parameters=sum(parameter.numel() for parameter in model.module.parameters()),
        seconds=best.seconds,
        collapse=measure_layers(model, dataset, **collapse) if collapse else {},
    )
