"""Comparing distilled sets, KIP and real samples with the full data, for one feature map."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Literal, NamedTuple

import numpy as np

from farzi.config.ridge import FeatureSettings, Kip, Mode
from farzi.errors import FarziError
from farzi.research.ridge import algebra, kip
from farzi.research.ridge.estimator import feature_map
from farzi.research.ridge.problem import Distilled, Problem
from farzi.research.ridge.storage import RidgeSet
from farzi.research.ridge.vectors import Vectors


class Trial(NamedTuple):
    """The result of one method at one size, or the reason why it has none."""

    method: str
    """This is `full`, `random`, `kip`, or a mode of the closed form."""
    per_class: int | None
    values: dict[str, float]
    """These are the test `accuracy`, `weight_error` and `seconds`, unless it was refused."""
    result: RidgeSet | None = None
    refusal: str = ""


@dataclass(frozen=True)
class Study:
    """Labelled vectors with their full-data model, against which small sets are scored."""

    vectors: Vectors
    problem: Problem
    features: FeatureSettings
    seed: int
    fit_seconds: float

    @classmethod
    def start(
        cls, vectors: Vectors, features: FeatureSettings, alpha: float | Literal["auto"], seed: int
    ) -> "Study":
        """Build the feature map, and fit the model of all the data."""
        started, x = perf_counter(), vectors.x_train
        settings, mapping = feature_map(features, x, None, seed)
        problem = Problem.fit(x.reshape(len(x), -1), vectors.y_train, mapping, alpha, seed)
        return cls(vectors, problem, settings or features, seed, perf_counter() - started)

    def full(self) -> Trial:
        """Score the model of all the data."""
        return Trial("full", None, self._values(self.problem.weights, self.fit_seconds))

    def closed_form(self, per_class: int, mode: Mode, alpha: float, tolerance: float) -> Trial:
        """Distil in closed form, check the result, and score it."""
        started = perf_counter()
        distilled = self.problem.distill(per_class, mode, alpha, self.seed)
        seconds, refitted = perf_counter() - started, self.problem.refit(distilled)
        self.problem.check(refitted, mode, tolerance)
        return Trial(mode, per_class, self._values(refitted, seconds), self._set(distilled))

    def baselines(self, per_class: int, settings: Kip | None) -> Iterator[Trial]:
        """Yield the trials of real samples, with a regulariser of their own, and of KIP."""
        problem, started = self.problem, perf_counter()
        rows = problem.sample(per_class, np.random.default_rng(self.seed))
        alpha = problem.alpha_for(rows, self.seed)
        real = Distilled(problem.x[rows], np.eye(problem.classes)[problem.y[rows]], alpha)
        yield self._baseline("random", per_class, real, started)
        if settings:
            started = perf_counter()
            (x,) = deque(kip.kip_steps(problem, per_class, settings, self.seed), maxlen=1)
            yield self._baseline("kip", per_class, kip.labelled(problem, x, settings), started)

    def trials(
        self,
        sizes: Sequence[int],
        modes: Sequence[Mode],
        alpha: float,
        baseline: Kip | None,
        tolerance: float,
    ) -> Iterator[Trial]:
        """Yield the full data's trial, then every mode's and every baseline's at each size."""
        yield self.full()
        for per_class in sizes:
            for mode in modes:
                try:
                    yield self.closed_form(per_class, mode, alpha, tolerance)
                except FarziError as error:
                    yield Trial(mode, per_class, {}, refusal=str(error))
            yield from self.baselines(per_class, baseline)

    def _baseline(self, method: str, per_class: int, distilled: Distilled, started: float) -> Trial:
        seconds = perf_counter() - started
        values = self._values(self.problem.refit(distilled), seconds)
        return Trial(method, per_class, values, self._set(distilled))

    def _set(self, distilled: Distilled) -> RidgeSet:
        x = distilled.x.reshape(-1, *self.vectors.x_train.shape[1:])
        return RidgeSet(
            x, distilled.y, distilled.alpha, self.vectors.classes, self.features, self.seed
        )

    def _values(self, weights: algebra.Floats, seconds: float) -> dict[str, float]:
        x, y = self.vectors.x_test, self.vectors.y_test
        return {
            "accuracy": self.problem.accuracy(weights, x.reshape(len(x), -1), y),
            "weight_error": algebra.relative_error(weights, self.problem.weights),
            "seconds": seconds,
        }
