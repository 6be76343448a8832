"""What all charts share: their style, their layout, and how they are saved."""

import io
import textwrap
from collections.abc import Callable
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
    "svg.fonttype": "none",
    "text.parse_math": False,
}
_WIDE, _NARROW = 9.0, 4.2  # These are inches. The second leaves text readable on a phone.


def chart_style(width: float = _WIDE) -> AbstractContextManager[None]:
    """Return the context in which charts are drawn."""
    return matplotlib.rc_context({**_STYLE, "figure.figsize": (width, 4)})


def for_page(draw: Callable[[], Figure | None], path: Path) -> str:
    """Write a chart as a PNG file, and return it as two SVGs, for a wide and a narrow screen."""
    parts = []
    for kind, width in (("wide", _WIDE), ("narrow", _NARROW)):
        with chart_style(width):
            if (figure := draw()) is None:
                return ""
            if kind == "wide":
                save(figure, path)
            text, unsaid = io.StringIO(), dict.fromkeys(["Date", "Creator", "Format", "Type"])
            figure.savefig(text, format="svg", metadata=unsaid)
        parts.append(
            f'<div class="{kind}">{text.getvalue()[text.getvalue().index("<svg") :]}</div>'
        )
    return "".join(parts)


def save(figure: Figure, path: Path) -> None:
    """Write a PNG file."""
    with atomic(path) as temporary:
        figure.savefig(temporary, dpi=130)


def _is_narrow() -> bool:
    return bool(matplotlib.rcParams["figure.figsize"][0] == _NARROW)


def new_figure(panels: int = 1) -> tuple[Figure, list[Axes]]:
    """Return a figure and its panels, from left to right or on a narrow screen from the top."""
    size, grid = (_WIDE, 4.2 if panels == 1 else 3.6), (1, panels)
    if _is_narrow():
        size, grid = (_NARROW, 3.0 * panels), (panels, 1)
    figure = Figure(figsize=size, layout="constrained")
    return figure, [figure.add_subplot(*grid, place + 1) for place in range(panels)]


def with_legend(figure: Figure) -> Figure:
    """Give the figure one legend for all its panels, and return it."""
    unique: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        unique.update(zip(labels, handles, strict=True))
    if not _is_narrow():
        figure.legend(unique.values(), unique.keys(), loc="outside right upper")
        return figure
    labels = [textwrap.fill(label, 20) for label in unique]
    figure.set_figheight(figure.get_figheight() + 0.12 * len("\n".join(labels).splitlines()))
    figure.legend(unique.values(), labels, loc="outside lower center", ncols=2, fontsize=10)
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
