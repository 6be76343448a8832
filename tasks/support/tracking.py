"""Logging to MLflow. Nothing reads it back, and a failure costs a warning, never a result."""

import json
import logging
import os
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from farzi.runtime.console import say
from farzi.tasks.support.parameters import flattened
from farzi.tasks.support.workspace import Workspace

EXPERIMENT = "farzi"
QUIET_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "DO_NOT_TRACK": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}
"""Under these defaults MLflow calls nobody, and gives up soon on a server that is down."""

Curves = Mapping[str, Mapping[int, float]]

_PARENT = "mlflow.parentRunId"
_PIPELINE_RUN = "farzi.pipeline_run"
_PROCESS = "farzi.process"


def local_store(workspace: Workspace) -> str:
    """Return the address of the workspace's own MLflow database."""
    return f"sqlite:///{(workspace.home.state / 'mlflow.db').resolve()}"


def open_experiment(workspace: Workspace, uri: str) -> tuple[Any, str]:
    """Return an MLflow client, and the id of Farzi's experiment."""
    for name, value in QUIET_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    state = workspace.home.state.resolve()
    state.mkdir(parents=True, exist_ok=True)
    with FileLock(state / "mlflow.lock"):  # Two first starts at once would corrupt the database.
        client = MlflowClient(uri)
        experiment = client.get_experiment_by_name(EXPERIMENT)
        if experiment is None:
            artifacts = (state / "artifacts").as_uri() if uri == local_store(workspace) else None
            return client, client.create_experiment(EXPERIMENT, artifacts)
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
    return client, experiment.experiment_id


class Tracker:
    """One stage's run, under the run of the whole pipeline, with a run under it for each result."""

    def __init__(self, workspace: Workspace, pipeline_run: str, title: str) -> None:
        self._workspace, self._pipeline_run, self._title = workspace, pipeline_run, title
        self._client: Any = None
        self._experiment = self._parent = self._stage = ""

    @contextmanager
    def stage(self, name: str, settings: Mapping[str, Any]) -> Iterator[None]:
        """Keep the stage's run and the pipeline's RUNNING for as long as the block is."""
        with self._guard():
            uri = os.environ.get("MLFLOW_TRACKING_URI") or local_store(self._workspace)
            self._client, self._experiment = open_experiment(self._workspace, uri)
            self._end_orphans()
            self._parent = self._open_parent(settings)
            self._stage = self._create(name, {_PARENT: self._parent})
            self._write(self._stage, params=settings.get(name, {}))
        status = "KILLED"
        try:
            yield
            status = "FINISHED"
        except Exception:
            status = "FAILED"
            raise
        finally:
            for run in (self._stage, self._parent) if self._client else ():
                with self._guard():
                    self._client.set_terminated(run, status)

    def log(
        self,
        *,
        metrics: Mapping[str, float] | None = None,
        tags: Mapping[str, str] | None = None,
        files: Sequence[Path] = (),
        overall: bool = False,
    ) -> None:
        """Log to the stage's run, or if `overall` to the pipeline's too. Tags always go to both."""
        for run in (self._stage, self._parent) if self._client else ():
            with self._guard():
                whole = overall or run == self._stage
                self._write(run, metrics=metrics if whole else None, tags=tags)
                for path in files if whole else ():
                    self._client.log_artifact(run, str(path))

    def log_result(
        self,
        name: str,
        params: Mapping[str, Any],
        metrics: Mapping[str, float],
        curves: Curves | None = None,
    ) -> None:
        """Log a finished run under the stage's."""
        if self._client:
            with self._guard():
                run = self._create(name, {_PARENT: self._stage})
                self._write(run, params=params, metrics=metrics, curves=curves)
                self._client.set_terminated(run)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A client, a database or a network can fail in many ways.
            self._client = None
            reason = " ".join(str(error).split())[:200]
            say(f"Warning: cannot log to MLflow, so this stage goes on without it ({reason}).")

    def _open_parent(self, settings: Mapping[str, Any]) -> str:
        query = f"tags.`{_PIPELINE_RUN}` = '{self._pipeline_run}'"
        for run in self._client.search_runs([self._experiment], query, max_results=1):
            self._client.set_tag(run.info.run_id, _PROCESS, _identity(os.getpid()))
            self._client.update_run(run.info.run_id, status="RUNNING")
            return str(run.info.run_id)
        tags = {_PIPELINE_RUN: self._pipeline_run, "workspace": str(self._workspace.root)}
        parent = self._create(self._title, tags)
        self._write(parent, params=settings)
        return parent

    def _create(self, name: str, tags: dict[str, str]) -> str:
        tags = {**tags, _PROCESS: _identity(os.getpid())}
        return str(self._client.create_run(self._experiment, tags=tags, run_name=name).info.run_id)

    def _end_orphans(self) -> None:
        """A killed process leaves its runs RUNNING."""
        for run in self._client.search_runs([self._experiment], "status = 'RUNNING'"):
            owner = run.data.tags.get(_PROCESS, "")
            host, _, process = owner.partition(" ")
            if host == socket.gethostname() and _identity(int(process.split()[0])) != owner:
                self._client.set_terminated(run.info.run_id, "KILLED")

    def _write(
        self,
        run: str,
        *,
        params: Mapping[str, Any] | None = None,
        metrics: Mapping[str, float] | None = None,
        curves: Curves | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        now = int(1000 * time.time())
        series = {**{name: {0: value} for name, value in (metrics or {}).items()}, **(curves or {})}
        self._client.log_batch(
            run,
            [
                Metric(name, float(v), now, int(step))
                for name, points in series.items()
                for step, v in points.items()
            ],
            [
                Param(name, (value if isinstance(value, str) else json.dumps(value))[:6000])
                for name, value in flattened(params or {}).items()
            ],
            [RunTag(name, value) for name, value in (tags or {}).items()],
        )


def _identity(pid: int) -> str:
    """Tells a process from a later one with its id."""
    try:
        process = psutil.Process(pid)
        started = 0 if process.status() == psutil.STATUS_ZOMBIE else round(process.create_time())
    except psutil.Error:
        started = 0
    return f"{socket.gethostname()} {pid} {started}"
