"""The pipeline as a Prefect flow: one task for each stage of `dvc.yaml`."""

import os
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from farzi.files import read_json
from farzi.tasks.runner import WORKSPACE_VARIABLE, occupied, reproduce_stage, stage_graph
from farzi.tasks.workspace import Workspace


@task(task_run_name="{stage}", cache_policy=NO_CACHE)  # DVC alone decides what to skip.
def run_stage(workspace: Workspace, stage: str) -> str:
    reproduce_stage(workspace, stage, flow_run.name or "", get_run_logger().info)
    return stage


@flow(name="farzi")
def pipeline(
    preset: str | None = None, overrides: dict[str, Any] | None = None, name: str | None = None
) -> str:
    """Distil, evaluate and report. Returns the path of the report.

    A run with a preset or overrides gets a workspace of its own under `runs/`, and reuses every
    stage that an earlier run has finished.

    Args:
        preset: A file in `presets/`, without its ending.
        overrides: Changes to `params.yaml`, such as {"distill.rank": 8}.
        name: The run's folder under `runs/`. By default it is made from the preset and overrides.
    """
    home = Workspace(Path(os.environ.get(WORKSPACE_VARIABLE, ".")).resolve())
    with occupied(home.derive(preset, overrides or {}, name)) as workspace:
        done: dict[str, str] = {}
        for stage, needs in stage_graph(workspace).items():
            done[stage] = run_stage(workspace, stage, wait_for=[done[need] for need in needs])
        metrics = read_json(workspace.reports / "metrics.json")
    report = workspace.reports / "report.html"
    rows = [{"result": key, "test value": value} for key, value in metrics["test"].items()]
    create_table_artifact(rows, key="results", description="The headline metric of each result")
    lines = [f"- {key}: {value}" for key, value in metrics["answer"].items()]
    create_markdown_artifact("\n".join([*lines, f"\nReport: `{report}`"]), key="answer")
    return str(report)
