"""Bounding what one user can teach: each teacher leaves out a fold of the users.

What one user alone did is then unknown to one teacher, and labels are capped near the least.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from farzi.data.dataset import Dataset
from farzi.data.samplers import training_only

_HEAVY_USERS, _MOST_TIMES_HEAVY = 0.99, 2


class Fold(NamedTuple):
    """The part of the users that one teacher leaves out."""

    number: int
    folds: int


def without(dataset: Dataset, fold: Fold) -> Dataset:
    """Return the other users' events. Nobody weighs more than twice as much as a heavy user."""
    lengths = dataset.train_end
    users = np.argsort(lengths, kind="stable")[(lengths < 2).sum() :]
    most = _MOST_TIMES_HEAVY * np.quantile(lengths[users], _HEAVY_USERS, method="lower")
    others = training_only(dataset, np.delete(users, slice(fold.number, None, fold.folds)))
    return replace(others, weights=most / np.maximum(lengths, most))
