"""A flow that evaluates a summary that already exists."""

import contextlib
import shutil
import uuid
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from prefect import flow, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run
from pydantic import Field, NonNegativeInt

import farzi
from farzi.errors import require
from farzi.flows.common import code, home_workspace, plain, publish, retried_task
from farzi.models.numbering import read_numbering
from farzi.report.figures import bar_chart
from farzi.report.results import write_csv
from farzi.runtime.files import file_digest, settings_digest
from farzi.runtime.settings import as_tree
from farzi.scoring.metrics import METRIC_NAMES
from farzi.workspace.parameters import load_config
from farzi.workspace.tracking import Tracker

_SOURCES = {"summary": "metrics", "full data": "full_data"}


@retried_task("{student}, seed {seed}")  # type: ignore[untyped-decorator]
def train_students(
    summary: Path, data: list[str], student: str, seed: int, numbering: str | None
) -> Any:
    """Evaluate the summary for one student and one seed."""
    home, options = home_workspace(), as_tree(load_config(home_workspace().parameters).runtime)
    with contextlib.chdir(home.root):  # The user's paths and models start there.
        return farzi.evaluate(
            summary,
            data[0] if len(data) == 1 else data,
            student=student,
            numbering=read_numbering(Path(numbering)) if numbering else None,
            seed=seed,
            notify=get_run_logger().info,
            snapshots=home.state / "snapshots" / "evaluation",
            **{key: options[key] for key in ("device", "workers", "cache")},
        )


@flow(name="farzi-evaluate")
def evaluate(
    summary: str,
    data: Annotated[list[str], Field(min_length=1)] = ["data/ingested"],  # noqa: B006
    students: Annotated[list[str], Field(min_length=1)] = ["sasrec"],  # noqa: B006
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)] = [0],  # noqa: B006
    numbering: str | None = None,
) -> str:
    """Train fresh students on a summary and on its full data. Returns the path of their table.

    Args:
        summary: The summary file. A relative path starts from the workspace.
        data: What it was distilled from: files, a named source, or a run's `data/ingested`.
        students: Models, by name or as module:name.
        seeds: One student of each model is trained for each.
        numbering: A JSON file of your own models' number for each of your ids.
    """
    home = home_workspace()
    path = home.user_path(summary)
    require(path.is_file(), f"summary: {path} is not a file.")
    if data == ["data/ingested"] and (own := path.parents[1] / "ingested").is_dir():
        data = [str(own)]  # The summary lies in a run, whose data may be split in another way.
    settings = {
        "summary": summary,
        "data": data,
        "students": students,
        "seeds": seeds,
        "numbering": numbering,
    }
    experiment = load_config(home.parameters).runtime.experiment
    tracker = Tracker(home, uuid.uuid4().hex, flow_run.name or path.name, experiment)
    rows, verdicts = [], [f"- Summary: {code(summary)}"]
    with tracker.stage("evaluate", {"evaluate": settings}):
        for student, seed in ((student, seed) for student in students for seed in seeds):
            result = train_students(path, data, student, seed, numbering)
            verdicts.append(f"- Seed {seed}: {plain(result['verdict'])}")
            for source, key in _SOURCES.items():
                row = {"student": student, "trained on": source, "seed": seed}
                values = {name: v for name, v in result[key].items() if isinstance(v, float)}
                rows.append({**row, **{name: round(value, 4) for name, value in values.items()}})
                tested = {f"test_{name}": value for name, value in values.items()}
                tested["seconds"] = result["seconds"][source.replace(" ", "_")]
                tracker.log_result(f"{student} on {source}, seed {seed}", row, tested)
        shutil.rmtree(home.state / "snapshots" / "evaluation", ignore_errors=True)
        name = f"evaluation-{settings_digest([file_digest(path), settings])[:8]}.csv"
        table, metric = home.root / "runs" / name, result["headline"]
        write_csv(frame := pd.DataFrame(rows), table)
        means = frame.groupby(["student", "trained on"], sort=False)[metric].mean()
        bars = {" on ".join(names): value for names, value in means.items()}
        bar_chart(bars, f"Test {METRIC_NAMES[metric]}", table.with_suffix(".png"))
        tracker.log_overall(files=[table, table.with_suffix(".png")])
    publish("evaluation", f"Students of {path.name}, on test data", rows, table.with_suffix(".png"))
    create_markdown_artifact(
        "\n".join(verdicts), key="verdict", description="Each student's verdict"
    )
    return str(table)
