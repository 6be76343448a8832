"""Closed-form distillation as a scikit-learn estimator."""

import math
from dataclasses import replace
from numbers import Integral, Real
from os import PathLike
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from farzi.config.ridge import FeatureSettings, Mode
from farzi.errors import require
from farzi.research.ridge.features import FeatureMap, Transformed, build_network
from farzi.research.ridge.problem import MOST_VALUES, TOLERANCE, Problem, scores_of
from farzi.research.ridge.storage import RidgeSet
from farzi.scoring.metrics import Floats


class RidgeDistiller(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Finds a few samples on which ridge regression gives the model of all the data.

    The model is `Ridge(fit_intercept=False)` on `map_features(X)` with one-hot targets. A set whose
    refitted model is not that one is refused. The set is not private.

    Args:
        per_class: the distilled samples for each class.
        features: `linear`, `leaky-relu`, `conv`, `fourier` or `deep-linear`; a `FeatureSettings`;
            or any scikit-learn transformer.
        mode: `real` stays close to real samples, `noise` starts from noise, and `labels-only`
            keeps real samples as they are.
        alpha: the full-data model's regulariser. `auto` chooses it on a sixth of the samples.
        distilled_alpha: the regulariser with which the distilled set is to be fitted.
        tol: the largest `weight_error_` to accept.
        random_state: for the features and the samples.

    Attributes:
        X_, Y_: the distilled samples, and their real-valued targets with a column for each class.
        classes_: the class of each column.
        coef_, full_coef_: (classes, features), fitted on the distilled set and on all the data.
        weight_error_: the distance between those two, relative to the second.
        alpha_: the full-data regulariser that was used.
    """

    def __init__(
        self,
        per_class: int = 1,
        *,
        features: Any = "linear",
        mode: Mode = "real",
        alpha: float | Literal["auto"] = 1.0,
        distilled_alpha: float = 0.0,
        tol: float = TOLERANCE,
        random_state: Any = 0,
    ) -> None:
        self.per_class = per_class
        self.features = features
        self.mode = mode
        self.alpha = alpha
        self.distilled_alpha = distilled_alpha
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Distil `X`, which has a sample in each row: a vector or an image."""
        self._check_settings()
        X, y = validate_data(self, X, y, dtype=np.float64, allow_nd=True)
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        require(len(self.classes_) >= 2, "The labels hold 1 class: give two or more.")
        random = self.random_state
        self.seed_ = int(
            random if isinstance(random, Integral) else check_random_state(random).randint(2**31)
        )
        self.settings_, self._map = feature_map(self.features, X, y, self.seed_)
        problem = Problem.fit(X.reshape(len(X), -1), numbers, self._map, self.alpha, self.seed_)
        distilled = problem.distill(self.per_class, self.mode, self.distilled_alpha, self.seed_)
        refitted = problem.refit(distilled)
        self.weight_error_ = problem.check(refitted, self.mode, self.tol)
        self.X_, self.Y_ = distilled.x.reshape(-1, *X.shape[1:]), distilled.y
        self.coef_, self.full_coef_, self.alpha_ = refitted.T, problem.weights.T, problem.alpha
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Floats, Floats]:
        """Fit, and return `X_` and `Y_`."""
        self.fit(X, y)
        return self.X_, self.Y_

    def save(self, path: str | PathLike[str]) -> None:
        """Write the file that `RidgeSet.load` reads."""
        check_is_fitted(self)
        require(self.settings_, "A file cannot hold your transformer: store X_ and Y_ beside it.")
        assert self.settings_
        classes = np.array(self.classes_.tolist())
        RidgeSet(self.X_, self.Y_, self.distilled_alpha, classes, self.settings_, self.seed_).save(
            path
        )

    def map_features(self, X: Any) -> Floats:
        """Return the features on which the ridge model is fitted."""
        return self._map(self._rows(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """Classify with the model that was fitted on the distilled set."""
        rows = self._rows(X)
        classes: NDArray[Any] = self.classes_[scores_of(self._map, self.coef_.T, rows).argmax(1)]
        return classes

    def _rows(self, X: Any) -> Floats:
        check_is_fitted(self)
        rows: Floats = validate_data(self, X, dtype=np.float64, allow_nd=True, reset=False)
        shape = self.X_.shape[1:]
        require(rows.shape[1:] == shape, f"Samples must be {shape}, not {rows.shape[1:]}.")
        return rows.reshape(len(rows), -1)

    def _check_settings(self) -> None:
        modes = get_args(Mode)
        require(self.mode in modes, f"Unknown mode {self.mode!r}: use {', '.join(modes)}.")
        require(
            isinstance(self.per_class, Integral) and self.per_class >= 1,
            "per_class must be a whole number above 0.",
        )
        for name in ("distilled_alpha", "tol", *["alpha"] * (self.alpha != "auto")):
            value = getattr(self, name)
            require(
                isinstance(value, Real) and 0 <= float(value) < math.inf,
                f"{name} must be a number, 0 or more.",
            )


def feature_map(
    features: Any, x: Floats, y: Any, seed: int
) -> tuple[FeatureSettings | None, FeatureMap]:
    """Return the map for these samples, and for a built-in one the settings that make it."""
    require(0 <= seed < 2**32, "The seed must lie from 0 to 2**32 - 1.")
    rows = x.reshape(len(x), -1)
    if not isinstance(features, str | FeatureSettings):
        require(hasattr(features, "transform"), "features must be a name or a transformer.")
        return None, Transformed(clone(features).fit(rows, y))
    settings = FeatureSettings(features) if isinstance(features, str) else features  # type: ignore[arg-type]
    width = max(settings.width or 0, rows.shape[1] * settings.channels // settings.stride**2)
    require(
        width**2 <= MOST_VALUES,
        f"{width:,} features need a matrix of {8 * width**2 / 1e9:,.0f} GB. Use fewer.",
    )
    if settings.kind == "fourier" and settings.bandwidth is None:
        settings = replace(settings, bandwidth=float(np.sqrt(rows.var(axis=0).sum())) or 1.0)
    return settings, build_network(settings, x.shape[1:], seed)
