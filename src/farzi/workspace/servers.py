"""Local Prefect and MLflow servers. They listen on loopback only, and call nobody."""

import http.client
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from farzi.errors import FarziError, require
from farzi.runtime.console import say
from farzi.runtime.processes import environment, process_group
from farzi.workspace.layout import Workspace
from farzi.workspace.store import QUIET_ENVIRONMENT, local_store

HOST = "127.0.0.1"

_START_SECONDS = 180


class Server(NamedTuple):
    """A server that this process started."""

    process: "subprocess.Popen[str]"
    port: int
    log: Path

    @property
    def address(self) -> str:
        return f"http://{HOST}:{self.port}"

    def wait_for(self, path: str, process: "subprocess.Popen[str] | None" = None) -> None:
        """Wait until `path` is served, for as long as `process`, or the server's own, lives."""
        deadline = time.monotonic() + _START_SECONDS
        while not self._answers(path):
            alive = (process or self.process).poll() is None
            require(alive and time.monotonic() < deadline, f"It did not start: see {self.log}.")
            time.sleep(0.5)

    def _answers(self, path: str) -> bool:
        connection = http.client.HTTPConnection(HOST, self.port, timeout=5)
        try:
            connection.request("GET", path)
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()


def free_port(port: int = 0) -> int:
    """Return `port` if it is free, or for 0 any that is."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            raise FarziError(
                f"Cannot use port {port}: {error.strerror}. Choose another with --port."
            ) from None
        return int(probe.getsockname()[1])


def prefect_variables(workspace: Workspace, port: int) -> dict[str, str]:
    """Return the environment of a workspace's Prefect server and of its clients."""
    return {
        "PREFECT_HOME": str(workspace.state / "prefect"),
        "PREFECT_API_URL": f"http://{HOST}:{port}/api",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "DO_NOT_TRACK": "true",
        **dict.fromkeys(["no_proxy", "NO_PROXY"], _not_proxied()),
    }


def _not_proxied() -> str:
    """Add this machine to the hosts that are reached without the user's proxy."""
    return ",".join(filter(None, [urllib.request.getproxies().get("no"), HOST]))


@contextmanager
def prefect_server(workspace: Workspace, port: int) -> Iterator[Server]:
    """Run a Prefect server for the block, once it answers."""
    variables = prefect_variables(workspace, port)
    with _running(workspace, "prefect", ["farzi.flows.server"], port, variables) as server:
        server.wait_for("/api/health")
        yield server


@contextmanager
def mlflow_server(workspace: Workspace, port: int) -> Iterator[Server]:
    """Run an MLflow server for the block, once it answers."""
    words = ["mlflow", "server", "--backend-store-uri", local_store(workspace), "--workers", "1"]
    variables = {**QUIET_ENVIRONMENT, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with _running(workspace, "mlflow", words, port, variables) as server:
        server.wait_for("/health")
        yield server


@contextmanager
def _running(
    workspace: Workspace, name: str, words: list[str], port: int, variables: Mapping[str, str]
) -> Iterator[Server]:
    log = workspace.state / f"{name}.log"
    command = [sys.executable, "-m", *words, "--host", HOST, "--port", str(free_port(port))]
    say(f"Starting {name}; its log is {log}.")
    log.parent.mkdir(parents=True, exist_ok=True)
    with (
        log.open("w") as file,
        process_group(command, env=environment(variables), stdout=file, stderr=file) as process,
    ):
        yield Server(process, port, log)
