"""The HTML report: one page, with nothing to fetch."""

from typing import Any

import pandas as pd

from farzi.evaluation.verdict import NAMES
from farzi.report.answer import Answer, model_search, rivals_of
from farzi.report.results import GROUP, Results
from farzi.report.samples import Position
from farzi.report.templates import render
from farzi.scoring.metrics import METRIC_NAMES, signed


def _by_student(table: pd.DataFrame) -> tuple[list[str], list[dict[str, Any]]]:
    """Return the teacher-by-student table: whatever was given to the most kinds of student."""
    table = table[(table.student_settings != "") & (table.form.notna() | (table.method == "full"))]
    groups = [rows for _, rows in table.groupby(GROUP[:-1], sort=False)]
    most = max(len(rows) for rows in groups if rows.method.iloc[0] != "full")
    shown = [
        rows.set_index("student_settings").to_dict("index") for rows in groups if len(rows) >= most
    ]
    return list(dict.fromkeys(table.student_settings)), shown


def _standings(results: Results, answer: Answer) -> dict[str, dict[str, Any]]:
    """Return the leading summary and its rivals, each with a cell for each of its students."""
    table = results.table()
    names = {
        "summary": "this summary",
        "full": "the full data",
        "teachers": "the teachers",
        **NAMES,
    }
    standings: dict[str, dict[str, Any]] = {title: {} for title in names.values()}
    for _, own in table[table["name"].isin([answer.name])].iterrows():
        for method, row in {"summary": own, **rivals_of(table, own)}.items():
            standings[names[method]][own.student_settings] = row
    return {title: cells for title, cells in standings.items() if cells}


def _behind_equal_cost(results: Results) -> list[str]:
    """Return the titles of the summaries that lose to the full data at equal cost."""
    table, metric = results.table(), results.metric
    pairs = ((row, rivals_of(table, row)) for _, row in table[table.form.notna()].iterrows())
    return [
        row.title
        for row, rivals in pairs
        if signed(metric, row[metric] - rivals.get("equal-cost", row)[metric]) < 0
    ]


def _layers(results: Results, answer: Answer) -> list[dict[str, Any]]:
    """Return the layers of the teachers, and of the first student on summary and real data."""
    table, size = results.leading(), answer.summary["size"]
    wanted = table["name"].isin([answer.name, "full", f"random-{size}"]) | (
        table.method == "teachers"
    )
    rows = results.layers().merge(table.loc[wanted, [*GROUP, "title"]], on=GROUP)
    order = {layer: place for place, layer in enumerate(dict.fromkeys(rows.layer))}
    rows = rows.sort_values("layer", key=lambda names: names.map(order), kind="stable")
    return list(rows.assign(chosen=rows.title == answer.summary.title).to_dict("records"))


def render_page(
    results: Results,
    answer: Answer,
    scaling: dict[str, Any],
    charts: dict[str, str],
    samples: list[list[Position]],
) -> str:
    """Fill the report's template."""
    table = results.with_recipe_scores()
    students, by_student = _by_student(table)
    return render(
        "page.html",
        about=results.about,
        answer=answer,
        standings=_standings(results, answer),
        metric=results.metric,
        metrics=sorted(results.metrics, key=lambda name: name != results.metric),
        behind=_behind_equal_cost(results),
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
        layers=_layers(results, answer),
    )
