"""The HTML report: one page, with nothing to fetch."""

from typing import Any

import jinja2
import pandas as pd

from farzi.console import duration
from farzi.evaluation.columns import GROUP
from farzi.evaluation.metrics import METRIC_NAMES
from farzi.report.answer import Answer, model_search
from farzi.report.results import Results
from farzi.report.samples import Position
from farzi.version import VERSION


def in_bytes(count: float) -> str:
    if pd.isna(count):
        return ""
    if count < 1000:
        return f"{count:.0f} B"
    return f"{count / 1e3:.0f} kB" if count < 1e6 else f"{count / 1e6:.1f} MB"


def measured(row: Any, metric: str) -> str:
    """The mean, with the standard deviation if there were several runs."""
    digits = 3 if metric in ("auc", "cross_entropy") else 2
    spread = row[f"{metric}_spread"]
    return f"{row[metric]:.{digits}f}" + ("" if pd.isna(spread) else f" ± {spread:.{digits}f}")


def _number(value: float | None, style: str) -> str:
    return "" if pd.isna(value) else format(value, style)


def _by_student(table: pd.DataFrame) -> tuple[list[str], list[dict[str, Any]]]:
    """The teacher-by-student table: whatever was given to the most kinds of student."""
    table = table[table.student_settings != ""]
    groups = [rows for _, rows in table.groupby(GROUP[:-1], sort=False)]
    most = max(len(rows) for rows in groups if rows.method.iloc[0] != "full")
    shown = [
        rows.set_index("student_settings").to_dict("index") for rows in groups if len(rows) >= most
    ]
    return list(dict.fromkeys(table.student_settings)), shown


def render_page(
    results: Results,
    answer: Answer,
    scaling: dict[str, Any],
    charts: dict[str, str],
    samples: list[list[Position]],
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("farzi.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(bytes=in_bytes, duration=duration, measured=measured, number=_number)
    table = results.with_recipe_scores()
    students, by_student = _by_student(table)
    return environment.get_template("page.html").render(
        about=results.about,
        answer=answer,
        metric=results.metric,
        metrics=results.metrics,
        names=METRIC_NAMES,
        rows=table.sort_values(
            "events", kind="stable", ascending=False, na_position="first"
        ).to_dict("records"),
        students=students,
        by_student=by_student,
        gains=results.gains.to_dict("records"),
        search=model_search(results).to_dict("records"),
        seeds=sorted(results.rows.seed.dropna().unique().tolist()),
        scaling=scaling,
        charts=charts,
        samples=samples,
        version=VERSION,
    )
