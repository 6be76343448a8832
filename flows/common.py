"""What the flows share: their workspace, when they retry, and their artifacts."""

import base64
import os
import re
from pathlib import Path
from typing import Any

from prefect import State, task
from prefect.artifacts import create_image_artifact, create_table_artifact
from prefect.cache_policies import NO_CACHE

from farzi.errors import PassingFault
from farzi.workspace.commands import WORKSPACE_VARIABLE
from farzi.workspace.layout import Workspace

Overrides = dict[str, Any] | None


def home_workspace() -> Workspace:
    """Return the workspace that this flow serves."""
    return Workspace(Path(os.environ.get(WORKSPACE_VARIABLE, ".")).resolve())


def from_home(path: Path) -> str:
    """Write a path from the workspace that this flow serves."""
    return path.relative_to(home_workspace().root).as_posix()


def plain(text: str) -> str:
    """Escape text for a Markdown artifact, so that a user's names stay text."""
    return re.sub(r"[\\`*_<>\[\]]", r"\\\g<0>", text)


def code(text: str) -> str:
    """Write text as Markdown's inline code, whatever backticks it holds."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{text}{fence}" if len(fence) == 1 else f"{fence} {text} {fence}"


def _may_pass(task: Any, task_run: Any, state: State[Any]) -> bool:
    return isinstance(state.result(raise_on_failure=False), PassingFault)


def retried_task(name: str) -> Any:
    """Make a task that is tried again after a passing fault, and goes on from its snapshots.

    A wrong setting or a bug fails at once. Prefect caches nothing: DVC alone decides what to skip.
    """
    return task(
        task_run_name=name,
        cache_policy=NO_CACHE,
        retries=2,
        retry_delay_seconds=[2, 30],
        retry_condition_fn=_may_pass,
    )


def publish(key: str, title: str, rows: list[dict[str, Any]], plot: Path) -> None:
    """Put a table and a plot on the flow run's page. The plot is embedded, to need no server."""
    create_table_artifact(rows, key=key, description=title)
    image = f"data:image/png;base64,{base64.b64encode(plot.read_bytes()).decode()}"
    create_image_artifact(image, key=f"{key}-plot", description=title)
