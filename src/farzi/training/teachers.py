"""Training a teacher on the real data."""

import torch

from farzi.data.dataset import Dataset
from farzi.evaluation.examiner import Examiner
from farzi.models.architecture import Architecture
from farzi.progress import Progress
from farzi.training.fitting import Trajectory, fit
from farzi.training.lessons import RealLesson
from farzi.training.recipe import Recipe
from farzi.training.snapshots import Snapshot

CHECKS = 8
_FIRST_SEED = 100_000  # Apart from the seeds of students, so that none starts where a teacher did.


def train_teacher(
    dataset: Dataset,
    architecture: Architecture,
    recipe: Recipe,
    progress: Progress,
    *,
    seed: int,
    number: int,
    device: torch.device,
    checks: int = CHECKS,
    snapshot: Snapshot | None = None,
) -> Trajectory:
    """Train the `number`-th teacher of the group that `seed` names."""
    return fit(
        architecture,
        RealLesson(dataset, recipe, device),
        recipe,
        Examiner.for_checks(dataset, dataset.masks_seen("auto"), device),
        seed=_FIRST_SEED + 1000 * seed + number,
        checks=checks,
        progress=progress,
        snapshot=snapshot,
    )
