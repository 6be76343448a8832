"""Running DVC on a workspace, and other commands that report as the stages do."""

import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from graphlib import TopologicalSorter
from pathlib import Path

from farzi.errors import FarziError, PassingFault, require
from farzi.runtime.console import TRY_AGAIN, say
from farzi.runtime.files import file_digest, settings_digest
from farzi.runtime.processes import environment, process_group
from farzi.workspace.layout import Derived, Workspace

WORKSPACE_VARIABLE = "FARZI_WORKSPACE"
"""This variable tells a flow which workspace it serves."""

_KILLED = (-9, 128 + 9)  # as a process's status, and as a shell reports it
_DVC_HINT = re.compile(
    r"To track the changes|\s+git add |To enable auto staging|\s+dvc config |Use `dvc push`"
    r"|(Updating|Generating) lock file|Data and pipelines are up to date"
)


@contextmanager
def occupied(derived: Derived) -> Iterator[Workspace]:
    """Hold a workspace for one run, and lay it out if it is a derived one."""
    with derived.workspace.held("run"), _keeping_summaries(derived.workspace):
        derived.create()
        yield derived.workspace


@contextmanager
def _keeping_summaries(workspace: Workspace) -> Iterator[None]:
    """Copy a named run's summaries aside, and keep the copy if this run replaces any of them."""
    folder = workspace.data("summaries")

    def contents() -> set[str]:
        return {*map(file_digest, folder.glob("*.safetensors"))}

    before = contents() if workspace != workspace.home else set()
    copy = workspace.root / "earlier" / settings_digest(sorted(before))
    if before:
        shutil.copytree(folder, copy, dirs_exist_ok=True)
        shutil.copy(workspace.parameters, copy)
    try:
        yield
    finally:
        if not before <= contents():
            say(f"This run replaced the summaries of an earlier one. Those are kept in {copy}.")
        elif before:
            shutil.rmtree(copy)


def stage_graph(workspace: Workspace, targets: Sequence[str] | None = None) -> dict[str, list[str]]:
    """Return each stage of `dvc.yaml` with those that it needs, in an order that can run.

    With `targets`, only those stages and what they need.
    """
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
    order = list(TopologicalSorter(needs).static_order())
    wanted = {name for name in order if not targets or name.partition("@")[0] in targets}
    require(wanted, f"runtime.stages: dvc.yaml has none of {targets}.")
    for name in reversed(order):
        wanted.update(needs[name] if name in wanted else ())
    return {name: needs[name] for name in order if name in wanted}


def reproduce_stage(
    workspace: Workspace, stage: str, run_name: str, log: Callable[[str], None]
) -> None:
    """Let DVC run one stage, or skip it."""
    words = ["dvc", "--wait-for-lock", "repro", "--single-item", stage]
    run_module(words, workspace.root, log, {"FARZI_RUN_NAME": run_name})


def run_module(
    words: list[str],
    folder: Path,
    log: Callable[[str], None],
    variables: Mapping[str, str] | None = None,
) -> str:
    """Run `python -m WORDS`, and return its output.

    Raises `PassingFault` if it, or the stage that it ran, was killed or asks to be run again.
    """
    lines = []
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "cwd": folder}
    with process_group(
        [sys.executable, "-m", *words], env=environment(variables), **options
    ) as run:
        for line in filter(None, map(str.rstrip, run.stdout or ())):
            if not _DVC_HINT.match(line):
                log(line)
            lines.append(line)
        status = run.wait()
    output = "\n".join(lines)
    if not status:
        return output
    status = int([status, *re.findall(r"^ERROR: .*exited with (-?\d+)", output, re.MULTILINE)][-1])
    causes = re.findall(r"^(?:Error|ERROR): (.*)", output, re.MULTILINE)
    cause = causes[0] if causes else f"{' '.join(words)} ended with status {status}: see the log."
    raise PassingFault(cause) if status in (TRY_AGAIN, *_KILLED) else FarziError(cause)
