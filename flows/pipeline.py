"""The pipeline as a Prefect flow: one task for each stage of `dvc.yaml`."""

from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run

from farzi.flows.common import home_workspace, publish, retried_task
from farzi.runtime.files import read_json
from farzi.tasks.support.commands import occupied, reproduce_stage, stage_graph
from farzi.tasks.support.parameters import load_parameters
from farzi.tasks.support.workspace import Workspace


@retried_task("{stage}")  # type: ignore[untyped-decorator]
def run_stage(workspace: Workspace, stage: str) -> str:
    """Let DVC run or skip one stage."""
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
    with occupied(home_workspace().derive(preset, overrides or {}, name)) as workspace:
        done: dict[str, str] = {}
        targets = load_parameters(workspace.parameters).runtime.stages
        for stage, needs in stage_graph(workspace, targets).items():
            done[stage] = run_stage(workspace, stage, wait_for=[done[need] for need in needs])
        folders = [workspace.reports] if "report" in done else []
        folders += [workspace.reports / s.replace("@", "/") for s in done if s.startswith("ridge@")]
        for folder in folders:
            _publish_report(folder)
    return str(folders[0] / "report.html") if folders else ""


def _publish_report(folder: Path) -> None:
    metrics = read_json(folder / "metrics.json")
    scored = {
        key: value for key, value in metrics["test"].items() if isinstance(value, int | float)
    }
    rows = [{"result": key, "test value": round(value, 3)} for key, value in scored.items()]
    publish("results", "The headline metric of each result", rows, folder / "plots" / "quality.png")
    lines = [f"- `{key}`: {value:g}" for key, value in metrics["answer"].items()]
    text = "\n".join(
        [metrics.get("verdict", ""), "", *lines, f"\nReport: `{folder / 'report.html'}`"]
    )
    create_markdown_artifact(
        text, key="answer", description="The summary that the report leads with"
    )
