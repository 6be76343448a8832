"""Running commands and servers as a user would."""

import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx
import pandas as pd
import psutil
import pytest
import torch
from ruamel.yaml import YAML
from safetensors.torch import load_file

from farzi.runtime.processes import environment, process_group
from farzi.workspace.layout import Workspace, create_workspace
from farzi.workspace.servers import free_port


def command(workspace, *words, status=0, **variables):
    result = subprocess.run(
        [sys.executable, "-m", *words],
        cwd=workspace.root,
        env=environment(variables),
        text=True,
        capture_output=True,
        timeout=600,
        check=False,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def stages_run(log):
    return set(re.findall(r"Running stage '(\w+)", log)) - {"fingerprint"}


@contextmanager
def serving(workspace, name, ready):
    port = free_port()
    words = [sys.executable, "-m", "farzi", name, "--port", str(port)]
    log = workspace.state / f"{name}.out"
    with (
        log.open("w") as out,
        process_group(words, cwd=workspace.root, stdout=out, stderr=out) as process,
    ):
        while ready not in log.read_text():
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.3)
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60
        ) as client:
            yield client
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", port)), "The server outlived its command."


def new_workspace(root, changes):
    create_workspace(root)
    return new_settings(root, changes)


def new_settings(root, changes):
    """Make the smoke preset, with `changes`, a workspace's own settings."""
    workspace = Workspace(root)
    YAML().dump(workspace.derive("smoke", changes).content, workspace.parameters)
    return workspace


def eventually(condition, seconds=180, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(pause)
    return result


def processes_in(folder):
    """The living processes whose current folder, or whose stage's workspace, is under `folder`."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            place = process.environ().get("DVC_ROOT", process.cwd())
            if f"{place}/".startswith(f"{folder}/") and process.status() != "zombie":
                found.append(process)
    return found


def snapshot_times(workspace, stage):
    times = set()
    for path in (workspace.state / "snapshots" / stage).glob("[!.]*"):
        with suppress(FileNotFoundError):
            times.add(path.stat().st_mtime_ns)
    return times


def assert_same_tensors(found, wanted, folders=("teachers", "summaries")):
    for folder in folders:
        paths = sorted(wanted.data(folder).glob("*.safetensors"))
        assert paths
        for path in paths:
            other = load_file(found.data(folder) / path.name)
            torch.testing.assert_close(other, load_file(path), rtol=0, atol=0)


def assert_same_results(found, wanted):
    assert_same_tensors(found, wanted)
    values = (pd.read_parquet(w.data("evaluation/results.parquet")).value for w in (found, wanted))
    pd.testing.assert_series_equal(*values, check_exact=True)
