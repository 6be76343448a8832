"""The report's charts. Each is saved as a PNG file, and returned as SVG for the page."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from farzi.report.figures import for_page, log_sizes, new_figure, with_legend
from farzi.report.results import Results
from farzi.research.scaling.compute import as_error
from farzi.research.scaling.law import Law
from farzi.scoring.metrics import METRIC_NAMES

_COLOURS = {
    "farzi-labelled": "#d55e00",
    "farzi": "#cc79a7",
    "soft-label": "#0072b2",
    "tied-start": "#56b4e9",
    "random": "#8c8c8c",
    "head": "#b5a16b",
    "dc": "#009e73",
    "mm": "#e69f00",
    "mtt": "#7b5ea7",
    "full": "#222222",
    "teachers": "#009e73",
    "popularity": "#8c8c8c",
    "markov": "#b5a16b",
    "recent": "#7b5ea7",
    "neighbours": "#8c6d31",
    "untouched": "#e69f00",
    "equal-cost": "#222222",
}
_REFERENCES = {
    "full": ("full data", "-"),
    "teachers": ("teachers", "--"),
    "popularity": ("popularity", ":"),
    "markov": ("Markov chain", ":"),
    "recent": ("recent, then Markov", "-."),
    "neighbours": ("counts of nearby items", "-."),
    "untouched": ("untouched", "--"),
}
_RING: dict[str, Any] = {"marker": "o", "ms": 15, "mfc": "none", "mec": "#d1242f", "ls": "none"}
_MARKERS = "osD^vP*X"


def refinement_curves(index: list[dict[str, Any]]) -> pd.DataFrame:
    """Return each refined summary's validation metric at each check."""
    rows = [
        (entry["name"], step, value)
        for entry in index
        for step, value in zip(
            entry["history"]["check_steps"], entry["history"]["check_values"], strict=True
        )
    ]
    return pd.DataFrame(rows, columns=["summary", "outer_step", "value"])


def draw_charts(
    results: Results,
    index: list[dict[str, Any]],
    scaling: dict[str, Any],
    answer: str,
    folder: Path,
) -> dict[str, str]:
    """Draw every chart that the results allow, and return each as SVG by its name."""
    charts: dict[str, Callable[[], Figure | None]] = {
        "quality": partial(_quality, results, answer, "events", "Training events"),
        "bytes": partial(_quality, results, answer, "bytes", "Bytes, decoder included"),
        "refinement": partial(_refinement, results, [entry for entry in index if entry["start"]]),
        "scaling": partial(_laws, scaling["laws"]),
        "compute": partial(_compute, scaling.get("compute", [])[:2], results.metric),
        "strata": partial(_strata, results, answer),
        "cost": partial(_quality, results, answer, "cost", "A student's cost: steps x positions"),
    }
    drawn = {name: for_page(draw, folder / f"{name}.png") for name, draw in charts.items()}
    return {name: svg for name, svg in drawn.items() if svg}


def _styled(table: pd.DataFrame, by: str) -> Iterator[tuple[pd.DataFrame, dict[str, Any]]]:
    """Yield each series' rows. A method has one colour, and each of its variants a marker."""
    markers = {method: cycle(_MARKERS) for method in _COLOURS}
    for label, rows in table.groupby(by, sort=False):
        method = rows.method.iloc[0]
        yield rows, {"label": label, "color": _COLOURS[method], "marker": next(markers[method])}


def _quality(results: Results, answer: str, size: str, label: str) -> Figure:
    """Draw a panel for each of the first two students."""
    table = results.table()
    students = [*dict.fromkeys(table.student_settings[table.form.notna()])][:2]
    figure, panels = new_figure(len(students))
    for axes, student in zip(panels, students, strict=True):
        _quality_panel(axes, table[table.student_settings.isin([student, ""])], results, size)
        chosen = table[table["name"].isin([answer]) & (table.student_settings == student)]
        axes.plot(
            chosen[size].astype(float), chosen[results.metric], label="chosen summary", **_RING
        )
        axes.set_title(student, fontsize=10)
        axes.set_ylabel(f"Test {METRIC_NAMES[results.metric]}")
        log_sizes(axes, label)
    for axes in panels[1:]:
        axes.sharex(panels[0])
        axes.sharey(panels[0])
    return with_legend(figure)


def _quality_panel(axes: Axes, table: pd.DataFrame, results: Results, size: str) -> None:
    metric, keys = results.metric, ["size", "cost"]
    # The full data at equal cost stands at the size of a summary that costs as much.
    equal = table[table.method == "equal-cost"]
    if size not in keys:
        sizes = table[table.form.notna()].drop_duplicates(keys)[[*keys, size]]
        equal = equal.drop(columns=size).merge(sizes, on=keys)
    sized = table[(table["size"] != "full") & (table.method != "equal-cost")]
    points = pd.concat([sized, equal.assign(series="equal-cost")]).sort_values(size, kind="stable")
    for rows, style in _styled(points[np.isfinite(points[metric])], "series"):
        spread = rows[f"{metric}_spread"].fillna(0)
        axes.errorbar(rows[size].astype(float), rows[metric], spread, ms=5, capsize=2, **style)
    for row in table[table["size"] == "full"].itertuples():
        name, dashes = _REFERENCES[row.method]
        # With seen items masked the two chains rank alike, and on text recent words are no rule.
        if row.method != "recent" or not (results.about["masked"] or metric == "perplexity"):
            axes.axhline(getattr(row, metric), c=_COLOURS[row.method], ls=dashes, lw=1, label=name)
    full = table[table.method == "full"].iloc[0]
    axes.plot([full[size]], [full[metric]], "o", color=_COLOURS["full"])
    if size == "bytes":
        teacher = results.about["teacher_bytes"]
        axes.axvline(teacher, c=_COLOURS["teachers"], ls="-.", lw=1, label="one teacher's bytes")


def _refinement(results: Results, entries: list[dict[str, Any]]) -> Figure | None:
    if not entries:
        return None
    figure, (quality, norms) = new_figure(2)
    table = pd.DataFrame([{**entry["columns"], **entry["history"]} for entry in entries])
    table["label"] = table.method + " " + table["size"] + " " + table.variant
    for rows, style in _styled(table, "label"):
        for row in rows.itertuples():
            quality.plot(row.check_steps, row.check_values, markersize=5, **style)
            steps = range(1, len(row.norms) + 1)
            norms.plot(steps, np.array(row.norms, dtype=float), color=style["color"], lw=0.8)
    quality.set(xlabel="Outer step", ylabel=f"Validation {METRIC_NAMES[results.metric]}")
    norms.set(xlabel="Outer step", ylabel="Meta-gradient norm", ylim=(0, None))
    return with_legend(figure)


def _laws(laws: list[dict[str, Any]]) -> Figure | None:
    if not laws:
        return None
    figure, (axes,) = new_figure()
    for rows, style in _styled(pd.DataFrame(laws), "label"):
        fitted = laws[rows.index[0]]
        law = Law(**{name: fitted[name] for name in fitted["intervals"]})
        size, loss, *params = np.array(fitted["measured"]).T
        axes.plot(size, loss, ls="none", **style)
        sizes = np.geomspace(size.min(), 2 * size.max(), 50)
        for width in np.unique(params) if params else [None]:
            axes.plot(sizes, law.predict(sizes, width), color=style["color"], lw=1)
    axes.axhline(laws[0]["full_data_loss"], color=_COLOURS["full"], lw=1, label="full data")
    axes.set_ylabel("Validation cross-entropy")
    log_sizes(axes, "Training events")
    return with_legend(figure)


def _compute(comparisons: list[dict[str, Any]], metric: str) -> Figure | None:
    if not comparisons:
        return None
    figure, panels = new_figure(len(comparisons))
    for axes, found in zip(panels, comparisons, strict=True):
        for key, method in (("summary", found["method"]), ("full_data", "equal-cost")):
            cost, error = np.array(found[key]["measured"]).T
            costs, colour = np.geomspace(cost.min(), cost.max(), 50), _COLOURS[method]
            axes.plot(cost, as_error(error, metric), "o", ms=5, color=colour, label=method)
            errors = Law(**found[key]["law"]).predict(costs)
            axes.plot(costs, as_error(errors, metric), color=colour, lw=1)
        for low, high in found["wins"]:
            axes.axvspan(low, high, color="#1a7f37", alpha=0.1, lw=0, label="the summary wins")
        axes.set_title(found["label"], fontsize=10)
        axes.set_ylabel(f"Validation {METRIC_NAMES[metric]}")
        log_sizes(axes, "A student's cost: steps x positions")
    return with_legend(figure)


def _strata(results: Results, answer: str) -> Figure:
    table = results.leading()
    size = table.loc[table["name"].isin([answer]), "size"].iloc[0]
    shown = table[table["name"].isin([answer, "full", f"random-{size}"])]
    strata = results.strata.merge(shown[[*results.strata.columns[:5], "series"]])
    figure, panels = new_figure(2)
    words = ("Position", "Token") if results.about["kind"] == "text" else ("User", "Item")
    for axes, axis, word in zip(panels, ("user", "item"), words, strict=True):
        for rows, style in _styled(strata[strata.axis == axis], "series"):
            axes.plot(rows.groupby("decile").value.mean(), markersize=4, **style)
        axes.set(xlabel=f"{word} decile, from fewest events to most", xticks=range(1, 11))
    panels[0].set_ylabel(f"Test {METRIC_NAMES[strata.metric.iloc[0]]}")
    return with_legend(figure)
