"""Local Prefect and MLflow servers. They listen on loopback only, and call nobody."""

import http.client
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from farzi.console import say
from farzi.errors import FarziError, require
from farzi.tasks.parameters import read_yaml
from farzi.tasks.runner import WORKSPACE_VARIABLE, environment, process_group
from farzi.tasks.tracking import QUIET_ENVIRONMENT, local_store, open_experiment
from farzi.tasks.workspace import Workspace

_HOST = "127.0.0.1"
_START_SECONDS = 180


def serve_prefect(root: Path, port: int) -> None:
    workspace = _claim(root, port)
    address = f"http://{_HOST}:{port}"
    env = environment(
        {
            "PREFECT_HOME": str(workspace.state / "prefect"),
            "PREFECT_API_URL": f"{address}/api",
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "DO_NOT_TRACK": "true",
            WORKSPACE_VARIABLE: str(root),
        }
    )
    server = ["prefect", "server", "start", "--host", _HOST, "--port", str(port)]
    with _running(server, env, workspace.state / "prefect.log") as (process, log):
        _wait_for(port, "/api/health", process, log)
        # The inner block ends first: a worker must stop before its server does.
        with process_group([sys.executable, "-m", "farzi.flows.deployments"], env=env) as worker:
            _wait_for(port, "/api/deployments/name/farzi/pipeline", worker, log)
            say(
                f"Prefect is at {address}. Start a run there, or from another terminal:\n"
                f"  export PREFECT_API_URL={address}/api\n"
                "  prefect deployment run farzi/pipeline -p 'overrides={\"distill.rank\": 8}'"
            )
            _until_it_ends(worker)


def serve_mlflow(root: Path, port: int) -> None:
    workspace = _claim(root, port)
    store = local_store(workspace)
    _, experiment = open_experiment(workspace, store)
    env = environment({**QUIET_ENVIRONMENT, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
    server = [
        "mlflow",
        "server",
        "--backend-store-uri",
        store,
        "--host",
        _HOST,
        "--port",
        str(port),
    ]
    with _running([*server, "--workers", "1"], env, workspace.state / "mlflow.log") as (
        process,
        log,
    ):
        _wait_for(port, "/health", process, log)
        say(f"MLflow is at http://{_HOST}:{port}/#/experiments/{experiment}/runs")
        _until_it_ends(process)


def _claim(root: Path, port: int) -> Workspace:
    workspace = Workspace(root)
    read_yaml(workspace.parameters)
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((_HOST, port))
        except OSError as error:
            raise FarziError(
                f"Cannot use port {port}: {error.strerror}. Choose another with --port."
            ) from None
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    return workspace


@contextmanager
def _running(
    module: list[str], env: dict[str, str], log: Path
) -> Iterator[tuple["subprocess.Popen[str]", Path]]:
    say(f"Starting {module[0]}; its log is {log}.")
    log.parent.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", *module]
    with (
        log.open("w") as file,
        process_group(command, env=env, stdout=file, stderr=file) as process,
    ):
        yield process, log


def _wait_for(port: int, path: str, process: "subprocess.Popen[str]", log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not _answers(port, path):
        require(
            process.poll() is None and time.monotonic() < deadline, f"It did not start: see {log}."
        )
        time.sleep(0.5)


def _until_it_ends(process: "subprocess.Popen[str]") -> None:
    # Some libraries that MLflow imports make Ctrl-C unable to break a blocking wait.
    while process.poll() is None:
        time.sleep(0.2)
    require(not process.returncode, "The server stopped by itself: see its log.")


def _answers(port: int, path: str) -> bool:
    connection = http.client.HTTPConnection(_HOST, port, timeout=5)
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()
