"""Training a fresh student on a summary, a sample or the full data, and scoring it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch

from farzi.data.dataset import Dataset, Part
from farzi.data.samplers import Windows
from farzi.evaluation.collapse import Collapse, measure_layers
from farzi.evaluation.examiner import Examiner
from farzi.evaluation.metrics import Scores
from farzi.models.architecture import Architecture
from farzi.progress import Progress, portion, silent
from farzi.synthesis.lesson import SummaryLesson
from farzi.synthesis.summary import Summary
from farzi.training.fitting import fit
from farzi.training.lessons import Lesson, RealLesson
from farzi.training.recipe import Recipe
from farzi.training.snapshots import Snapshot

Stopping = Literal["validation", "recipe"]
Material = Summary | Windows | None
"""What a student trains on: a summary, a sample of real windows, or all the training data."""

PARTS: tuple[Part, ...] = ("validation", "test")


@dataclass(frozen=True)
class Outcome:
    """A trained student's scores: stopped where validation was best, and at the recipe's end."""

    scores: dict[tuple[Stopping, Part], Scores]
    lr: dict[Stopping, float]
    steps: dict[Stopping, int]
    curve: dict[int, float]
    parameters: int
    seconds: float
    collapse: dict[str, Collapse]
    """Of each measured layer, where validation was best."""


def evaluate_student(
    dataset: Dataset,
    material: Material,
    recipe: Recipe,
    architecture: Architecture,
    *,
    seed: int,
    masked: bool,
    device: torch.device,
    lr_scales: Sequence[float] = (1.0,),
    checks: int = 8,
    collapse: Mapping[str, Any] | None = None,
    progress: Progress = silent,
    snapshot: Snapshot | None = None,
) -> Outcome:
    """Every kind of material gets the same tuning: validation chooses among `lr_scales`.

    The score under the recipe uses no validation data, so it comes from the scale nearest to 1.
    `collapse` holds the options of `measure_layers`; without it no layer is measured.
    """
    lesson: Lesson
    if isinstance(material, Summary):
        lesson = SummaryLesson(material.to(device), recipe)
    else:
        lesson = RealLesson(dataset, recipe, device, material)
    checker = Examiner.for_checks(dataset, masked, device)
    runs = [
        fit(
            architecture,
            lesson,
            replace(recipe, lr=recipe.lr * scale),
            checker,
            seed=seed,
            checks=checks,
            progress=portion(progress, place / len(lr_scales), (place + 1) / len(lr_scales)),
            snapshot=(snapshot or Snapshot()).part(place),
        )
        for place, scale in enumerate(lr_scales)
    ]
    best = max(runs, key=lambda run: run.best_merit)
    plain = min(runs, key=lambda run: abs(run.recipe.lr - recipe.lr))
    model, stopped, final = best.model(), best.checkpoints[best.best], plain.checkpoints[-1]
    scores: dict[tuple[Stopping, Part], Scores] = {}
    for part in PARTS:
        examiner = Examiner(dataset, part, masked, device)
        scores["validation", part] = scored = examiner.score_model(model, stopped)
        scores["recipe", part] = scored if final is stopped else examiner.score_model(model, final)
    steps: dict[Stopping, int] = {"validation": best.steps[best.best], "recipe": recipe.steps}
    curve = dict(zip(best.steps[1:], best.curve, strict=True))
    lr: dict[Stopping, float] = {"validation": best.recipe.lr, "recipe": plain.recipe.lr}
    layers = measure_layers(model, stopped, dataset, **collapse) if collapse else {}
    return Outcome(scores, lr, steps, curve, best.parameters, best.seconds, layers)
