"""Running DVC on a workspace, from the command line or from a flow."""

import os
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from graphlib import TopologicalSorter

from filelock import FileLock, Timeout

from farzi.errors import FarziError
from farzi.tasks.workspace import Derived, Workspace

WORKSPACE_VARIABLE = "FARZI_WORKSPACE"
"""Tells a flow which workspace it serves."""

_GRACE_SECONDS = 15


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """The environment in which `python` is this interpreter."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    return {**os.environ, "PATH": path, **(extra or {})}


@contextmanager
def occupied(derived: Derived) -> Iterator[Workspace]:
    """Hold a workspace for one run, and lay it out if it is a derived one."""
    workspace = derived.workspace
    workspace.state.mkdir(parents=True, exist_ok=True)
    lock = FileLock(workspace.state / "run.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise FarziError(
            f"Another run is using {workspace.root}. Wait for it, or give this run another name."
        ) from None
    try:
        derived.create()
        yield workspace
    finally:
        lock.release()


def stage_graph(workspace: Workspace) -> dict[str, list[str]]:
    """Each stage of `dvc.yaml` with the stages that it needs, in an order that can be run."""
    from dvc.repo import Repo

    with Repo(str(workspace.root)) as repo:
        graph = repo.index.graph
        needs = {
            stage.name: sorted(
                other.name for other in graph.successors(stage) if hasattr(other, "name")
            )
            for stage in graph
            if hasattr(stage, "name")  # A `.dvc` file is a node too, with nothing to run.
        }
    return {name: needs[name] for name in TopologicalSorter(needs).static_order()}


@contextmanager
def process_group(command: list[str], **options: object) -> Iterator["subprocess.Popen[str]"]:
    """Start a command, and end it with all its children when the block ends, however it ends."""
    process: subprocess.Popen[str] = subprocess.Popen(  # type: ignore[call-overload]
        command, start_new_session=True, text=True, **options
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGINT)
            process.wait(_GRACE_SECONDS)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def reproduce_stage(
    workspace: Workspace, stage: str, run_name: str, log: Callable[[str], None]
) -> None:
    """Let DVC run one stage, or skip it."""
    command = [sys.executable, "-m", "dvc", "--wait-for-lock", "repro", "--single-item", stage]
    cause = f"DVC could not run {stage}: see the log."
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "cwd": workspace.root}
    with process_group(
        command, env=environment({"FARZI_RUN_NAME": run_name}), **options
    ) as process:
        for line in filter(None, map(str.rstrip, process.stdout or ())):
            log(line)
            cause = line.removeprefix("Error: ") if line.startswith("Error: ") else cause
        if process.wait():
            raise FarziError(cause)
