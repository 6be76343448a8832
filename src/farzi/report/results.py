"""An evaluation's tables, and the views of them that the report needs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from farzi.evaluation.columns import GROUP
from farzi.evaluation.metrics import LANGUAGE, LOWER_IS_BETTER, RANKING
from farzi.files import atomic, read_json

_MEANS = ["events", "bytes", "student_seconds", "teacher_seconds", "distill_seconds"]
_FIRSTS = ["series", "name", "student", "form", "rank", "sequences"]


@dataclass(frozen=True)
class Results:
    rows: pd.DataFrame
    gains: pd.DataFrame
    strata: pd.DataFrame
    collapse: pd.DataFrame
    about: dict[str, Any]
    _tables: dict[tuple[str, str], pd.DataFrame] = field(default_factory=dict, repr=False)

    @classmethod
    def load(cls, folder: Path) -> "Results":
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
        return LANGUAGE if self.about["kind"] == "text" else RANKING

    def runs(self, part: str, stopping: str = "validation") -> pd.DataFrame:
        """One row a trained student, with a column for each metric."""
        rows = self.rows[(self.rows.part == part) & (self.rows.stopping == stopping)]
        runs = (
            rows[rows.metric == self.metric]
            .drop(columns=["metric", "value"])
            .reset_index(drop=True)
        )
        values = {metric: rows.value[rows.metric == metric].to_numpy() for metric in self.metrics}
        several = runs.teacher[runs.teacher != ""].nunique() > 1
        series = [
            " ".join(
                filter(
                    None,
                    [run.method, several and run.teacher and f"from {run.teacher}", run.variant],
                )
            )
            for run in runs.itertuples()
        ]
        return runs.assign(series=series, **values)

    def table(self, part: str = "test", stopping: str = "validation") -> pd.DataFrame:
        """One row for each group of seeds: means, standard deviations, share of full data."""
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
        ratio = table[self.metric] / table.student_settings.map(full).astype(float)
        titles = [
            " ".join(
                [
                    row.series,
                    *[row.size] * (row.size != "full"),
                    *[f"({row.student_settings})"] * bool(row.student_settings),
                ]
            )
            for row in table.itertuples()
        ]
        return table.assign(
            share=1 / ratio if self.metric in LOWER_IS_BETTER else ratio, title=titles
        )

    def with_recipe_scores(self) -> pd.DataFrame:
        """The test table, with the headline metric at the end of each recipe as `under_recipe`."""
        table, recipe = self.table(), self.table(stopping="recipe").set_index("title")
        return table.assign(under_recipe=table.title.map(recipe[self.metric]))

    def leading(self, part: str = "test", stopping: str = "validation") -> pd.DataFrame:
        """The rows of `table` for the student that the report leads with, and those with none."""
        table = self.table(part, stopping)
        return table[table.student_settings.isin([self.about["student"], ""])]

    def layers(self) -> pd.DataFrame:
        """The collapse measures of each layer, as means over each group of seeds."""
        return self.collapse.groupby([*GROUP, "layer"], sort=False).mean().reset_index()

    def headline_values(self) -> dict[str, float]:
        table = self.table()
        return {
            title: round(value, 3)
            for title, value in zip(table.title, table[self.metric], strict=True)
        }


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = table.select_dtypes(["string", "object"])
    safe = {
        name: text[name].astype("string").str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
        for name in text
    }
    with atomic(path) as temporary:
        table.assign(**safe).to_csv(temporary, index=False, float_format="%.8g")
