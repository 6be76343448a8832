"""The commands that make a workspace, run it, and serve it."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from farzi.errors import require
from farzi.runtime.console import TRY_AGAIN, say
from farzi.runtime.processes import environment, process_group, stop_as_by_ctrl_c

Port = Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")]


def init(folder: Annotated[Path, typer.Argument(help="Made if it does not exist.")]) -> None:
    """Make a workspace in which `dvc repro` and the deployments run."""
    from farzi.workspace.layout import create_workspace

    create_workspace(folder)
    say(f"Made {folder}. Set ingest.source in its params.yaml, then run `dvc repro` there.")


def run(
    preset: Annotated[
        str | None, typer.Option(help="A file in presets/, without its ending.")
    ] = None,
    changes: Annotated[list[str] | None, typer.Option("--set", "-S", help="KEY=VALUE.")] = None,
    name: Annotated[str | None, typer.Option(help="The run's folder under runs/.")] = None,
) -> None:
    """Run `dvc repro` with a preset or changed settings, in a workspace of its own under runs/."""
    from farzi.workspace.commands import occupied
    from farzi.workspace.layout import Workspace
    from farzi.workspace.parameters import load_config, parse_yaml
    from farzi.workspace.publishing import marking_interruptions, publish_if_cached

    overrides = {}
    for change in changes or []:
        key, equals, value = change.partition("=")
        require(equals, f"--set {change}: write it as KEY=VALUE, like distill.rank=8.")
        overrides[key] = parse_yaml(value, f"--set {key}")
    stop_as_by_ctrl_c(signal.SIGTERM)
    with occupied(Workspace(Path.cwd()).derive(preset, overrides, name)) as workspace:
        config = load_config(workspace.parameters)
        command = [sys.executable, "-m", "dvc", "repro", *(config.runtime.stages or [])]
        workspace.passing_fault.unlink(missing_ok=True)
        with (
            marking_interruptions(workspace, config),
            process_group(command, cwd=workspace.root, env=environment()) as process,
        ):
            if process.wait():
                raise typer.Exit(TRY_AGAIN if workspace.passing_fault.exists() else 2)
        publish_if_cached(workspace, config)


def serve(port: Port = 4200) -> None:
    """Start a local Prefect server with this workspace's deployments, until Ctrl-C."""
    from farzi.cli.servers import serve_prefect

    serve_prefect(Path.cwd(), port)


def ui(port: Port = 5000) -> None:
    """Serve this workspace's MLflow runs, until Ctrl-C."""
    from farzi.cli.servers import serve_mlflow

    serve_mlflow(Path.cwd(), port)
