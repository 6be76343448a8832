"""The report of closed-form distillation."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from farzi.report.figures import for_page, new_figure, with_legend
from farzi.report.templates import render
from farzi.research.ridge.storage import RidgeSet

BASELINES = ("full", "random", "kip")

_MOST_IMAGES = 10  # in a row


def headline(table: pd.DataFrame) -> tuple[str, dict[str, float]]:
    """Describe the smallest closed-form set of the first features that have one."""
    exact = table[~table.method.isin(BASELINES) & table.accuracy.notna()]
    row = exact[exact.features == exact.features.iloc[0]].sort_values("per_class").iloc[0]
    full = table[(table.method == "full") & (table.features == row.features)].iloc[0]
    sentence = (
        f"With {row.per_class} {'point' if row.per_class == 1 else 'points'} a class, ridge "
        f"regression on {row.features} features reaches {row.accuracy:.2f}% test accuracy; the "
        f"full data gives {full.accuracy:.2f}%."
    )
    numbers = {
        "accuracy_distilled": row.accuracy,
        "accuracy_full": full.accuracy,
        "weight_error": row.weight_error,
    }
    return sentence, {name: float(value) for name, value in numbers.items()}


def render_ridge(
    table: pd.DataFrame, sets: dict[str, RidgeSet], about: dict[str, Any], plots: Path
) -> str:
    """Fill the page from a row for each trial, and from the `sets` to show by their titles."""
    return render(
        "ridge.html",
        about=about,
        sentence=headline(table)[0],
        rows=table.to_dict("records"),
        quality=for_page(lambda: _quality(table), plots / "quality.png"),
        images=for_page(lambda: _images(sets), plots / "images.png"),
    )


def _quality(table: pd.DataFrame) -> Figure:
    figure, panels = new_figure(table.features.nunique())
    for axes, (features, rows) in zip(panels, table.groupby("features", sort=False), strict=True):
        for place, (method, line) in enumerate(rows.groupby("method", sort=False)):
            if method == "full":
                axes.axhline(line.accuracy.iloc[0], color="#222222", lw=1, label="full data")
            else:
                marker = "osD^v"[place - 1]
                axes.plot(line.per_class, line.accuracy, marker=marker, mfc="none", label=method)
        sizes = rows.per_class.dropna().unique().astype(int)
        axes.set(title=features, xlabel="Points a class", xscale="log")
        axes.set_xticks(sizes, map(str, sizes))
        axes.minorticks_off()
    panels[0].set_ylabel("Test accuracy, %")
    return with_legend(figure)


def _images(sets: dict[str, RidgeSet]) -> Figure | None:
    """The first samples of each set, if samples are images or square vectors."""
    shape = next(iter(sets.values())).x.shape[1:]
    side = math.isqrt(shape[0])
    shape = (side, side) if shape == (side**2,) and side >= 8 else shape
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        return None
    figure = Figure(figsize=(9, 0.75 * len(sets)), layout="constrained")
    for place, (title, each) in enumerate(sets.items()):
        pictures = each.x[:_MOST_IMAGES].reshape(-1, *shape[:2], math.prod(shape[2:]))
        low, high = np.percentile(pictures, [1, 99], axis=(1, 2, 3), keepdims=True)
        scaled = np.clip((pictures - low) / np.maximum(high - low, 1e-12), 0, 1)
        axes = figure.add_subplot(len(sets), 1, place + 1, xticks=[], yticks=[], frame_on=False)
        axes.imshow(np.hstack(list(scaled)), cmap="gray", interpolation="nearest")
        axes.set_ylabel(title, rotation=0, ha="right", va="center")
    return figure
