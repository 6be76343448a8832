"""A summary's updates, week by week: its quality, its size and its new items."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from farzi.report.figures import for_page, new_figure, with_legend
from farzi.report.templates import render
from farzi.scoring.metrics import METRIC_NAMES
from farzi.summary.manifest import Manifest, Update


def lineage_curves(lineage: Sequence[Update]) -> dict[str, dict[int, float]]:
    """Return each figure by the number of its update, as MLflow takes them."""
    names = {"after": "validation", "before": "validation_of_the_old_summary"}
    keys = "after", "before", "bytes", "items", "new_items", "left_items", "events"
    return {
        f"updates/{names.get(key, key)}": {n: getattr(x, key) for n, x in enumerate(lineage, 1)}
        for key in keys
    }


def lineage_section(lineage: Sequence[Update], plots: Path) -> str:
    """Return a chart and a table as HTML, and write the chart as `updates.png`."""
    chart = for_page(lambda: _chart(lineage), plots / "updates.png")
    name = METRIC_NAMES.get(lineage[-1].metric, "score")
    return render("lineage.html", lineage=lineage, chart=chart, name=name)


def render_updates(manifest: Manifest, file: str, plots: Path) -> str:
    """Return the page of a summary that is kept current."""
    lineage = manifest.lineage or []
    about = {"dataset": plots.name, "terms": None, "data_hash": manifest.data_hash}
    section = lineage_section(lineage, plots)
    return render(
        "updates.html",
        about=about,
        section=section,
        file=file,
        last=lineage[-1],
        count=len(lineage),
    )


def _chart(lineage: Sequence[Update]) -> Figure:
    figure, (quality, size, items) = new_figure(3)
    turns = range(1, len(lineage) + 1)
    quality.plot(turns, [each.after for each in lineage], "o-", label="after the update")
    quality.plot(turns, [each.before for each in lineage], "o--", color="grey", label="before it")
    quality.set_ylabel(f"Validation {METRIC_NAMES.get(lineage[-1].metric, 'score')}")
    size.plot(turns, [each.bytes / 1000 for each in lineage], "o-")
    size.set(ylabel="The file, in kB", ylim=(0, 1.1 * max(x.bytes for x in lineage) / 1000))
    items.bar(turns, [each.new_items for each in lineage])
    items.set_ylabel("New items")
    for axes in figure.axes:
        axes.set_xlabel("Update")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return with_legend(figure)
