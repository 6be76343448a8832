"""Putting a pipeline's result on its top run in MLflow, whether or not any stage had to run."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from farzi.config.tree import Config
from farzi.runtime.files import read_json, write_text
from farzi.runtime.settings import as_tree
from farzi.workspace.fingerprints import STAGES
from farzi.workspace.layout import Workspace
from farzi.workspace.parameters import read_yaml
from farzi.workspace.tracking import Tracker


def open_pipeline_run(workspace: Workspace) -> None:
    """Name the run that is to group the coming stages."""
    write_text(workspace.state / "pipeline-run", uuid.uuid4().hex)


def tracker_of(workspace: Workspace, config: Config, title: str | None = None) -> Tracker:
    """Return the tracker of the workspace's latest pipeline run."""
    marker = workspace.state / "pipeline-run"
    pipeline_run = marker.read_text() if marker.exists() else uuid.uuid4().hex
    source = config.ingest.source
    name = workspace.root.name if workspace != workspace.home else Path(str(source)).name
    title = title or os.environ.get("FARZI_RUN_NAME") or f"{name} {pipeline_run[:6]}"
    return Tracker(workspace, pipeline_run, title, config.runtime.experiment)


@contextmanager
def marking_interruptions(workspace: Workspace, config: Config) -> Iterator[None]:
    """Mark the block's pipeline run as killed if it is interrupted, even between two stages."""
    marker = workspace.state / "pipeline-run"
    marker.unlink(missing_ok=True)
    try:
        yield
    except BaseException as error:
        if marker.exists() and not isinstance(error, Exception):
            tracker_of(workspace, config).mark_killed()
        raise


def publish(workspace: Workspace, tracker: Tracker) -> None:
    """Log the verdict, every headline score, the report and the chosen summary's file."""
    folder = workspace.reports
    found = read_json(folder / "metrics.json")
    about = read_json(workspace.data("evaluation") / "about.json")
    scores = {"baseline": found["baselines"], "test": found["test"]}
    values = {f"{kind}/{name}": v for kind, own in scores.items() for name, v in own.items()}
    tracker.log_overall(
        metrics={**found["answer"], **{k: v for k, v in values.items() if isinstance(v, float)}},
        tags={
            **{key: about[key] for key in ("dataset", "data_hash")},
            **{key: found[key] for key in ("verdict", "judgement")},
            "summary": found["file"],
            "mlflow.note.content": f"{found['judgement']} {found['verdict']}",
        },
        files=[
            *(folder / name for name in ("report.html", "results.csv")),
            workspace.root / found["file"],
            *(folder / "plots").glob("*.png"),
        ],
    )
    write_text(workspace.state / "published", tracker.pipeline_run)


def publish_if_cached(workspace: Workspace, config: Config, title: str | None = None) -> None:
    """Log a report that is up to date, unless this pipeline run has logged it already."""
    tracker, marker = tracker_of(workspace, config, title), workspace.state / "published"
    if not (marker.exists() and marker.read_text() == tracker.pipeline_run) and _current(workspace):
        with tracker.pipeline(as_tree(config)):
            publish(workspace, tracker)


def _current(workspace: Workspace) -> bool:
    """Tell from `dvc.lock` whether each stage has run on its present inputs.

    DVC itself cannot be asked from within a stage, as it holds the lock on the stage's outputs.
    """
    lock = workspace.root / "dvc.lock"
    stages = read_yaml(lock).get("stages", {}) if lock.exists() else {}
    if not set(STAGES) <= set(stages):
        return False
    hashes = {out["path"]: out["md5"] for stage in STAGES for out in stages[stage]["outs"]}
    for stage in STAGES:
        content = (workspace.data("fingerprints") / stage).read_bytes()
        digest = hashlib.md5(content, usedforsecurity=False).hexdigest()
        hashes[f"data/fingerprints/{stage}"] = digest
    needed = [need for stage in STAGES for need in stages[stage]["deps"]]
    return all((workspace.root / path).exists() for path in hashes) and all(
        hashes.get(need["path"], need["md5"]) == need["md5"] for need in needed
    )
