"""A fitted law with its evidence: intervals, a held-out check, and the size that a target needs."""

from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from farzi.research.scaling.law import Law, Points, fit_law
from farzi.scoring.metrics import Floats

_NO_FLOOR = 0.01  # of the lowest loss: an E below this only says that no floor is in sight
_WIDEST_RATIO = 10.0  # between the ends of an interval that still determines something


# On arrays this small, threads only wait for one another.
@threadpool_limits.wrap(1)  # type: ignore[untyped-decorator]
def analyse(
    points: Points, *, target_loss: float | None = None, resamples: int = 200, seed: int = 0
) -> dict[str, Any]:
    """Fit the law. Intervals are 95%; whatever they leave open is named under `not_determined`."""
    law, objective = fit_law(points)
    random = np.random.default_rng(seed)
    draws = resamples if points.spare > 0 else 0
    laws = [fit_law(_resample(points, law, random), near=law)[0] for _ in range(draws)]
    intervals = {
        name: _interval([other.constants[name] for other in laws]) for name in law.constants
    }
    result: dict[str, Any] = {
        **law.constants,
        "objective": objective,
        "points": len(points.loss),
        "intervals": intervals,
        "not_determined": [name for name, interval in intervals.items() if _is_wide(interval)],
        "held_out": _held_out(points),
    }
    if _NO_FLOOR * points.loss.min() > law.E and "E" not in result["not_determined"]:
        result["not_determined"].append("E")
    if target_loss is not None:
        params = None if points.params is None else float(points.params.max())
        size = law.size_for(target_loss, params)
        interval = _interval([other.size_for(target_loss, params) for other in laws])
        result["needed"] = {
            "loss": target_loss,
            "size": size if np.isfinite(size) else None,
            "interval": interval,
            "extrapolated": bool(not points.size.min() <= size <= points.size.max()),
        }
        if _is_wide(interval):
            result["not_determined"].append("needed size")
    return result


def _resample(points: Points, law: Law, random: np.random.Generator) -> Points:
    """Draw each setting's seeds again, then add a misfit of the law, drawn from all settings.

    Seeds alone would miss how far the settings lie from the law, and one seed would give no spread.
    """
    settings = points.settings
    counts = np.bincount(settings)
    fitted = law.predict(points.size, points.params)
    residual = np.log(points.loss / fitted)
    misfit = np.bincount(settings, residual) / counts
    own = np.argsort(settings, kind="stable")
    drawn = own[(np.cumsum(counts) - counts)[settings] + random.integers(counts[settings])]
    # A fit takes up some of the misfit, so widen what is left by the freedom that it used.
    shifts = random.choice([*misfit, *-misfit], len(counts)) * np.sqrt(len(counts) / points.spare)
    noise = residual[drawn] - misfit[settings] + shifts[settings]
    return replace(points, loss=fitted * np.exp(noise))


def _interval(values: list[float]) -> list[float | None]:
    """An end is None where it is unbounded."""
    if not values:
        return [None, None]
    ends: Floats = np.quantile(values, [0.025, 0.975], method="nearest")
    return [float(end) if np.isfinite(end) else None for end in ends]


def _is_wide(interval: list[float | None]) -> bool:
    low, high = interval
    return low is None or high is None or high > _WIDEST_RATIO * low


def _held_out(points: Points) -> dict[str, float] | None:
    """Predict the largest size from the others, if they are enough."""
    largest = points.size == points.size.max()
    if largest.all() or points.where(~largest).spare < 0:
        return None
    law, _ = fit_law(points.where(~largest))
    held = points.where(largest)
    predicted, measured = float(law.predict(held.size, held.params).mean()), float(held.loss.mean())
    return {
        "size": float(points.size.max()),
        "predicted": predicted,
        "measured": measured,
        "error_percent": 100 * (predicted - measured) / measured,
    }
