"""Fitting laws to an evaluation's results."""

import math
from typing import Any

import pandas as pd

from farzi.research.scaling.analysis import analyse
from farzi.research.scaling.law import Points

_SERIES = ["method", "teacher", "variant", "student"]
_FEWEST_SIZES = 4  # three for the law's constants, and one to hold out


def fit_series(runs: pd.DataFrame, share: float, resamples: int) -> list[dict[str, Any]]:
    """Fit a law for each method and student, from one row a run with its validation loss.

    Students that differ only in width share a law, with a term for their parameters, if there are
    at least three. The size needed is that which closes `share` of the gap in loss between
    popularity and the full data.
    """
    popularity = runs.loc[runs.method == "popularity", "cross_entropy"].mean()
    runs = runs.assign(student=runs.student_settings.str.replace(r" width=\d+", "", regex=True))
    full = runs[runs.method == "full"]
    laws = []
    # A student that diverged has no loss to fit, and the full data at equal cost has no size.
    sized = (
        (runs["size"] != "full") & (runs.method != "equal-cost") & (runs.cross_entropy < math.inf)
    )
    for _, series in runs[sized].groupby(_SERIES, sort=False):
        joint = series.student_parameters.groupby(series.student_width).ngroups >= 3
        groups = [series] if joint else [each for _, each in series.groupby("student_width")]
        for rows in groups:
            columns = ["events", "cross_entropy", *(["student_parameters"] if joint else [])]
            points = Points(*rows[columns].to_numpy(float).T)
            if rows.events.nunique() < _FEWEST_SIZES:
                continue
            widest = rows.loc[rows.student_width.idxmax()]
            best = full.loc[
                full.student_settings == widest.student_settings, "cross_entropy"
            ].mean()
            law = analyse(
                points, target_loss=best + (1 - share) * (popularity - best), resamples=resamples
            )
            student = widest.student if joint else widest.student_settings
            laws.append(
                {
                    "label": " ".join(filter(None, [widest.series, f"({student})"])),
                    "method": widest.method,
                    "full_data_loss": best,
                    "measured": rows[columns].to_numpy(float).tolist(),
                    **law,
                }
            )
    return laws
