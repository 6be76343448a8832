"""The commands, gathered."""

from typing import Annotated

import typer

from farzi.cli import standalone, summaries, updates, vectors, workspaces
from farzi.cli.options import Command, register
from farzi.version import VERSION

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(VERSION)
        raise typer.Exit


@app.callback()
def farzi(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print it.")
    ] = False,
) -> None:
    """Distil a large set of event sequences into a tiny one that trains a model just as well."""


command: Command
for command in (
    standalone.inspect,
    summaries.distill,
    updates.update,
    summaries.evaluate,
    summaries.audit,
    summaries.export,
    updates.purge,
    standalone.scaling,
    vectors.ridge,
):
    register(app, command, "On a file")
for command in (workspaces.init, workspaces.run, workspaces.serve, workspaces.ui):
    register(app, command, "In a workspace")
