"""Opening MLflow's store: the workspace's own SQLite file, or the server that the user named."""

import logging
import os
import sqlite3
from contextlib import closing
from typing import Any
from urllib.parse import quote

from filelock import FileLock

from farzi.workspace.layout import Workspace

QUIET_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "DO_NOT_TRACK": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}
"""Under these defaults MLflow calls nobody, and gives up soon on a server that is down."""

_OWN_ARTIFACTS = "file://%/.farzi/artifacts%"


def local_store(workspace: Workspace) -> str:
    """Return the address of the workspace's own MLflow database."""
    return f"sqlite:///{quote(str(workspace.lasting_state / 'mlflow.db'))}"


def open_experiment(workspace: Workspace, uri: str, name: str | None = None) -> tuple[Any, str]:
    """Return an MLflow client, and the id of the experiment, which by default is `farzi`."""
    for variable, value in QUIET_ENVIRONMENT.items():
        os.environ.setdefault(variable, value)
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    name = name or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "farzi"
    state, local = workspace.lasting_state, uri == local_store(workspace)
    state.mkdir(parents=True, exist_ok=True)
    with FileLock(state / "mlflow.lock"):  # Two first starts at once would corrupt the database.
        client = MlflowClient(uri)
        experiment = client.get_experiment_by_name(name)
        if local:
            _follow_a_move(workspace)
        if experiment is None:
            artifacts = (state / "artifacts").as_uri() if local else None
            return client, client.create_experiment(name, artifacts)
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
    return client, experiment.experiment_id


def _follow_a_move(workspace: Workspace) -> None:
    """Point the store at its artifacts. MLflow keeps their paths whole, and cannot change them."""
    state = workspace.lasting_state
    values = {"here": (state / "artifacts").as_uri(), "own": _OWN_ARTIFACTS}
    with closing(sqlite3.connect(state / "mlflow.db", timeout=60)) as store, store:
        for table, column, wanted in (
            ("experiments", "artifact_location", ":here"),
            ("runs", "artifact_uri", ":here || '/' || run_uuid || '/artifacts'"),
        ):
            stale = f"{column} LIKE :own AND {column} != {wanted}"
            store.execute(f"UPDATE {table} SET {column} = {wanted} WHERE {stale}", values)
