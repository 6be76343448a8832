"""Fitting `loss = E + B/size^beta`, with `+ A/params^alpha` where model sizes vary."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from farzi.errors import require

Floats = NDArray[np.float64]

_HUBER = 1e-3
_LARGEST_EXPONENT = 3.0


@dataclass(frozen=True)
class Points:
    """Measured losses, each with its size of data and perhaps its number of parameters."""

    size: Floats
    loss: Floats
    params: Floats | None = None

    def __post_init__(self) -> None:
        values = np.concatenate([self.loss, *self.axes])
        require(np.all((values > 0) & np.isfinite(values)), "All values must be above 0.")

    @property
    def axes(self) -> list[Floats]:
        """Return the quantities that the loss depends on."""
        return [self.size] if self.params is None else [self.size, self.params]

    @property
    def settings(self) -> NDArray[np.intp]:
        """Number each point's setting. The repeats of one setting are its seeds."""
        return np.unique(np.stack(self.axes, axis=1), axis=0, return_inverse=True)[1].ravel()

    @property
    def spare(self) -> int:
        """Count the distinct settings beyond those that the law's constants use up."""
        along = min(len(np.unique(axis)) for axis in self.axes) - 3
        overall = len(np.unique(self.settings)) - 1 - 2 * len(self.axes)
        return along if along < 0 else overall

    def where(self, chosen: NDArray[np.bool_] | NDArray[np.intp]) -> "Points":
        """Keep only the chosen points."""
        params = None if self.params is None else self.params[chosen]
        return Points(self.size[chosen], self.loss[chosen], params)


@dataclass(frozen=True)
class Law:
    """The law `loss = E + B/size^beta`, with `+ A/params^alpha` if it has those constants."""

    E: float
    B: float
    beta: float
    A: float | None = None
    alpha: float | None = None

    @property
    def constants(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def floor(self, params: Floats | float | None) -> Floats:
        """Return the loss with unlimited data."""
        if self.A is None or self.alpha is None or params is None:
            return np.asarray(self.E)
        return np.asarray(self.E + self.A / np.power(params, self.alpha))

    def predict(self, size: Floats | float, params: Floats | float | None = None) -> Floats:
        """Return the loss that the law gives."""
        return np.asarray(self.floor(params) + self.B / np.power(size, self.beta))

    def size_for(self, loss: float, params: float | None = None) -> float:
        """Return the size at which the law reaches `loss`, or infinity if it never does."""
        room = loss - float(self.floor(params))
        with np.errstate(over="ignore"):
            return float(np.power(self.B / room, 1 / self.beta)) if room > 0 else np.inf


def _objective(theta: Floats, logs: Floats, log_loss: Floats) -> tuple[float, Floats]:
    """The sum of Huber losses on log loss, and its gradient, scaled to be near 1.

    `theta` is log E, then each term's log coefficient, then each term's exponent.
    """
    scales, exponents = theta[1:].reshape(2, -1, 1)
    floor, terms = np.exp(theta[0]), np.exp(scales - exponents * logs)
    predicted = floor + terms.sum(axis=0)
    residual = np.log(predicted) - log_loss
    clipped = np.clip(residual, -_HUBER, _HUBER)
    pull = clipped / predicted
    gradient = np.concatenate([[floor * pull.sum()], terms @ pull, -(terms * logs) @ pull])
    return float(clipped @ (residual - clipped / 2)) / _HUBER, gradient / _HUBER


def fit_law(points: Points, near: Law | None = None) -> tuple[Law, float]:
    """Return the best law and its objective. The search starts from a grid, or from `near`."""
    require(
        points.spare >= 0,
        "Too few points: the law needs three different sizes, and with params also three different "
        "params and five points.",
    )
    logs = np.log(np.stack(points.axes))
    centre = logs.mean(axis=1)  # Centring makes the constants nearly independent.
    count, top = len(logs), float(np.log(points.loss.max()))
    if near is None:
        floors = points.loss.min() * np.array([0.3, 0.9, 0.99])
        starts = [
            np.array(
                [np.log(floor), *[np.log((points.loss.mean() - floor) / count)] * count, *slopes]
            )
            for floor in floors
            for slopes in itertools.product((0.1, 0.4, 1.0), repeat=count)
        ]
    else:
        scales, slopes = np.array([*near.constants.values()][1:]).reshape(-1, 2).T
        # From a floor near zero the search could not move, as its gradient is near zero too.
        floor = max(near.E, 0.1 * points.loss.min())
        starts = [np.array([np.log(floor), *(np.log(scales) - slopes * centre), *slopes])]
    bounds = [(top - 30, top + 1)] * (1 + count) + [(1e-3, _LARGEST_EXPONENT)] * count
    arguments = logs - centre[:, None], np.log(points.loss)
    options = {"ftol": 1e-14, "gtol": 1e-10, "maxiter": 1000}
    best = min(
        (
            optimize.minimize(
                _objective, start, arguments, "L-BFGS-B", True, bounds=bounds, options=options
            )
            for start in starts
        ),
        key=lambda result: float(result.fun),
    )
    scales, slopes = best.x[1:].reshape(2, -1)
    terms = np.stack([np.exp(scales + slopes * centre), slopes], axis=1).ravel()
    return Law(float(np.exp(best.x[0])), *terms.tolist()), float(best.fun) * _HUBER
