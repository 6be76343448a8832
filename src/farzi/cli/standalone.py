"""The commands that need no workspace. Each imports what it needs, so that others start fast."""

import json
import shutil
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from farzi.cli.options import (
    Cache,
    Device,
    Json,
    MaskSeen,
    Numbering,
    Seed,
    Workers,
    check_output,
    number_or_auto,
    reads_data,
)
from farzi.data.readers.settings import Reading
from farzi.errors import require
from farzi.runtime.console import say, show_progress
from farzi.runtime.files import cache_folder, can_write, settings_digest, to_json
from farzi.synthesis.settings import Distillation, Method, Refinement, StudentRecipe

Files = Annotated[
    list[str], typer.Argument(help="Files, a folder, or a named source such as ml-100k.")
]


def _data(names: list[str]) -> str | list[str]:
    """A single word that is no file may name a source."""
    return names[0] if len(names) == 1 and not Path(names[0]).exists() else names


def _numbering(path: Path | None) -> dict[str, int] | None:
    from farzi.models.numbering import read_numbering

    return read_numbering(path.expanduser()) if path else None


@reads_data
def inspect(
    files: Annotated[list[Path], typer.Argument(help="Files or a folder.")],
    reading: Reading,
    as_json: Json = False,
    sequences: Annotated[
        bool, typer.Option("--sequences", help="Print each as a JSON line.")
    ] = False,
) -> None:
    """Show how a file is read, before any filter or split."""
    from farzi.data.readers.reader import read_corpus

    require(not (as_json and sequences), "Give --json or --sequences, not both.")
    corpus, findings = read_corpus(files, reading)

    def tokens(index: int) -> list[str | None]:
        return [corpus.vocabulary[token] for token in corpus.sequence(index).tolist()]

    for guess in findings.guesses:
        say(guess)
    counts = {
        "sequences": len(corpus.ids),
        "events": len(corpus.tokens),
        "vocabulary": len(corpus.vocabulary),
    }
    facts = {
        **counts,
        "kind": corpus.kind,
        **findings.detected,
        "skipped_rows": findings.skipped_rows,
    }
    if sequences:
        for index, name in enumerate(corpus.ids):
            print(json.dumps({"id": name, "tokens": tokens(index)}))
        if findings.skipped_rows:
            say(f"Skipped {findings.skipped_rows:,} bad rows.")
    elif as_json:
        print(to_json({**facts, "guesses": findings.guesses}))
    else:
        for name, value in facts.items():
            shown = (
                f"{value:,}"
                if isinstance(value, int)
                else repr(value)
                if name == "separator"
                else value
            )
            print(f"{name.replace('_', ' '):<14}{shown}")
        for index, name in enumerate(corpus.ids[:3]):
            more = " ..." if corpus.lengths[index] > 10 else ""
            print(f"  {name}: {' '.join(map(str, tokens(index)[:10]))}{more}")


@reads_data
def distill(
    files: Files,
    reading: Reading,
    out: Annotated[Path, typer.Option(help="The summary file to write.")] = Path(
        "summary.safetensors"
    ),
    size: Annotated[str, typer.Option(help="Sequences by length.")] = Distillation.size,
    method: Annotated[
        Method, typer.Option(help="soft-label is the quickest.")
    ] = Distillation.method,
    seed: Seed = 0,
    rank: Annotated[
        str, typer.Option(help="A lower rank gives fewer bytes; auto asks the teachers.")
    ] = str(Distillation.rank),
    precision: Literal["float32", "float16"] = Distillation.precision,
    outer_steps: Annotated[int, typer.Option(min=1, help="Of refinement.")] = Refinement.steps,
    teacher: Annotated[
        list[str] | None,
        typer.Option(help="A model's name, or module:name for your own. May be repeated."),
    ] = None,
    numbering: Numbering = None,
    teacher_count: Annotated[int, typer.Option(min=1, help="Of each model to train.")] = 4,
    teacher_steps: Annotated[
        int | None, typer.Option(min=1, help="By default, to suit the data.")
    ] = None,
    candidates: Annotated[
        int | None,
        typer.Option(min=0, help="Tokens scored a step; 0 is all. By default, to suit the data."),
    ] = None,
    mask_seen: MaskSeen = None,
    split: Literal["auto", "last-event", "user", "time"] = "auto",
    min_length: Annotated[int, typer.Option(min=1, help="Drop shorter sequences.")] = 2,
    min_count: Annotated[int, typer.Option(min=1, help="Drop rarer tokens.")] = 1,
    max_vocabulary: Annotated[
        int | None, typer.Option(min=2, help="Keep the commonest tokens.")
    ] = None,
    device: Device = "auto",
    workers: Workers = None,
    cache: Cache = True,
    as_json: Json = False,
) -> None:
    """Split the data, train teachers or take yours, and distil a summary."""
    chosen = Distillation(method, size, rank=number_or_auto(rank, int, "--rank"))
    import farzi
    from farzi.summaries.storage import is_summary_file

    out = check_output(out, files, "a summary", is_summary_file)
    snapshots = out.with_name(f".{out.name}.snapshots")
    with show_progress("Distilling") as progress:
        summary = farzi.distill(
            _data(files),
            size,
            method=method,
            seed=seed,
            teacher=teacher or None,
            numbering=_numbering(numbering),
            mask_seen="auto" if mask_seen is None else mask_seen,
            teacher_count=teacher_count,
            teacher_steps=teacher_steps,
            reading=reading,
            filters=farzi.Filters(min_count, max_vocabulary, min_length),
            split=farzi.Split(split),
            device=device,
            workers=workers,
            progress=progress,
            notify=say,
            snapshots=snapshots,
            cache=cache,
            rank=chosen.rank,
            precision=precision,
            recipe=StudentRecipe(candidates=candidates),
            refinement=Refinement(steps=outer_steps),
        )
    farzi.save_summary(summary, out)
    shutil.rmtree(snapshots, ignore_errors=True)
    written = out.stat().st_size
    say(f"Wrote {out}: {summary.size} at rank {summary.rank}, {written:,} bytes.")
    say("A summary is not private: it holds, or starts from, real sequences.")
    if as_json:
        facts = {"size": str(summary.size), "form": summary.form, "events": summary.events}
        print(to_json({"path": str(out), **facts, "rank": summary.rank, "bytes": written}))


@reads_data
def evaluate(
    summary: Annotated[Path, typer.Argument(help="A summary file.")],
    data: Annotated[
        list[str],
        typer.Option(help="What it was distilled from, or data/ingested. May be repeated."),
    ],
    reading: Reading,
    student: Annotated[
        str | None, typer.Option(help="A model's name, or module:name for your make(tokens).")
    ] = None,
    numbering: Numbering = None,
    seed: Seed = 0,
    mask_seen: MaskSeen = None,
    device: Device = "auto",
    workers: Workers = None,
    cache: Cache = True,
    as_json: Json = False,
) -> None:
    """Train fresh students on a summary, on the full data and on its rivals, and score them."""
    import farzi

    # The folder is deleted at the end, so runs that differ in anything must not share one.
    given = [Path.cwd(), summary, data, reading, student, numbering, seed, mask_seen, device]
    snapshots = cache_folder() / "snapshots" / settings_digest([*map(repr, given)])
    with show_progress("Training students") as progress:
        result = farzi.evaluate(
            summary,
            _data(data),
            student=student,
            numbering=_numbering(numbering),
            seed=seed,
            mask_seen="auto" if mask_seen is None else mask_seen,
            reading=None if reading == Reading() else reading,
            device=device,
            workers=workers,
            progress=progress,
            notify=say,
            snapshots=snapshots if can_write(snapshots) else None,
            cache=cache,
        )
    shutil.rmtree(snapshots, ignore_errors=True)
    if as_json:
        print(to_json(result))
    else:
        _print_evaluation(result)


def _print_evaluation(result: dict[str, Any]) -> None:
    from farzi.scoring.metrics import METRIC_NAMES

    shown = [name for name in result["metrics"] if name not in ("auc", "cross_entropy")]
    masking = "masked" if result["masked"] else "not masked"
    caption = (
        f"Test data, {result['split']} split, seen items {masking}, seed {result['seed']}. The "
        f"summary's inputs cover the last event of {result['coverage']:.0%} of test histories."
    )
    table = Table("", caption=caption, box=box.SIMPLE_HEAD)
    for name in shown:
        table.add_column(METRIC_NAMES[name], justify="right")
    rows = {
        "summary": result["metrics"],
        "  by its recipe": result["recipe_metrics"],
        "full data": result["full_data"],
        **result["baselines"],
    }
    for title, metrics in rows.items():
        table.add_row(title, *(f"{metrics[name]:.2f}" for name in shown))
    Console().print(table)
    scores = (f"{name.replace('_', ' ')} {v:.2f}" for name, v in result["validation"].items())
    print(f"Validation {METRIC_NAMES[result['headline']]}: {', '.join(scores)}.")
    print(result["verdict"])


def export(
    summary: Annotated[Path, typer.Argument(help="A summary file.")],
    out: Annotated[Path, typer.Option(help="Ends in .parquet, .csv or .inter (RecBole).")],
    rows: Annotated[int | None, typer.Option(min=1, help="By default, 100 a position.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Draw ordinary training rows, each a prefix and a target, with your own ids."""
    import farzi
    from farzi.summaries.export import is_export_file

    out = check_output(out, [str(summary)], "an earlier export", is_export_file)
    written = farzi.export(summary, out, rows=rows, seed=seed)
    say(f"Wrote {written:,} rows to {out}.")
    if as_json:
        print(to_json({"path": str(out), "rows": written}))


def scaling(
    points: Annotated[Path, typer.Argument(help="CSV with size,loss or params,size,loss.")],
    target_loss: Annotated[
        float | None, typer.Option(help="Find the size that reaches it.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Fit loss = E + B/size^beta, with + A/params^alpha if there are params."""
    from farzi.scaling.analysis import analyse
    from farzi.scaling.points import read_points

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
