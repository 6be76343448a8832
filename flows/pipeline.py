"""The pipeline as a Prefect flow: one task for each stage of `dvc.yaml`."""

import json
from pathlib import Path

from prefect import flow, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run

from farzi.flows.common import (
    Overrides,
    code,
    from_home,
    home_workspace,
    plain,
    publish,
    retried_task,
)
from farzi.runtime.files import read_json
from farzi.scoring.metrics import METRIC_NAMES
from farzi.workspace.commands import occupied, reproduce_stage, stage_graph
from farzi.workspace.layout import Workspace
from farzi.workspace.parameters import load_config
from farzi.workspace.publishing import marking_interruptions, publish_if_cached


@retried_task("{stage}")  # type: ignore[untyped-decorator]
def run_stage(workspace: Workspace, stage: str) -> str:
    """Let DVC run or skip one stage."""
    reproduce_stage(workspace, stage, flow_run.name or "", get_run_logger().info)
    return stage


@flow(name="farzi")
def pipeline(
    preset: str | None = None, overrides: Overrides = None, name: str | None = None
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
        config = load_config(workspace.parameters)
        with marking_interruptions(workspace, config):
            for stage, needs in stage_graph(workspace, config.runtime.stages).items():
                done[stage] = run_stage(workspace, stage, wait_for=[done[need] for need in needs])
        publish_if_cached(workspace, config, flow_run.name)
        folders = [workspace.reports] if "report" in done else []
        folders += [workspace.reports / s.replace("@", "/") for s in done if s.startswith("ridge@")]
        for folder in folders:
            _publish_report(workspace, folder)
    return str(folders[0] / "report.html") if folders else ""


def _publish_report(workspace: Workspace, folder: Path) -> None:
    metrics, origin = read_json(folder / "metrics.json"), workspace.origin
    metric = next(iter(metrics["answer"]))
    label = f"Test {METRIC_NAMES.get(metric, metric)}"
    scored = {key: value for key, value in metrics["test"].items() if isinstance(value, float)}
    rows = [
        {"result": key, "test value": round(v, 3), "metric": metric} for key, v in scored.items()
    ]
    publish("results", f"{label} of each result", rows, folder / "plots" / "quality.png")
    facts = {
        "Summary": "file" in metrics and from_home(workspace.root / metrics["file"]),
        "Report": from_home(folder / "report.html"),
        "Preset": origin.get("preset") or "none",
        "Overrides": json.dumps(origin.get("overrides", {})),
    }
    lines = [
        plain(f"{metrics.get('judgement', '')} {metrics.get('verdict', '')}\n"),
        *(f"- {name}: {code(value)}" for name, value in facts.items() if value),
        *(f"- {code(key)}: {value:g}" for key, value in metrics["answer"].items()),
    ]
    create_markdown_artifact("\n".join(lines), key="answer", description="The chosen summary")
