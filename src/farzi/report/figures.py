"""What all charts share: their style, their layout, and how they are saved."""

import io
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from farzi.runtime.files import atomic

_STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#ececec",
    "font.size": 10,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "svg.hashsalt": "farzi",
    "text.parse_math": False,
}


def chart_style() -> AbstractContextManager[None]:
    """Return the context in which charts are drawn."""
    return matplotlib.rc_context(_STYLE)


def save(figure: Figure, path: Path) -> str:
    """Write a PNG file, and return the figure as SVG for a page."""
    with atomic(path) as temporary:
        figure.savefig(temporary, dpi=130)
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
    )
    return text.getvalue()[text.getvalue().index("<svg") :]


def new_figure(panels: int = 1) -> tuple[Figure, list[Axes]]:
    """Return a figure, and its panels from left to right."""
    figure = Figure(figsize=(9, 4.2 if panels == 1 else 3.6), layout="constrained")
    return figure, [figure.add_subplot(1, panels, place + 1) for place in range(panels)]


def with_legend(figure: Figure) -> Figure:
    """Give the figure one legend for all its panels, and return it."""
    unique: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        unique.update(zip(labels, handles, strict=True))
    figure.legend(unique.values(), unique.keys(), loc="outside right upper")
    return figure


def log_sizes(axes: Axes, label: str) -> None:
    """Make the horizontal axis a logarithmic one of sizes."""
    axes.set(xscale="log", xlabel=label)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_formatter(NullFormatter())


def bar_chart(values: dict[str, float], label: str, path: Path) -> None:
    """Write a chart with one bar for each name, from the top down."""
    with chart_style():
        figure = Figure(figsize=(8, 1.2 + 0.35 * len(values)), layout="constrained")
        axes = figure.add_subplot(xlabel=label, axisbelow=True)
        axes.bar_label(axes.barh([*values], [*values.values()], color="#0072b2"), fmt=" %.2f")
        axes.invert_yaxis()
        save(figure, path)
