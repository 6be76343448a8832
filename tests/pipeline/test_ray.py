"""Real Ray clusters on loopback, in a network namespace of their own where one can be made."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from farzi.runtime.processes import environment, process_group
from tests.pipeline.support import (
    assert_same_results,
    assert_same_tensors,
    command,
    eventually,
    new_workspace,
    processes_in,
    stages_run,
)

pytest.importorskip("prefect_ray")
pytestmark = pytest.mark.slow

UNSHARE = ["unshare", "--map-root-user", "--net"]
RAISE_LOOPBACK = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


def isolated(workspace, *words):
    start = [*UNSHARE, sys.executable, "-c", RAISE_LOOPBACK]
    if not shutil.which("unshare") or subprocess.run([*start, "-c", ""], check=False).returncode:
        start = [sys.executable]
    variables = environment({"PYTHONPATH": str(Path(__file__).parents[2])})
    options = {"cwd": workspace.root, "env": variables, "stdout": subprocess.PIPE}
    with process_group([*start, "-m", *words], **options) as process:
        output, _ = process.communicate(timeout=600)
    assert process.returncode == 0
    eventually(lambda: not processes_in(workspace.root), 30)
    return output


def test_two_nodes_give_one_machines_results_though_one_is_killed(tmp_path, longer, unbroken):
    workspace = new_workspace(tmp_path, longer)
    seen = json.loads(isolated(workspace, "tests.pipeline.two_nodes").splitlines()[-1])
    assert (seen["status"], seen["killed_while_busy"]) == (0, True)
    assert {"teacher 0 sasrec", "teacher 1 sasrec", "sasrec on full, seed 1"} < set(seen["tasks"])
    assert any(name.startswith("farzi-4x10") for name in seen["tasks"])
    assert_same_results(workspace, unbroken)
    assert stages_run(command(workspace, "dvc", "repro", "--no-run-cache", "evaluate")) == set()


def test_one_setting_starts_a_local_cluster_and_its_server(tmp_path, longer, unbroken):
    workspace = new_workspace(tmp_path, {**longer, "runtime.ray": "local"})
    isolated(workspace, "dvc", "repro", "teachers")
    assert (workspace.state / "prefect.log").exists()
    assert_same_tensors(workspace, unbroken, ["teachers"])
