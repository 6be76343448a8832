"""Training a fresh model to the end of its recipe, with checks on the validation data."""

import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from time import perf_counter

import torch

from farzi.devices import memory_advice
from farzi.engine.layout import Weights
from farzi.evaluation.examiner import Examiner
from farzi.evaluation.metrics import merit
from farzi.models.architecture import Architecture
from farzi.models.base import SequenceModel
from farzi.models.registry import build_model
from farzi.progress import Progress, silent
from farzi.training.learner import Learner
from farzi.training.lessons import Lesson
from farzi.training.recipe import Recipe
from farzi.training.snapshots import Snapshot, read_tree, write_tree

_STEPS_AT_ONCE = 25  # between reports of progress


@dataclass(frozen=True)
class Trajectory:
    """A training run: its weights at the start and at each check."""

    architecture: Architecture
    recipe: Recipe
    context: int
    seed: int
    steps: list[int]
    checkpoints: list[Weights]
    metric: str
    curve: list[float]
    """The validation metric at each checkpoint but the first."""
    seconds: float
    """Spent on training, without the checks."""

    @property
    def best(self) -> int:
        """The checkpoint that validation chooses."""
        merits = [merit(self.metric, value) for value in self.curve]
        return 1 + merits.index(max(merits))

    @property
    def best_merit(self) -> float:
        return merit(self.metric, self.curve[self.best - 1])

    @property
    def parameters(self) -> int:
        return sum(tensor.numel() for tensor in self.checkpoints[0].values())

    def model(self) -> SequenceModel:
        """The module to run the checkpoints in."""
        embedding = self.checkpoints[0]["embedding"]
        model = build_model(self.architecture, len(embedding), self.context, self.seed)
        return model.to(embedding.device)

    def to(self, device: torch.device | str) -> "Trajectory":
        moved = [{name: w.to(device) for name, w in each.items()} for each in self.checkpoints]
        return replace(self, checkpoints=moved)

    def save(self, path: Path) -> None:
        write_tree(path, asdict(self))

    @classmethod
    def load(cls, path: Path, device: torch.device) -> "Trajectory":
        tree = read_tree(path, "trajectory", device)
        tree.update(
            architecture=Architecture(**tree["architecture"]), recipe=Recipe(**tree["recipe"])
        )
        return cls(**tree)


def load_trajectories(folder: Path, device: torch.device) -> list[Trajectory]:
    return [Trajectory.load(path, device) for path in sorted(folder.glob("[0-9]*.safetensors"))]


def fit(
    architecture: Architecture,
    lesson: Lesson,
    recipe: Recipe,
    validation: Examiner,
    *,
    seed: int,
    checks: int,
    progress: Progress = silent,
    snapshot: Snapshot | None = None,
) -> Trajectory:
    """Train from fresh random weights, on the lesson alone.

    Checks are closer together at the start, where a model trained on a small sample is at its best.
    """
    snapshot = snapshot or Snapshot()
    learner = Learner.fresh(architecture, lesson, recipe, seed, validation.device)
    steps = sorted({math.ceil(recipe.steps * check**2 / checks**2) for check in range(checks + 1)})
    run = snapshot.load(validation.device)
    if run is None:
        run = {"checkpoints": [learner.weights], "curve": [], "seconds": 0.0}
    else:
        learner.restore(run.pop("learner"))
    with memory_advice("the recipe's batch_events or context, or set its candidates"):
        while learner.step < recipe.steps:
            started, check = perf_counter(), steps[len(run["checkpoints"])]
            learner.train(lesson, min(_STEPS_AT_ONCE, check - learner.step))
            run["seconds"] += perf_counter() - started
            if learner.step == check:
                run["checkpoints"].append(learner.weights)
                scores = validation.score_model(learner.model, learner.weights)
                run["curve"].append(scores.value(validation.metric))
            snapshot.save({**run, "learner": learner.memory()}, final=learner.step == recipe.steps)
            progress(learner.step / recipe.steps)
    return Trajectory(
        architecture, recipe, lesson.context, seed, steps, metric=validation.metric, **run
    )
