"""Runs one stage with its jobs on Ray: `python -m farzi.flows.cluster STAGE`.

DVC starts this process and judges the stage by its exit status, so `dvc.lock` is written as ever.
Prefect and Ray read their settings on import, so neither is imported until those are set.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from farzi.errors import require
from farzi.runtime.files import cache_folder
from farzi.runtime.progress import Progress
from farzi.tasks.stages import main
from farzi.workspace.servers import HOST, free_port, prefect_server, prefect_variables
from farzi.workspace.stage import Stage

if TYPE_CHECKING:
    from farzi.jobs.pool import Task

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "DO_NOT_TRACK": "true"}


def run_on_ray(stage: Stage, jobs: "Sequence[Task[Any]]", progress: Progress) -> list[Any]:
    """Run a stage's jobs on the cluster that its settings name, starting what is missing."""
    require(
        find_spec("prefect_ray"), "runtime.ray needs Farzi's `ray` extra: pip install '.[ray]'."
    )
    address = stage.config.runtime.ray or "local"
    with ExitStack() as stack:
        variables = dict(_QUIET)
        if url := os.environ.get("PREFECT_API_URL") or _profiles_server():
            variables["PREFECT_API_URL"] = url
        else:  # Without a server, each worker would start its own.
            require(
                _is_local(address),
                f"The workers of {address} need a Prefect server: set PREFECT_API_URL to one that "
                "they can reach.",
            )
            server = stack.enter_context(prefect_server(stage.workspace, free_port()))
            variables.update(prefect_variables(stage.workspace, server.port))
        options: dict[str, Any] = {}
        if _is_local(address):
            variables.update(stack.enter_context(loopback_variables()))
        if _is_local(address) and not address.startswith("ray://"):  # Ray's client refuses it.
            options.update(_node_ip_address=HOST)
        if address == "local":
            options.update(include_dashboard=False)
        stack.enter_context(_environment(variables))
        from farzi.flows.jobs import run_jobs

        return run_jobs(stage, jobs, progress, address, options)


@contextmanager
def loopback_variables() -> Iterator[dict[str, str]]:
    """Yield the environment in which Ray talks to this machine alone.

    By default it asks cloud metadata addresses where it runs, unless its home folder says so, and
    finds its own address by way of a public one. So it gets a home of its own, with links to all
    that is in the user's.
    """
    with tempfile.TemporaryDirectory(prefix="farzi-ray-") as home:
        (config := Path(home, "ray_bootstrap_config.yaml")).write_text("provider: {type: local}\n")
        for entry in Path.home().glob("*"):
            if entry.name != config.name:
                Path(home, entry.name).symlink_to(entry)
        yield {
            **_QUIET,
            "HOME": home,
            "XDG_CACHE_HOME": str(cache_folder().parent),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _profiles_server() -> str:
    """Ask another process for the server of the user's Prefect profile, if it has one."""
    code = "from prefect.settings import get_current_settings as get; print(get().api.url or '')"
    asked = subprocess.run([sys.executable, "-c", code], capture_output=True, check=False)
    return asked.stdout.decode().strip()


def _is_local(address: str) -> bool:
    host = address.removeprefix("ray://").partition(":")[0]
    return host in ("local", "localhost") or host.startswith("127.")


if __name__ == "__main__":
    main(run_on_ray)
