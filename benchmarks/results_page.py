"""The tables of docs/results.md.

    python -m benchmarks.results_page [NAME=WORKSPACE ...]

Each workspace given is first recorded in `benchmarks/results/` under its name. The page is made
from those records alone.
"""

import sys
from pathlib import Path

import pandas as pd

from benchmarks.machine import RESULTS
from benchmarks.pages import fill, markdown_table
from farzi.evaluation.columns import GROUP
from farzi.evaluation.metrics import METRIC_NAMES
from farzi.report.results import Results, write_csv
from farzi.report.templates import in_bytes, measured

_METRICS = ["hr_at_10", "hr_at_100", "ndcg_at_10", "ndcg_at_100"]


def record(name: str, workspace: Path) -> None:
    """Keep a run's test means and spreads, with the paired gain of each refined summary."""
    results = Results.load(workspace / "data" / "evaluation")
    table = results.with_recipe_scores()
    gains = results.gains[[*GROUP, "gain", "low", "high"]]
    write_csv(table.merge(gains, how="left", on=GROUP), RESULTS / f"{name}.csv")


def table_of(name: str) -> str:
    table = pd.read_csv(RESULTS / f"{name}.csv")
    table = table.sort_values("events", ascending=False, na_position="first", kind="stable")
    rows = [
        [
            row["title"].removesuffix(" (sasrec)"),
            in_bytes(row["bytes"]),
            *(measured(row, metric) for metric in _METRICS),
            "" if pd.isna(row["share"]) else f"{row['share']:.1%}",
            "" if pd.isna(row["under_recipe"]) else f"{row['under_recipe']:.2f}",
            "" if pd.isna(row["gain"]) else "{gain:+.2f} ({low:+.2f} to {high:+.2f})".format(**row),
        ]
        for row in table.to_dict("records")
    ]
    names = [METRIC_NAMES[metric] for metric in _METRICS]
    return markdown_table(
        ["Trained on", "Bytes", *names, "Of full", "By recipe", "Gain on start"], rows
    )


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        name, _, workspace = argument.partition("=")
        record(name, Path(workspace))
    fill("results.md", {path.stem: table_of(path.stem) for path in RESULTS.glob("*.csv")})
