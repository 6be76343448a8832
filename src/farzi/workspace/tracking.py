"""Logging to MLflow. Nothing reads it back, and a failure costs a warning, never a result."""

import json
import os
import re
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from farzi.runtime.console import say
from farzi.runtime.settings import flattened
from farzi.workspace.layout import Workspace
from farzi.workspace.store import local_store, open_experiment

Curves = Mapping[str, Mapping[int, float]]

_PARENT = "mlflow.parentRunId"
_PIPELINE_RUN = "farzi.pipeline_run"
_PROCESS = "farzi.process"
# With the stages and the top run, a pipeline fits in 40 runs, and two on one page of MLflow's.
_MOST_RESULTS = {"teachers": 6, "distill": 10, "evaluate": 14}


class Tracker:
    """One stage's run, under the run of the whole pipeline, with a run for its first results."""

    def __init__(
        self, workspace: Workspace, pipeline_run: str, title: str, experiment: str | None = None
    ) -> None:
        self.pipeline_run = pipeline_run
        self._workspace, self._title, self._name = workspace, title, experiment
        self._client: Any = None
        self._experiment = self._parent = self._stage = ""
        self._room, self._failed = 0, False

    @contextmanager
    def pipeline(self, settings: Mapping[str, Any]) -> Iterator[None]:
        """Keep the pipeline's run RUNNING for as long as the block is."""
        with self._guard():
            uri = os.environ.get("MLFLOW_TRACKING_URI") or local_store(self._workspace)
            self._client, self._experiment = open_experiment(self._workspace, uri, self._name)
            self._end_orphans()
            self._parent = self._open_parent(settings)
        with self._ending(self._parent):
            yield

    @contextmanager
    def stage(self, name: str, settings: Mapping[str, Any]) -> Iterator[None]:
        """Keep the stage's run and the pipeline's RUNNING for as long as the block is."""
        self._room = _MOST_RESULTS.get(name, 0)
        with self.pipeline(settings):
            if not self._failed:
                with self._guard():
                    self._stage = self._create(name, {_PARENT: self._parent})
                    self._write(self._stage, params=settings.get(name, {}))
            with self._ending(self._stage):
                yield

    def mark_killed(self) -> None:
        """End the pipeline's run as one that was interrupted."""
        with suppress(KeyboardInterrupt), self.pipeline({}):
            raise KeyboardInterrupt

    def log(
        self, *, metrics: Mapping[str, float] | None = None, tags: Mapping[str, str] | None = None
    ) -> None:
        """Log to the stage's run. Tags go to the pipeline's too."""
        if not self._failed and self._stage:
            with self._guard():
                self._write(self._stage, metrics=metrics, tags=tags)
                self._write(self._parent, tags=tags)

    def log_overall(
        self,
        *,
        metrics: Mapping[str, float] | None = None,
        tags: Mapping[str, str] | None = None,
        curves: Curves | None = None,
        files: Sequence[Path] = (),
    ) -> None:
        """Log to the pipeline's run. The files come last, so that one which fails costs no more."""
        if not self._failed and self._parent:
            with self._guard():
                self._write(self._parent, metrics=metrics, curves=curves, tags=tags)
            for path in () if self._failed else files:
                with self._guard(path):
                    self._client.log_artifact(self._parent, str(path))

    def log_result(
        self,
        name: str,
        params: Mapping[str, Any],
        metrics: Mapping[str, float],
        curves: Curves | None = None,
    ) -> None:
        """Log a finished run under the stage's, which lasted as long as its metric `seconds`."""
        self._room -= 1
        if self._room < 0:
            self.log(tags={"more_results": "Further results are in the report and results.csv."})
        elif not self._failed and self._stage:
            with self._guard():
                end = int(1000 * time.time())
                start = end - round(1000 * metrics.get("seconds", 0))
                run = self._create(name, {_PARENT: self._stage}, start)
                self._write(run, params=params, metrics=metrics, curves=curves)
                self._client.set_terminated(run, end_time=end)

    @contextmanager
    def _ending(self, run: str) -> Iterator[None]:
        status = "KILLED"
        try:
            yield
            status = "FINISHED"
        except Exception:
            status = "FAILED"
            raise
        finally:
            if run:
                with self._guard():
                    self._client.set_terminated(run, status)

    @contextmanager
    def _guard(self, file: Path | None = None) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A client, a database or a network can fail in many ways.
            reason = " ".join(str(error).split())[:200]
            if file:
                say(f"Warning: cannot log {file.name} to MLflow ({reason}).")
            elif not self._failed:
                self._failed = True
                say(f"Warning: cannot log to MLflow, so this stage goes on without it ({reason}).")

    def _open_parent(self, settings: Mapping[str, Any]) -> str:
        query = f"tags.`{_PIPELINE_RUN}` = '{self.pipeline_run}'"
        for run in self._client.search_runs([self._experiment], query, max_results=1):
            self._client.set_tag(run.info.run_id, _PROCESS, _identity(os.getpid()))
            self._client.update_run(run.info.run_id, status="RUNNING")
            return str(run.info.run_id)
        tags = {_PIPELINE_RUN: self.pipeline_run, "workspace": str(self._workspace.root)}
        origin = self._workspace.origin
        parent = self._create(self._title, tags)
        preset, overrides = origin.get("preset") or "", json.dumps(origin.get("overrides", {}))
        self._write(parent, params={**settings, "preset": preset, "overrides": overrides})
        return parent

    def _create(self, name: str, tags: dict[str, str], start: int | None = None) -> str:
        tags = {**tags, _PROCESS: _identity(os.getpid())}
        return str(self._client.create_run(self._experiment, start, tags, name).info.run_id)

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
                Metric(_metric_name(name), float(v), now, int(step))
                for name, points in series.items()
                for step, v in points.items()
            ],
            [
                Param(name, (value if isinstance(value, str) else json.dumps(value))[:6000])
                for name, value in flattened(params or {}).items()
            ],
            [RunTag(name, value) for name, value in (tags or {}).items()],
        )


def _metric_name(name: str) -> str:
    """Leave only what MLflow allows in a name."""
    return " ".join(re.sub(r"[^\w./-]|\.(?!\w)|(?<!\w)[./]|/(?!\w)", " ", name).split())[:250]


def _identity(pid: int) -> str:
    """Tells a process from a later one with its id."""
    try:
        process = psutil.Process(pid)
        started = 0 if process.status() == psutil.STATUS_ZOMBIE else round(process.create_time())
    except psutil.Error:
        started = 0
    return f"{socket.gethostname()} {pid} {started}"
