"""The commands that make, judge and export a summary. Each imports PyTorch only when it runs."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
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
from farzi.errors import FarziError
from farzi.runtime.console import say, show_progress
from farzi.runtime.files import cache_folder, settings_digest, to_json
from farzi.synthesis.settings import (
    Distillation,
    Inputs,
    Method,
    Precision,
    Refinement,
    StudentRecipe,
)

Files = Annotated[
    list[str], typer.Argument(help="Files, a folder, or a named source such as ml-100k.")
]


def _data(names: list[str]) -> str | list[str]:
    """A single word that is no file may name a source."""
    return names[0] if len(names) == 1 and not Path(names[0]).exists() else names


def _numbering(path: Path | None) -> dict[str, int] | None:
    from farzi.models.numbering import read_numbering

    return read_numbering(path.expanduser()) if path else None


@contextmanager
def _snapshots(given: list[Any]) -> Iterator[Path | None]:
    """Yield a folder that is deleted after success, so runs that differ must not share one."""
    try:
        folder = cache_folder() / "snapshots" / settings_digest([*map(repr, [Path.cwd(), *given])])
    except FarziError:
        folder = None
    yield folder
    if folder:
        shutil.rmtree(folder, ignore_errors=True)


@reads_data
def distill(
    files: Files,
    reading: Reading,
    out: Annotated[Path, typer.Option(help="The summary file to write.")] = Path(
        "summary.safetensors"
    ),
    size: Annotated[
        str, typer.Option(help="Sequences by length, or auto to grow while validation rises.")
    ] = Distillation.size,
    quality: Annotated[
        float | None, typer.Option(help="Take the smallest size that keeps this share, as 0.98.")
    ] = None,
    student: Annotated[
        str | None, typer.Option(help="The model to choose the size for, and to refine for.")
    ] = None,
    student_steps: Annotated[
        int | None, typer.Option(min=1, help="Refine for a student that takes only so many steps.")
    ] = None,
    inputs: Annotated[
        Inputs, typer.Option(help="Written by the teachers, or real users' events.")
    ] = Distillation.inputs,
    method: Annotated[
        Method | None,
        typer.Option(help="By default soft-label, or farzi-labelled for a given size or steps."),
    ] = None,
    seed: Seed = 0,
    rank: Annotated[
        str | None,
        typer.Option(
            help="A lower rank gives fewer bytes; auto asks the teachers. By default 32, "
            "or chosen with the size."
        ),
    ] = None,
    top: Annotated[
        int | None,
        typer.Option(min=1, help="Keep so many likeliest tokens a position. 64 with hf:NAME."),
    ] = None,
    precision: Precision = Distillation.precision,
    outer_steps: Annotated[
        int | None, typer.Option(min=1, help="Of refinement. By default, while it pays.")
    ] = None,
    teacher: Annotated[
        list[str] | None,
        typer.Option(help="A model's name, module:name for your own, or hf:NAME. May be repeated."),
    ] = None,
    numbering: Numbering = None,
    teacher_count: Annotated[
        int, typer.Option(min=1, help="Of each model to train, or of the default mix.")
    ] = 4,
    teacher_steps: Annotated[
        int | None,
        typer.Option(min=0, help="By default, to suit the data. 0 takes hf:NAME as it is."),
    ] = None,
    candidates: Annotated[
        int | None,
        typer.Option(min=0, help="Tokens scored a step; 0 is all. By default, to suit the data."),
    ] = None,
    mask_seen: MaskSeen = None,
    split: Literal["auto", "last-event", "user", "time"] = "auto",
    min_length: Annotated[int, typer.Option(min=1, help="Drop shorter sequences.")] = 2,
    min_count: Annotated[int, typer.Option(min=1, help="Drop rarer tokens.")] = 1,
    min_users: Annotated[
        int, typer.Option(min=1, help="Keep out ids that fewer users have in training.")
    ] = 2,
    max_vocabulary: Annotated[
        int | None, typer.Option(min=2, help="Keep the commonest tokens.")
    ] = None,
    device: Device = "auto",
    workers: Workers = None,
    cache: Cache = True,
    as_json: Json = False,
) -> None:
    """Split the data, train teachers or take yours, and distil a summary."""
    chosen_rank = None if rank is None else number_or_auto(rank, int, "--rank")
    chosen = Distillation(size=size, rank=chosen_rank, quality=quality)
    refinement: dict[str, Any] = {"refinement": Refinement(outer_steps)} if outer_steps else {}
    import farzi
    from farzi.summaries.copies import originality
    from farzi.summaries.storage import is_summary_file

    out = check_output(out, files, "a summary", is_summary_file)
    with _snapshots(["distill", out]) as snapshots, show_progress("Distilling") as progress:
        summary = farzi.distill(
            _data(files),
            size,
            method=method,
            seed=seed,
            teacher=teacher or None,
            student=student,
            numbering=_numbering(numbering),
            mask_seen="auto" if mask_seen is None else mask_seen,
            teacher_count=teacher_count,
            teacher_steps=teacher_steps,
            reading=reading,
            filters=farzi.Filters(min_count, max_vocabulary, min_length, min_users),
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
            inputs=inputs,
            quality=quality,
            student_steps=student_steps,
            top=top,
            **refinement,
        )
        farzi.save_summary(summary, out)
    known, source = summary.provenance, summary.provenance["source"]
    facts = {"size": str(summary.size), "form": summary.form, "events": summary.events}
    facts.update(summary.encoding, bytes=out.stat().st_size, inputs=inputs)
    facts.update(source_events=source["events"], source_bytes=source["bytes"])
    facts |= {key: known.get(key) for key in ("copied", "chance_matches", "search", "refinement")}
    held = f"with {summary.top} tokens a position" if summary.top else f"at rank {summary.rank}"
    say(
        f"Wrote {out}: {summary.size} {held}, {facts['bytes']:,} bytes. The "
        f"source's {source['events']:,} training events take {source['bytes']:,} as tokens."
    )
    leak = "`farzi audit` measures what it gives away"
    leak = "its labels show what the teacher learnt by heart" if "student" in known else leak
    say(f"{originality(summary.manifest)} It is not private: {leak}.")
    if as_json:
        print(to_json({"path": str(out), **facts}))


@reads_data
def evaluate(
    summary: Annotated[Path, typer.Argument(help="A summary file.")],
    data: Annotated[
        list[str],
        typer.Option(help="Its source, data/ingested, or a later log. May be repeated."),
    ],
    reading: Reading,
    student: Annotated[
        str | None,
        typer.Option(help="A model's name, module:name for your make(tokens), or hf:NAME."),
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

    given = [summary, data, reading, student, numbering, seed, mask_seen, device]
    with _snapshots(given) as snapshots, show_progress("Training students") as progress:
        result = farzi.evaluate(
            summary,
            _data(data),
            student=student,
            numbering=_numbering(numbering),
            seed=seed,
            mask_seen="auto" if mask_seen is None else mask_seen,
            reading=reading,
            device=device,
            workers=workers,
            progress=progress,
            notify=say,
            snapshots=snapshots,
            cache=cache,
        )
    if as_json:
        print(to_json(result))
    else:
        _print_evaluation(result)


def _print_evaluation(result: dict[str, Any]) -> None:
    from farzi.scoring.metrics import METRIC_NAMES
    from farzi.summaries.copies import copies_sentence
    from farzi.summaries.manifest import ChanceMatches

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
    own, source = result["bytes"]["summary"], result["bytes"]["full_data"]
    print(f"The summary takes {own:,} bytes, and the full data's tokens {source:,}.")
    print(copies_sentence(result["copied"], ChanceMatches(**result["chance_matches"])))
    print(result["verdict"])


@reads_data
def audit(
    summary: Annotated[Path, typer.Argument(help="A summary file.")],
    data: Annotated[list[str], typer.Option(help="What it was distilled from. May be repeated.")],
    reading: Reading,
    teacher: Annotated[
        list[str] | None,
        typer.Option(help="module:name for a fresh make(tokens), if the teachers were your own."),
    ] = None,
    numbering: Numbering = None,
    seed: Seed = 0,
    device: Device = "auto",
    workers: Workers = None,
    cache: Cache = True,
    as_json: Json = False,
) -> None:
    """Hold users out, and test whether such a summary tells its members from them."""
    import farzi
    from farzi.experiments.attacks import table_cells

    given = ["audit", summary, data, reading, teacher, numbering, seed, device]
    with _snapshots(given) as snapshots, show_progress("Auditing") as progress:
        result = farzi.audit(
            summary,
            _data(data),
            teacher=teacher or None,
            numbering=_numbering(numbering),
            seed=seed,
            reading=reading,
            device=device,
            workers=workers,
            progress=progress,
            notify=say,
            snapshots=snapshots,
            cache=cache,
        )
    if as_json:
        print(to_json(result))
        return
    caption = f"{result['members']:,} members and {result['held_out']:,} others; 95% intervals."
    header = "Attack on", "AUC", "Found at 1% false positives"
    table = Table(*header, caption=caption, box=box.SIMPLE_HEAD)
    for name, each in result["attacks"].items():
        table.add_row(name, *table_cells(each))
    Console().print(table)
    print(result["verdict"])


def export(
    summary: Annotated[Path, typer.Argument(help="A summary file.")],
    out: Annotated[
        Path, typer.Option(help="Ends in .parquet, .csv or .inter (RecBole); .jsonl is plain text.")
    ],
    rows: Annotated[int | None, typer.Option(min=1, help="By default, 100 a position.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Draw ordinary training rows, each a prefix and a target, with your own ids."""
    import farzi
    from farzi.summaries.export import is_export_file

    out = check_output(out, [str(summary)], "an earlier export", is_export_file)
    loaded = farzi.load_summary(summary)
    written = farzi.export(loaded, out, rows=rows, seed=seed)
    events = source.events if (source := loaded.manifest.source) else None
    if out.suffix == ".jsonl":
        say(f"Wrote {written:,} texts to {out}. They lack the labels, so they teach less.")
    else:
        _describe_rows(out, written, loaded.events, events)
    if as_json:
        print(to_json({"path": str(out), "rows": written, "source_events": events}))


def _describe_rows(out: Path, written: int, positions: int, events: int | None) -> None:
    beside = f": {written / events:.1f} times the source's {events:,} events" if events else ""
    say(f"Wrote {written:,} rows to {out}{beside}.")
    say(
        f"Each of the summary's {positions:,} positions has {written / positions:,.1f} "
        "targets on average, drawn from its distribution."
    )
