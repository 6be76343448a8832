"""Quality against a student's cost, for summaries and for the full data."""

from typing import Any

import numpy as np
import pandas as pd

from farzi.research.scaling.law import Law, Points, fit_law
from farzi.scoring.metrics import Floats

_FEWEST_COSTS = 3  # The law has three constants.
_GRID = 200
_STEPS = r" (?:student_steps|recipe\.steps)=\d+"


def compare_costs(runs: pd.DataFrame, metric: str) -> list[dict[str, Any]]:
    """Fit `error = E + B/cost^beta` to each series of summaries, and to the full data cut short.

    `runs` has a row for each training, with its validation `metric`. The error is the perplexity,
    or what a ranking metric lacks of 100. Nothing is said of costs that were not measured on both.
    """
    runs = runs.assign(error=as_error(runs[metric].to_numpy(float), metric), series=_curves(runs))
    runs = runs[runs.cost.notna() & np.isfinite(runs.error) & (runs.error > 0)]
    found = []
    for student, own in runs.groupby("student_settings", sort=False):
        real = own[own.method.isin(["equal-cost", "full"])]
        for series, rows in own[own.form.notna()].groupby("series", sort=False):
            ends = max(rows.cost.min(), real.cost.min()), min(rows.cost.max(), real.cost.max())
            if min(rows.cost.nunique(), real.cost.nunique()) < _FEWEST_COSTS or ends[0] >= ends[1]:
                continue
            (law, fitted), (rival, full_data) = _fitted(rows), _fitted(real)
            costs = np.geomspace(float(ends[0]), float(ends[1]), _GRID)
            ahead = law.predict(costs) < rival.predict(costs)
            edges = np.flatnonzero(np.diff(ahead, prepend=False, append=False)).reshape(-1, 2)
            found.append(
                {
                    "label": f"{series} ({student})",
                    "method": rows.method.iloc[0],
                    "summary": fitted,
                    "full_data": full_data,
                    "costs": [costs[0], costs[-1]],
                    "wins": [[costs[first], costs[end - 1]] for first, end in edges],
                }
            )
    return found


def as_error(values: Floats, metric: str) -> Floats:
    """Turn scores into errors, which fall as a model gets better, or errors back into scores."""
    return values if metric == "perplexity" else 100 - values


def _curves(runs: pd.DataFrame) -> "pd.Series[str]":
    """Name each training's curve. Summaries of one size that differ only in steps share one."""
    common = runs.series.str.replace(_STEPS, "", regex=True)
    return common.where(common == runs.series, common + " " + runs["size"])


def _fitted(rows: pd.DataFrame) -> tuple[Law, dict[str, Any]]:
    measured = rows[["cost", "error"]].to_numpy(float)
    law, _ = fit_law(Points(*measured.T))
    return law, {"law": law.constants, "measured": measured.tolist()}
