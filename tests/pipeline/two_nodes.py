"""Runs the current workspace on two Ray nodes, and kills one of them in mid-run."""

import json
import os
import socket
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil
from ruamel.yaml import YAML

from farzi.flows.cluster import loopback_variables
from farzi.processes import environment, process_group
from farzi.tasks.parameters import merged, read_yaml
from farzi.tasks.servers import HOST, free_port, prefect_server, prefect_variables
from farzi.tasks.workspace import Workspace
from tests.pipeline.support import eventually

QUICK_TO_NOTICE = {"RAY_health_check_period_ms": "1000", "RAY_health_check_initial_delay_ms": "0"}


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def has_job(node):
    with suppress(psutil.Error):
        children = psutil.Process(node.pid).children(recursive=True)
        return any("ray::run_job" in " ".join(child.cmdline()) for child in children)


def main(stack):
    workspace, port = Workspace(Path.cwd()), free_port()
    settings = merged(read_yaml(workspace.parameters), {"runtime.ray": f"{HOST}:{port}"})
    YAML().dump(settings, workspace.parameters)
    server = stack.enter_context(prefect_server(workspace, free_port()))
    os.environ.update(prefect_variables(workspace, server.port))
    variables = environment({**stack.enter_context(loopback_variables()), **QUICK_TO_NOTICE})
    temporary = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))

    def node(*words):
        start = ["ray", "start", "--block", "--num-cpus=1", f"--node-ip-address={HOST}"]
        small = ["--object-store-memory=100000000", "--disable-usage-stats"]
        return stack.enter_context(
            process_group([*start, *small, *words], env=variables, stdout=sys.stderr)
        )

    node("--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={temporary}")
    eventually(lambda: listens(port))
    worker = node(f"--address={HOST}:{port}")
    with process_group(["dvc", "repro", "evaluate"], env=environment(), stdout=sys.stderr) as run:
        folder = workspace.state / "snapshots" / "teachers"
        eventually(lambda: len([*folder.glob("[!.]*")]) == 2 or run.poll() is not None)
        busy = has_job(worker)
        for process in [
            psutil.Process(worker.pid),
            *psutil.Process(worker.pid).children(recursive=True),
        ]:
            with suppress(psutil.Error):
                process.kill()
        status = run.wait(400)
    with httpx.Client(base_url=server.address, trust_env=False) as client:
        tasks = client.post("/api/task_runs/filter", json={}).json()
    print(
        json.dumps(
            {"status": status, "killed_while_busy": busy, "tasks": [t["name"] for t in tasks]}
        )
    )


if __name__ == "__main__":
    with ExitStack() as exits:
        main(exits)
