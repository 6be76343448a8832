"""The full-data model that a distilled set must reproduce, and the closed form that does it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import linalg

from farzi.config.ridge import Mode
from farzi.data.dataset import Integers
from farzi.errors import require
from farzi.research.ridge import algebra
from farzi.research.ridge.algebra import Moments
from farzi.research.ridge.features import FeatureMap
from farzi.scoring.metrics import Floats

TOLERANCE = 1e-6
"""This is the largest relative error of the refitted weights that counts as exact."""

MOST_VALUES = 1 << 29
"""One matrix may hold this many values, which take 4 GB."""

_CHUNK = 4096  # samples whose features are held at once
_HELD_OUT = 6  # One training sample in this many chooses alpha.
_INDEPENDENT = 1e-6  # A sample adds a direction if this share of the largest length is new.


class Distilled(NamedTuple):
    """A small set of inputs and targets, and the regulariser with which to fit it."""

    x: Floats  # (samples, inputs)
    y: Floats  # (samples, classes)
    alpha: float


@dataclass(frozen=True)
class Problem:
    """The training data with its feature map, and the ridge model that a small set must give."""

    x: Floats  # (samples, inputs)
    y: Integers  # class numbers, from 0
    features: FeatureMap
    moments: Moments
    alpha: float
    weights: Floats  # (features, classes)

    @classmethod
    def fit(
        cls, x: Floats, y: Integers, features: FeatureMap, alpha: float | Literal["auto"], seed: int
    ) -> "Problem":
        """Fit the model of all the data. With `auto`, held-out rows choose the regulariser."""
        require(alpha == "auto" or 0 <= alpha < math.inf, "alpha must be 0 or more, or auto.")
        require((y.max() + 1) ** 2 <= MOST_VALUES, f"{y.max() + 1:,} classes are too many.")
        order = np.random.default_rng(seed).permutation(len(x))
        held = order[: len(x) // _HELD_OUT] if alpha == "auto" else order[:0]
        moments = _moments(x, y, features, np.sort(order[len(held) :]))
        if alpha == "auto":
            require(len(held), f"alpha auto needs {_HELD_OUT} samples or more: give a number.")
            alphas = list(np.trace(moments.gram) / len(moments.gram) * np.logspace(0, -8, 9))
            fits = np.stack(moments.fits(alphas))
            alpha = float(alphas[_best_fit(fits, features, x, y, held)])
            moments = Moments(*map(np.add, moments, _moments(x, y, features, held)))
        (weights,) = moments.fits([alpha])
        require(weights.any(), "The full-data model is all zeros: its features carry nothing.")
        return cls(x, y, features, moments, alpha, weights)

    @property
    def classes(self) -> int:
        return int(self.weights.shape[1])

    def distill(self, per_class: int, mode: Mode, alpha: float, seed: int) -> Distilled:
        """Solve in closed form. It may be wrong where features cannot be inverted: see `refit`."""
        require(0 <= alpha < math.inf, "distilled_alpha must be 0 or more.")
        random, obstacle = np.random.default_rng(seed), self.features.obstacle
        require(
            per_class * self.classes * max(self.x.shape[1], len(self.weights)) <= MOST_VALUES,
            f"{per_class:,} points a class would not fit in memory: ask for fewer.",
        )
        rows = self.sample(per_class, random)
        if mode == "labels-only":
            spanning = self._spanning(rows)
            rows = np.concatenate([spanning, rows[~np.isin(rows, spanning)]])[: len(rows)]
            x = self.x[rows]
            return Distilled(x, algebra.labels_for(self.features(x), self.weights, alpha), alpha)
        require(not obstacle, f"These features cannot be inverted: {obstacle}. {self.other_route}")
        near, labels = self.x[rows], np.eye(self.classes)[self.y[rows]]
        if mode == "noise":
            near = random.normal(0, np.sqrt(np.mean(near**2)), near.shape)
        anchors = self.features(near)
        if mode == "real":
            fitted = algebra.labels_for(anchors, self.weights, alpha)
            labels = fitted if np.linalg.cond(fitted) < 1 / _INDEPENDENT else labels
        wanted = algebra.ridge_operator(anchors, alpha)
        operator = algebra.nearest_operator(self.weights, labels, wanted)
        features, scale = algebra.features_of(operator, alpha, self.features.limit)
        return Distilled(self.features.invert(features, near), scale * labels, alpha)

    def refit(self, distilled: Distilled) -> Floats:
        """Return the weights that someone who has only the distilled set gets."""
        features = self.features(distilled.x)
        if not np.isfinite(features).all():
            return np.full_like(self.weights, np.nan)
        return algebra.plain_ridge_operator(features, distilled.alpha) @ distilled.y

    def check(self, refitted: Floats, mode: Mode, tolerance: float = TOLERANCE) -> float:
        """Return the relative error of the refitted weights, and refuse one above `tolerance`."""
        error = algebra.relative_error(refitted, self.weights)
        cause = f"These features cannot be inverted that exactly. {self.other_route}"
        if mode == "labels-only":
            cause = f"Its samples must span the features: {self._enough}, or raise the tolerance."
        require(error <= tolerance, f"A model refitted on this set is {error:.1e} off. {cause}")
        return error

    def accuracy(self, weights: Floats, x: Floats, y: Integers) -> float:
        """Return the percentage of these samples that `weights` classify rightly."""
        return float(100 * np.mean(scores_of(self.features, weights, x).argmax(axis=1) == y))

    def sample(self, per_class: int, random: np.random.Generator) -> Integers:
        """Draw rows that take the classes in turn. A class with too few repeats its own."""
        members = (np.flatnonzero(self.y == each) for each in range(self.classes))
        return np.stack([np.resize(random.permutation(m), per_class) for m in members], 1).ravel()

    def alpha_for(self, rows: Integers, seed: int) -> float:
        """Return the regulariser with which a fit to `rows` does best on other training samples."""
        others = np.random.default_rng(seed).permutation(np.setdiff1d(np.arange(len(self.x)), rows))
        held = others[: max(1, len(self.x) // _HELD_OUT)]
        if not len(held):
            return self.alpha
        features, labels = self.features(self.x[rows]), np.eye(self.classes)[self.y[rows]]
        alphas = [*np.square(features).sum(axis=0).mean() * np.logspace(3, -6, 10), self.alpha]
        fits = np.stack([algebra.ridge_operator(features, alpha) @ labels for alpha in alphas])
        return float(alphas[_best_fit(fits, self.features, self.x, self.y, held)])

    @property
    def other_route(self) -> str:
        """Return the advice for features that cannot be inverted."""
        return f"Use the mode labels-only, and {self._enough}."

    @property
    def _enough(self) -> str:
        return f"ask for up to {-(-len(self.weights) // self.classes)} points a class"

    def _spanning(self, first: Integers) -> Integers:
        """As few rows as span the features of all, preferring `first`; at most as many as it."""
        chosen, candidates = first[:0], first
        basis, longest = np.zeros((len(self.weights), 0)), 0.0

        def remainder(rows: Integers) -> Floats:
            features = self.features(self.x[rows])
            return features - features @ basis @ basis.T

        while len(chosen) < min(len(first), len(self.weights)):
            if len(chosen):
                lengths = [
                    np.linalg.norm(remainder(r), axis=1) for r in _chunks(np.arange(len(self.x)))
                ]
                candidates = np.argsort(-np.concatenate(lengths))[: 4 * len(self.weights)]
            vectors, triangle, order = linalg.qr(
                remainder(candidates).T, mode="economic", pivoting=True
            )
            longest = longest or abs(triangle[0, 0])
            new = int(np.sum(np.abs(np.diag(triangle)) > _INDEPENDENT * longest))
            if not new:
                break
            chosen = np.concatenate([chosen, candidates[order[:new]]])
            basis = np.linalg.qr(np.hstack([basis, vectors[:, :new]]))[0]
        return chosen


def scores_of(features: FeatureMap, weights: Floats, x: Floats) -> Floats:
    """Return each sample's score for each class."""
    return np.vstack([features(x[rows]) @ weights for rows in _chunks(np.arange(len(x)))])


def _best_fit(fits: Floats, features: FeatureMap, x: Floats, y: Integers, held: Integers) -> int:
    """Return the place of the fit that gets the most of the `held` rows right."""
    right = sum(
        ((features(x[rows]) @ fits).argmax(axis=-1) == y[rows]).sum(axis=-1)
        for rows in _chunks(held)
    )
    return int(np.argmax(right))


def _chunks(rows: Integers) -> Iterator[Integers]:
    return (rows[first : first + _CHUNK] for first in range(0, len(rows), _CHUNK))


def _moments(x: Floats, y: Integers, features: FeatureMap, rows: Integers) -> Moments:
    width, classes = features(x[:1]).shape[1], np.arange(y.max() + 1)
    gram, cross = np.zeros((width, width)), np.zeros((width, len(classes)))
    for chunk in _chunks(rows):
        mapped = features(x[chunk])
        gram += mapped.T @ mapped
        cross += mapped.T @ (y[chunk, None] == classes)
    require(np.isfinite(gram).all(), "The features are not finite, or too large: scale the inputs.")
    return Moments(gram, cross)
