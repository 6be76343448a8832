"""Serving a workspace until Ctrl-C."""

import signal
import subprocess
import sys
import time
from pathlib import Path

from farzi.errors import require
from farzi.runtime.console import say
from farzi.runtime.processes import environment, process_group, stop_as_by_ctrl_c
from farzi.workspace.commands import WORKSPACE_VARIABLE
from farzi.workspace.layout import Workspace
from farzi.workspace.parameters import read_yaml
from farzi.workspace.servers import HOST, mlflow_server, prefect_server, prefect_variables
from farzi.workspace.store import local_store, open_experiment


def serve_prefect(root: Path, port: int) -> None:
    """Run a Prefect server, and the worker of the workspace's deployments."""
    workspace = _claim(root)
    variables = environment({**prefect_variables(workspace, port), WORKSPACE_VARIABLE: str(root)})
    # The inner block ends first: a worker must stop before its server does.
    with (
        workspace.held("serve"),
        prefect_server(workspace, port) as server,
        process_group([sys.executable, "-m", "farzi.flows.deployments"], env=variables) as worker,
    ):
        for name in ("farzi/pipeline", "farzi-sweep/sweep", "farzi-evaluate/evaluate"):
            server.wait_for(f"/api/deployments/name/{name}", worker)
        say(
            f"Prefect is at {server.address}. Start a run there, or from another terminal:\n"
            f"  export PREFECT_API_URL={server.address}/api no_proxy=$no_proxy,{HOST}\n"
            "  prefect deployment run farzi/pipeline -p 'overrides={\"distill.rank\": 8}'"
        )
        _until_it_ends(worker)


def serve_mlflow(root: Path, port: int) -> None:
    """Run an MLflow server on the workspace's store."""
    workspace = _claim(root)
    name = (read_yaml(workspace.parameters).get("runtime") or {}).get("experiment")
    _, experiment = open_experiment(workspace, local_store(workspace), name)
    with mlflow_server(workspace, port) as server:
        page = f"experiments/{experiment}/runs?workflowType=machine_learning"
        say(f"MLflow is at {server.address}/#/{page}")
        _until_it_ends(server.process)


def _claim(root: Path) -> Workspace:
    workspace = Workspace(root)
    read_yaml(workspace.parameters)
    stop_as_by_ctrl_c(signal.SIGTERM, signal.SIGHUP)
    return workspace


def _until_it_ends(process: "subprocess.Popen[str]") -> None:
    # Some libraries that MLflow imports make Ctrl-C unable to break a blocking wait.
    while process.poll() is None:
        time.sleep(0.2)
    require(not process.returncode, "The server stopped by itself: see its log.")
