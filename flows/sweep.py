"""A flow that runs the pipeline for every combination of some settings."""

import itertools
import json
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from prefect import flow
from pydantic import Field

from farzi.errors import require
from farzi.experiments.results import write_csv
from farzi.flows.common import home_workspace, publish
from farzi.flows.pipeline import pipeline
from farzi.report.figures import bar_chart
from farzi.runtime.files import read_json, settings_digest
from farzi.tasks.support.parameters import merged

Grid = Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], Field(min_length=1)]


@flow(name="farzi-sweep")
def sweep(
    grid: Grid,
    preset: str | None = None,
    overrides: dict[str, Any] | None = None,
    name: str = "sweep",
) -> str:
    """Run the pipeline for every combination of settings. Returns the path of their table.

    Each combination has a workspace of its own under `runs/`. All are checked before the first
    starts, and one that fails does not stop the others.

    Args:
        grid: The values of each setting, such as {"distill.rank": [8, 32]}.
        preset: A file in `presets/`, without its ending.
        overrides: Changes to `params.yaml` that all combinations share.
        name: The start of the folders' names.
    """
    home, runs = home_workspace(), {}
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, map(json.dumps, values), strict=True))
        changes = merged(overrides or {}, dict(zip(grid, values, strict=True)))
        folder = f"{name}-{settings_digest([preset, changes])[:8]}"
        home.derive(preset, changes, folder)
        runs[folder] = point, changes

    rows, bars, failed = [], {}, []
    for folder, (point, changes) in runs.items():
        title = " ".join(f"{key}={value}" for key, value in point.items())
        state = pipeline.with_options(flow_run_name=folder)(
            preset, changes, folder, return_state=True
        )
        if not state.is_completed():
            failed.append(f"{title} ({state.message})")
        elif report := str(state.result()):
            answer = read_json(Path(report).with_name("metrics.json"))["answer"]
            rows.append({**point, **answer, "folder": f"runs/{folder}"})
            metric, bars[title] = next(iter(answer.items()))
    table = home.root / "runs" / f"{name}-{settings_digest([*runs])[:8]}.csv"
    if rows:
        write_csv(pd.DataFrame(rows), table)
        bar_chart(bars, f"Test {metric} of each run's leading result", table.with_suffix(".png"))
        publish("sweep", "Each combination's leading result", rows, table.with_suffix(".png"))
    require(not failed, f"{len(failed)} of {len(runs)} runs failed: {'; '.join(failed)}")
    return str(table)
