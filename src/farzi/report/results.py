"""An evaluation's tables, and the views of them that the report needs."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from farzi.runtime.files import as_text, atomic, read_json
from farzi.scoring.metrics import metrics_for, share_of

GROUP = ["method", "size", "teacher", "variant", "student_settings"]
"""Runs that agree in these columns differ only in their seeds."""

COLUMNS = {
    **dict.fromkeys(["dataset", "method", "size", "teacher", "student"], "string"),
    "seed": "Int64",
    "metric": "string",
    "value": "float64",
    **dict.fromkeys(["part", "stopping", "split"], "string"),
    "masked": "boolean",
    **dict.fromkeys(
        ["form", "variant", "precision", "student_settings", "inner_optimizer"], "string"
    ),
    **dict.fromkeys(["rank", "student_width", "student_parameters", "teacher_count"], "Int64"),
    **dict.fromkeys(["distill_seed", "outer_steps", "inner_steps", "student_steps"], "Int64"),
    **dict.fromkeys(["sequences", "events", "bytes"], "Int64"),
    **dict.fromkeys(
        ["student_lr", "student_seconds", "teacher_seconds", "distill_seconds"], "float64"
    ),
    **dict.fromkeys(["name", "settings_hash"], "string"),
    "cost": "Int64",
    **dict.fromkeys(["coverage", "share"], "float64"),
    "inputs": "string",
    "copied": "float64",
}
"""These are the columns of `results.csv`, in order, with their types."""

_MEANS = [
    "events",
    "bytes",
    "cost",
    "coverage",
    "copied",
    "student_steps",
    "student_seconds",
    "teacher_seconds",
    "distill_seconds",
]
_FIRSTS = ["series", "name", "student", "form", "rank", "sequences"]


@dataclass(frozen=True)
class Results:
    """The tables that the `evaluate` stage wrote, and what it noted of the data."""

    rows: pd.DataFrame
    gains: pd.DataFrame
    strata: pd.DataFrame
    collapse: pd.DataFrame
    about: dict[str, Any]
    _tables: dict[tuple[str, str], pd.DataFrame] = field(default_factory=dict, repr=False)

    @classmethod
    def load(cls, folder: Path) -> "Results":
        """Read them from the stage's folder."""
        rows, gains, strata, collapse = (
            pd.read_parquet(folder / f"{name}.parquet")
            for name in ("results", "gains", "strata", "collapse")
        )
        return cls(rows, gains, strata, collapse, read_json(folder / "about.json"))

    @property
    def metric(self) -> str:
        return str(self.about["metric"])

    @property
    def metrics(self) -> tuple[str, ...]:
        return metrics_for(self.about["kind"], self.metric)

    def runs(self, part: str, stopping: str = "validation") -> pd.DataFrame:
        """Return one row a trained student, with a column for each metric."""
        rows = self.rows[(self.rows.part == part) & (self.rows.stopping == stopping)]
        runs = (
            rows[rows.metric == self.metric]
            .drop(columns=["metric", "value"])
            .reset_index(drop=True)
        )
        values = {metric: rows.value[rows.metric == metric].to_numpy() for metric in self.metrics}
        several = runs.teacher[runs.teacher != ""].nunique() > 1
        series = [_series(run, several) for run in runs.itertuples()]
        return runs.assign(series=series, **values)

    def table(self, part: str = "test", stopping: str = "validation") -> pd.DataFrame:
        """Return a row for each group of seeds, with means, spreads and the share of full data."""
        if (part, stopping) not in self._tables:
            self._tables[part, stopping] = self._aggregate(part, stopping)
        return self._tables[part, stopping]

    def _aggregate(self, part: str, stopping: str) -> pd.DataFrame:
        table = (
            self.runs(part, stopping)
            .groupby(GROUP, sort=False)
            .agg(
                runs=(self.metric, "size"),
                **{name: (name, "first") for name in _FIRSTS},
                **{name: (name, "mean") for name in (*_MEANS, *self.metrics)},
                **{f"{name}_spread": (name, "std") for name in self.metrics},
            )
            .reset_index()
        )
        full = table[table.method == "full"].set_index("student_settings")[self.metric]
        shares = [
            share_of(self.metric, value, full.get(student, math.nan))
            for value, student in zip(table[self.metric], table.student_settings, strict=True)
        ]
        return table.assign(share=shares, title=[*map(_title, table.itertuples())])

    def with_recipe_scores(self) -> pd.DataFrame:
        """Return the test table, with the score at each recipe's end as `under_recipe`."""
        table, recipe = self.table(), self.table(stopping="recipe").set_index("title")
        return table.assign(under_recipe=table.title.map(recipe[self.metric]))

    def leading(self, part: str = "test", stopping: str = "validation") -> pd.DataFrame:
        """Return the rows of `table` for the report's first student, and those with no student."""
        table = self.table(part, stopping)
        return table[table.student_settings.isin([self.about["student"], ""])]

    def layers(self) -> pd.DataFrame:
        """Return the collapse measures of each layer, as means over each group of seeds."""
        return self.collapse.groupby([*GROUP, "layer"], sort=False).mean().reset_index()

    def headline_values(self) -> dict[str, float]:
        """Return the headline test metric of each row, by its title."""
        table = self.table()
        return {
            title: round(value, 3)
            for title, value in zip(table.title, table[self.metric], strict=True)
        }


def _series(run: Any, several_teachers: bool) -> str:
    source = f"from {run.teacher}" if several_teachers and run.teacher else ""
    return " ".join(filter(None, [run.method, source, run.variant]))


def _title(row: Any) -> str:
    size = "" if row.size == "full" else row.size
    student = f"({row.student_settings})" if row.student_settings else ""
    return " ".join(filter(None, [row.series, size, student]))


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = table.select_dtypes(["string", "object"])
    safe = {name: text[name].astype("string").map(as_text, na_action="ignore") for name in text}
    with atomic(path) as temporary:
        table.assign(**safe).to_csv(temporary, index=False, float_format="%.8g")
