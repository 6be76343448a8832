"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import typer

from farzi.data.readers.settings import Format, Reading, is_data_name
from farzi.errors import FarziError, require
from farzi.runtime.console import plain_errors
from farzi.runtime.files import output_path

T = TypeVar("T")

Json = Annotated[
    bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")
]
Seed = Annotated[int, typer.Option(min=0, help="Fixes everything that is random.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Jobs at once. By default, one a core.")]
Numbering = Annotated[
    Path | None, typer.Option(help="A JSON object of your model's number for each of your ids.")
]
MaskSeen = Annotated[
    bool | None,
    typer.Option(help="Rank without the items already seen. By default, unless many repeat."),
]
Cache = Annotated[bool, typer.Option(help="Reuse trained models from ~/.cache/farzi/models.")]

_READING: dict[str, tuple[Any, str, list[str]]] = {
    "format": (Format, "The file's layout.", []),
    "user": (str | None, "The user column: its name, or its position from 1.", []),
    "item": (str | None, "The item column, or a path such as events.aid.", []),
    "time": (str | None, "The time column, as date or date+hour, or none for file order.", []),
    "separator": (str | None, "Between fields: a string, tab or space.", []),
    "list_separator": (str | None, "Between the items in one cell: a string, tab or space.", []),
    "header": (bool | None, "Whether the first row names the columns.", []),
    "encoding": (str | None, "Such as utf-8 or cp1252.", []),
    "time_format": (str | None, "s, ms, us, ns, or a pattern such as %d/%m/%Y.", []),
    "day_first": (bool | None, "How to read 03/04/2024.", ["--day-first/--month-first"]),
    "tokenizer": (str, "For text: word, character, or a Hugging Face tokenizer.", []),
    "missing": (str, "Ids that stand for none, with commas between them.", []),
    "keep_duplicates": (bool, "Keep timed rows that repeat exactly.", ["--keep-duplicates"]),
    "skip_bad_rows": (bool, "Count bad rows instead of refusing them.", ["--skip-bad-rows"]),
}


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one option for each setting of its `reading` argument."""
    own = [
        each for each in inspect.signature(command).parameters.values() if each.name != "reading"
    ]
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=getattr(Reading, name),
            annotation=Annotated[
                kind, typer.Option(*flags, help=text, rich_help_panel="Reading the data")
            ],
        )
        for name, (kind, text, flags) in _READING.items()
    ]

    @functools.wraps(command)
    def wrapper(**options: Any) -> None:
        reading = Reading(**{name: options.pop(name) for name in _READING})
        command(reading=reading, **options)

    wrapper.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in own + added}
    return wrapper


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
