"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer

from farzi.config.options import KEYS
from farzi.config.tree import setting_keys
from farzi.data.readers.findings import is_data_name
from farzi.data.reading import Reading
from farzi.errors import FarziError, require
from farzi.runtime.console import plain_errors
from farzi.runtime.files import output_path
from farzi.runtime.settings import annotations, described_arguments, options_of

T = TypeVar("T")
Command = Callable[..., None]

Json = Annotated[
    bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")
]
Seed = Annotated[int, typer.Option(min=0, help="Fixes everything that is random.")]
Numbering = Annotated[
    Path | None, typer.Option(help="A JSON object of your model's number for each of your ids.")
]
READING = [each.name for each in fields(Reading)]
_FLAGS = {"day_first": "--day-first/--month-first", "split_method": "--split"}
_HELP = {  # These keys' own descriptions rest on the section around them.
    "teacher_count": "How many teachers to train of each model, or of the default mix.",
    "teacher_steps": "Each teacher's steps; by default, to suit the data. 0 skips tuning hf:NAME.",
    "outer_steps": "The steps of refinement; by default, as many as raise validation scores.",
}


def with_settings(panels: dict[str, list[str]]) -> Callable[[Command], Command]:
    """Give a command options for these settings, by their short names, under these headings.

    Their types and their help are those of `Config`. They reach the command's `**options`, where
    one that was not given is None.
    """

    def decorate(command: Command) -> Command:
        own = [x for x in inspect.signature(command).parameters.values() if x.name != "options"]
        own += [_option(name, panel) for panel, names in panels.items() for name in names]

        @functools.wraps(command)
        def wrapper(**given: Any) -> None:
            rank = given.get("rank")
            command(**given | ({"rank": number_or_auto(rank, int, "--rank")} if rank else {}))

        wrapper.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {each.name: each.annotation for each in own}
        return wrapper

    return decorate


def help_of(settings: type, name: str) -> str:
    """Return what a class's docstring says of one setting, as an option's help."""
    text = described_arguments(settings).get(name, "").replace("`", "")
    return text[:1].upper() + text[1:]


def _option(name: str, panel: str) -> inspect.Parameter:
    owner, field = dict(setting_keys())[KEYS[name]], KEYS[name].rpartition(".")[2]
    kinds = [x for x in options_of(annotations(owner)[field]) if x is not NoneType]
    kinds = [get_args(x)[0] if get_origin(x) is Annotated else x for x in kinds]
    kind = kinds[0] if len(kinds) == 1 or kinds[0] is bool else str
    kind, default = list[str] if get_origin(kind) is list else kind, getattr(owner, field)
    option = typer.Option(
        *[_FLAGS[name]] if name in _FLAGS else [],
        help=_HELP.get(name) or help_of(owner, field),
        show_default=False if default is None or kind is bool else str(default),
        rich_help_panel=panel,
    )
    annotation: Any = Annotated[kind | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def as_option(name: str, value: object) -> str:
    """Write a setting as it is given on the command line."""
    flag = f"--{name.replace('_', '-')}"
    if isinstance(value, bool):
        return _FLAGS.get(name, f"{flag}/--no-{flag[2:]}").split("/")[not value]
    return f"{flag}={value}"


def reading_of(options: dict[str, Any]) -> Reading:
    """Take the reading options out of `options`."""
    given = {name: options.pop(name) for name in READING}
    return Reading(**{name: value for name, value in given.items() if value is not None})


def check_output(path: Path, inputs: list[str], what: str, is_own: Callable[[Path], bool]) -> Path:
    """Return the path to write, or refuse now what would fail or destroy a file after the work."""
    require(
        path.expanduser().resolve() not in [Path(name).expanduser().resolve() for name in inputs],
        f"--out {path} is an input.",
    )
    path = output_path(path, what, is_own)
    for folder in (Path(name).expanduser().resolve() for name in inputs):
        if folder in path.resolve().parents:
            require(
                not is_data_name(str(path.resolve().relative_to(folder))),
                f"--out {path} lies in the input folder, where it would be read as data. End its "
                "name in .safetensors, or write it elsewhere.",
            )
    return path


def number_or_auto(text: str, kind: Callable[[str], T], option: str) -> T | Literal["auto"]:
    """Read an option that is a number or the word `auto`."""
    try:
        return "auto" if text == "auto" else kind(text)
    except ValueError:
        raise FarziError(f"{option} {text}: give a number, or auto.") from None


def register(app: typer.Typer, command: Callable[..., None], panel: str) -> None:
    """Add a command whose mistakes end with one message and status 2."""
    app.command(rich_help_panel=panel)(plain_errors()(command))
