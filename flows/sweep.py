"""A flow that runs the pipeline for every combination of some settings."""

import itertools
import json
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from prefect import flow
from prefect.artifacts import create_markdown_artifact
from pydantic import Field

from farzi.errors import require
from farzi.flows.common import Overrides, code, home_workspace, publish
from farzi.flows.pipeline import pipeline
from farzi.report.figures import bar_chart
from farzi.report.results import write_csv
from farzi.runtime.files import read_json, settings_digest
from farzi.runtime.settings import merged
from farzi.scoring.metrics import METRIC_NAMES, signed

Grid = Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], Field(min_length=1)]


@flow(name="farzi-sweep")
def sweep(
    grid: Grid,
    preset: str | None = None,
    overrides: Overrides = None,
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

    rows, bars, failed, scores = [], {}, [], []
    for folder, (point, changes) in runs.items():
        title = " ".join(f"{key}={value}" for key, value in point.items())
        state = pipeline.with_options(flow_run_name=folder)(
            preset, changes, folder, return_state=True
        )
        if not state.is_completed():
            failed.append(f"{title} ({state.message})")
        elif report := str(state.result()):
            found = read_json(Path(report).with_name("metrics.json"))
            answer, file = found["answer"], "file" in found and f"runs/{folder}/{found['file']}"
            rows.append({**point, **answer, "folder": f"runs/{folder}", "summary": file or ""})
            metric, bars[title] = next(iter(answer.items()))
            scores.append(answer.get(f"validation_{metric}"))
    table = home.root / "runs" / f"{name}-{settings_digest([*runs])[:8]}.csv"
    if rows:
        label = f"Test {METRIC_NAMES.get(metric, metric)} of each combination"
        write_csv(pd.DataFrame(rows), table)
        bar_chart(bars, label, table.with_suffix(".png"))
        publish("sweep", label, rows, table.with_suffix(".png"))
    if rows and None not in scores:
        place = max(range(len(rows)), key=lambda place: signed(metric, scores[place]))
        title, value = [*bars.items()][place]
        lines = [
            f"The winner by validation {METRIC_NAMES[metric]} is {code(title)}, which has "
            f"{value:g} on test data.\n",
            f"- Summary: {code(rows[place]['summary'])}",
            f"- Preset: {code(preset or 'none')}",
            f"- Overrides of every combination: {code(json.dumps(overrides or {}))}",
        ]
        create_markdown_artifact("\n".join(lines), key="winner", description="The sweep's winner")
    require(not failed, f"{len(failed)} of {len(runs)} runs failed: {'; '.join(failed)}")
    return str(table)
