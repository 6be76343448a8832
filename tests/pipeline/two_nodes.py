"""Runs the current workspace on two Ray nodes, and kills one of them in mid-run."""

import json
import os
import secrets
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil
from ruamel.yaml import YAML

from farzi.flows.cluster import loopback_variables
from farzi.runtime.files import cache_folder
from farzi.runtime.processes import environment, process_group
from farzi.runtime.settings import merged
from farzi.workspace.layout import Workspace
from farzi.workspace.parameters import read_yaml
from farzi.workspace.servers import HOST, free_port, prefect_server, prefect_variables
from tests.pipeline.support import eventually

QUICK_TO_NOTICE = {"RAY_health_check_period_ms": "1000", "RAY_health_check_initial_delay_ms": "0"}


def start_nodes(stack):
    """`ray start` joins a cluster only if it may use a public address to learn its own."""
    os.environ.update({**stack.enter_context(loopback_variables()), **QUICK_TO_NOTICE})
    from ray.cluster_utils import Cluster

    small = {"num_cpus": 1, "object_store_memory": 10**8, "node_ip_address": HOST}
    head = {**small, "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    stack.callback(cluster.shutdown)
    return cluster.address, cluster.add_node(**small)


def processes_of(node):
    roots = [psutil.Process(p.process.pid) for group in node.all_processes.values() for p in group]
    return [*roots, *(child for root in roots for child in root.children(recursive=True))]


def has_job(node):
    with suppress(psutil.Error):
        return any("ray::run_job" in " ".join(p.cmdline()) for p in processes_of(node))


def main(stack):
    workspace = Workspace(Path.cwd())
    server = stack.enter_context(prefect_server(workspace, free_port()))
    home = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
    Path(home, ".ray").mkdir()
    Path(home, ".ray", "auth_token").write_text(secrets.token_hex(32))
    os.environ.update(prefect_variables(workspace, server.port))
    os.environ.update(XDG_CACHE_HOME=str(cache_folder().parent), HOME=home, RAY_TMPDIR=home)
    users_own = environment()
    address, worker = start_nodes(stack)
    settings = merged(read_yaml(workspace.parameters), {"runtime.ray": address})
    YAML().dump(settings, workspace.parameters)

    with process_group(["dvc", "repro", "evaluate"], env=users_own, stdout=sys.stderr) as run:
        folder = workspace.state / "snapshots" / "teachers"
        eventually(lambda: len([*folder.glob("[!.]*")]) == 2 or run.poll() is not None)
        busy = has_job(worker)
        for process in processes_of(worker):
            with suppress(psutil.Error):
                process.kill()
        status = run.wait(400)
    with httpx.Client(base_url=server.address, trust_env=False) as client:
        tasks = [task["name"] for task in client.post("/api/task_runs/filter", json={}).json()]
    print(json.dumps({"status": status, "killed_while_busy": busy, "tasks": tasks}))


if __name__ == "__main__":
    with ExitStack() as exits:
        main(exits)
