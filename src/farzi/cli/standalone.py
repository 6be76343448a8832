"""The commands that look at one file. Each imports what it needs, so that others start fast."""

import itertools
import json
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from farzi.cli.options import READING, Json, Seed, as_option, reading_of, with_settings
from farzi.errors import require
from farzi.models.architecture import is_pretrained
from farzi.runtime.console import printable, say
from farzi.runtime.files import to_json


@with_settings({"Reading the data": READING})
def inspect(
    files: Annotated[list[Path], typer.Argument(help="Files or a folder of data, or one summary.")],
    as_json: Json = False,
    sequences: Annotated[
        bool, typer.Option("--sequences", help="Print each as a JSON line.")
    ] = False,
    **options: Any,
) -> None:
    """Show how data is read, before any filter or split; or all that a summary's file holds."""
    if len(files) == 1 and _holds_tensors(path := files[0].expanduser()):
        from farzi.cli.contents import show_contents

        require(not sequences, "A summary's sequences are drawn with farzi export.")
        show_contents(path, as_json)
        return
    from farzi.data.readers.reader import read_corpus

    require(not (as_json and sequences), "Give --json or --sequences, not both.")
    reading, documents = reading_of(dict(options)), None
    if is_pretrained(reading.tokenizer):
        from farzi.language.tokenizer import model_tokenizer

        documents = model_tokenizer(reading.tokenizer).split
    corpus, findings = read_corpus(files, reading, documents)

    def tokens(index: int) -> list[str | None]:
        return [corpus.vocabulary[token] for token in corpus.sequence(index).tolist()]

    for note in findings.notes():
        say(note)
    counts = {
        "sequences": len(corpus.ids),
        "events": len(corpus.tokens),
        "vocabulary": len(corpus.vocabulary),
    }
    facts = {
        **counts,
        "kind": corpus.kind,
        **findings.detected,
        "rows": len(corpus.tokens) + sum(findings.dropped_rows.values()),
        "skipped_rows": findings.skipped_rows,
    }
    if sequences:
        for index, name in enumerate(corpus.ids):
            print(json.dumps({"id": name, "tokens": tokens(index)}))
    elif as_json:
        print(
            to_json({**facts, "dropped_rows": findings.dropped_rows, "guesses": findings.guesses})
        )
    else:
        for name, value in facts.items():
            shown = repr(value) if name == "separator" else value
            shown = f"{value:,}" if isinstance(value, int) else shown
            print(printable(f"{name.replace('_', ' '):<14}{shown}"))
        for reason, count in findings.dropped_rows.items():
            print(f"{'not events':<14}{count:,}: {reason}")
        for index, name in enumerate(corpus.ids[:3]):
            more = " ..." if corpus.lengths[index] > 10 else ""
            print(printable(f"  {name}: {' '.join(map(str, tokens(index)[:10]))}{more}"))
        pairs = [
            *({**options, "where": None}).items(),
            *(("where", x) for x in reading.where or ()),
        ]
        given = ((name, value) for name, value in pairs if value is not None)
        words = [*map(str, files), *itertools.starmap(as_option, given)]
        say(f"Next, if that looks right: farzi distill {shlex.join(words)}")


def _holds_tensors(path: Path) -> bool:
    """A safetensors file begins with its header's length, in eight bytes, and then with JSON."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return path.suffix == ".safetensors" or file.read(9)[4:] == b"\0\0\0\0{"
    return False


def scaling(
    points: Annotated[Path, typer.Argument(help="CSV with size,loss or params,size,loss.")],
    target_loss: Annotated[
        float | None, typer.Option(help="Find the size that reaches it.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Fit loss = E + B/size^beta, with + A/params^alpha if there are params."""
    from farzi.research.scaling.analysis import analyse
    from farzi.research.scaling.points import read_points

    law = analyse(read_points(points), target_loss=target_loss, seed=seed)
    if as_json:
        print(to_json(law))
        return

    def row(name: str, value: float | None, ends: list[Any]) -> tuple[str, ...]:
        low, high, shown = ("unbounded" if v is None else f"{v:.4g}" for v in (*ends, value))
        return (
            name,
            shown,
            f"{low} to {high}",
            "not determined" if name in law["not_determined"] else "",
        )

    table = Table("Constant", "Value", "95% interval", "")
    for name, ends in law["intervals"].items():
        table.add_row(*row(name, law[name], ends))
    if needed := law.get("needed"):
        table.add_row(*row("needed size", needed["size"], needed["interval"]))
    Console().print(table)
    if check := law["held_out"]:
        print(
            "Size {size:g}, held out: predicted {predicted:.4g}, measured {measured:.4g}.".format(
                **check
            )
        )
