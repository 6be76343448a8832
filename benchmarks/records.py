"""What is kept of each preset's run, under `benchmarks/results/PRESET`, and how it is read."""

import shutil
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.machine import RESULTS
from benchmarks.pages import DOCS
from farzi.experiments.results import GROUP, Results, write_csv
from farzi.report.answer import model_search


def record(workspace: Path) -> None:
    """Keep a run's means and spreads. Its folder is named for its preset."""
    folder = RESULTS / workspace.name
    folder.mkdir(exist_ok=True)
    for results in workspace.glob("reports/ridge/*/results.csv"):
        shutil.copy(results, folder / "table.csv")
        return
    run = Results.load(workspace / "data" / "evaluation")
    table, gains = run.with_recipe_scores(), run.gains[[*GROUP, "gain", "low", "high"]]
    validation = run.table("validation").set_index("title")[run.metric]
    table = table.assign(validation=table.title.map(validation)).merge(gains, "left", GROUP)
    tables = {"table": table, "search": model_search(run)}
    if workspace.name == "ml-100k":
        strata = run.strata.groupby([*GROUP, "axis", "decile"], sort=False).value.mean()
        tables.update(strata=strata.reset_index(), layers=run.layers())
    if workspace.name == "compute":
        shutil.copy(workspace / "data" / "scaling.json", folder)
        shutil.copy(workspace / "reports" / "plots" / "compute.png", DOCS)
    for name, rows in tables.items():
        if len(rows):
            write_csv(rows, folder / f"{name}.csv")


def load(preset: str, name: str = "table") -> pd.DataFrame:
    """Read one of a preset's recorded tables."""
    table = pd.read_csv(RESULTS / preset / f"{name}.csv")
    return table.fillna(dict.fromkeys(GROUP, ""))


def find(table: pd.DataFrame, method: str, **columns: object) -> Any:
    """Return the first row with these values, which is that of the first student."""
    rows = table[table.method == method]
    for column, value in columns.items():
        rows = rows[rows[column] == value]
    return rows.iloc[0]


def gain(row: Any, digits: int = 2) -> str:
    """Write what refinement added, with its interval."""
    return "{:+.{d}f} ({:+.{d}f} to {:+.{d}f})".format(row.gain, row.low, row.high, d=digits)
