"""The commands that need no workspace. Each imports what it needs, so that others start fast."""

import json
import shutil
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from rich.console import Console
from rich.table import Table

from farzi.cli.options import Device, Json, Seed, Workers, check_output, number_or_auto, reads_data
from farzi.console import say, show_progress
from farzi.data.readers.settings import Reading
from farzi.errors import require
from farzi.files import cache_folder, can_write, settings_digest, to_json
from farzi.synthesis.settings import Distillation, Method, Refinement, StudentRecipe

Files = Annotated[
    list[str], typer.Argument(help="Files, a folder, or a named source such as ml-100k.")
]


def _data(names: list[str]) -> str | list[str]:
    """A single word that is no file may name a source."""
    return names[0] if len(names) == 1 and not Path(names[0]).exists() else names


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
            more = " ..." * int(corpus.lengths[index] > 10)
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
    teacher: Annotated[str | None, typer.Option(help="A model's name, or module:Class.")] = None,
    teacher_count: Annotated[int, typer.Option(min=1)] = 4,
    teacher_steps: Annotated[
        int | None, typer.Option(min=1, help="By default, to suit the data.")
    ] = None,
    candidates: Annotated[
        int, typer.Option(min=0, help="Tokens sampled a step; 0 scores all.")
    ] = 0,
    split: Literal["auto", "last-event", "user", "time"] = "auto",
    min_length: Annotated[int, typer.Option(min=1, help="Drop shorter sequences.")] = 2,
    min_count: Annotated[int, typer.Option(min=1, help="Drop rarer tokens.")] = 1,
    max_vocabulary: Annotated[
        int | None, typer.Option(min=2, help="Keep the commonest tokens.")
    ] = None,
    device: Device = "auto",
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Split the data, train teachers, and distil a summary."""
    chosen = Distillation(method, size, rank=number_or_auto(rank, int, "--rank"))
    check_output(out, files)
    snapshots = out.with_name(f".{out.name}.snapshots")
    import farzi

    with show_progress("Distilling") as progress:
        summary = farzi.distill(
            _data(files),
            size,
            method=method,
            seed=seed,
            teacher=teacher,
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
    student: Annotated[str | None, typer.Option(help="A model's name, or module:Class.")] = None,
    seed: Seed = 0,
    mask_seen: Annotated[
        bool | None, typer.Option(help="Rank without the items already seen.")
    ] = None,
    device: Device = "auto",
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Train a fresh student on a summary, and one on the full data, and score both."""
    import farzi
    from farzi.evaluation.metrics import METRIC_NAMES

    snapshots = (
        cache_folder() / "snapshots" / settings_digest([str(summary.resolve()), student, seed])
    )
    with show_progress("Training two students") as progress:
        result = farzi.evaluate(
            summary,
            _data(data),
            student=student,
            seed=seed,
            mask_seen="auto" if mask_seen is None else mask_seen,
            reading=None if reading == Reading() else reading,
            device=device,
            workers=workers,
            progress=progress,
            notify=say,
            snapshots=snapshots if can_write(snapshots) else None,
        )
    shutil.rmtree(snapshots, ignore_errors=True)
    if as_json:
        print(to_json(result))
        return
    masking = "masked" if result["masked"] else "not masked"
    caption = f"{result['split']} split, seen items {masking}, seed {seed}"
    table = Table(
        f"Test, {result['student']}",
        "Summary",
        "Summary, by its recipe",
        "Full data",
        caption=caption,
    )
    for metric in result["metrics"]:
        values = (
            f"{result[key][metric]:.3f}" for key in ("metrics", "recipe_metrics", "full_data")
        )
        table.add_row(METRIC_NAMES[metric], *values)
    Console().print(table)


def export(
    summary: Annotated[Path, typer.Argument(help="A summary file.")],
    out: Annotated[Path, typer.Option(help="Ends in .parquet, .csv or .inter (RecBole).")],
    rows: Annotated[int | None, typer.Option(min=1, help="By default, 100 a position.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Draw ordinary training rows, each a prefix and a target, with your own ids."""
    import farzi

    check_output(out, [str(summary)])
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
        return name, shown, f"{low} to {high}", "not determined" * (name in law["not_determined"])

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
