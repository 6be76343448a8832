"""The commands that make, judge and export a summary. Each imports PyTorch only when it runs."""

import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from farzi.cli.options import (
    READING,
    Json,
    Numbering,
    Seed,
    check_output,
    reading_of,
    with_settings,
)
from farzi.errors import FarziError
from farzi.runtime.console import say, show_progress
from farzi.runtime.files import cache_folder, settings_digest, to_json

Files = Annotated[
    list[str], typer.Argument(help="Files, a folder, or a named source such as ml-100k.")
]
SummaryFile = Annotated[Path, typer.Argument(help="A summary file.")]
RUNNING = {"Running": ["device", "workers", "cache"], "Reading the data": READING}


def data_of(names: list[str]) -> str | list[str]:
    """A single word that is no file may name a source."""
    return names[0] if len(names) == 1 and not Path(names[0]).exists() else names


@contextmanager
def working(label: str, given: list[Any], options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the keywords for a Python function: the options, a progress bar and snapshots.

    The snapshots are deleted after success, so runs that differ must not share their folder.
    """
    try:
        key = settings_digest([*map(repr, [label, Path.cwd(), *given])])
        folder = cache_folder() / "snapshots" / key
    except FarziError:
        folder = None
    keywords = {"reading": reading_of(options), "notify": say, "snapshots": folder}
    with show_progress(label) as progress:
        yield {
            **{k: v for k, v in options.items() if v is not None},
            **keywords,
            "progress": progress,
        }
    if folder:
        shutil.rmtree(folder, ignore_errors=True)


@with_settings(
    {
        "Options": ["size", "quality", "student_steps", "precision", "min_users", "split_method"],
        "The method": [
            "method",
            "inputs",
            "rank",
            "top",
            "outer_steps",
            "candidates",
            "teacher_count",
            "teacher_steps",
            "mask_seen",
        ],
        "Privacy": ["epsilon", "delta", "catalogue", "slack"],
        "Your own model": ["padding", "length"],
        "Filters": ["min_length", "min_count", "max_vocabulary"],
        **RUNNING,
    }
)
def distill(
    files: Files,
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("summary.safetensors"),
    teacher: Annotated[
        list[str] | None,
        typer.Option(help="Your own model as module:name, a built-in one, or hf:NAME. Repeatable."),
    ] = None,
    student: Annotated[
        str | None, typer.Option(help="The model to choose the size for, and to refine for.")
    ] = None,
    numbering: Numbering = None,
    seed: Seed = 0,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Make a small synthetic summary of a log or of text."""
    import farzi
    from farzi.distillation.copies import statement
    from farzi.summary.storage import is_summary_file

    out = check_output(out, files, "a summary", is_summary_file)
    options |= {
        "teacher": teacher or None,
        "student": student,
        "numbering": numbering,
        "seed": seed,
    }
    options["method"] = options["method"] or (options["outer_steps"] and "farzi-labelled")
    with working("Distilling", [out], options) as keywords:
        summary = farzi.distill(data_of(files), **keywords)
        farzi.save_summary(summary, out)
    manifest, source, size = summary.manifest, summary.source, out.stat().st_size
    say(
        f"Wrote {out}: {summary.size.sequences:,} sequences of {summary.size.length} events, in "
        f"{size:,} bytes. The source's {source['events']:,} training events take "
        f"{source['bytes']:,} bytes as tokens."
    )
    say(statement(manifest))
    data = " ".join(f"--data {shlex.quote(name)}" for name in files)
    say(f"Next, see how well it trains a model: farzi evaluate {shlex.quote(str(out))} {data}")
    if as_json:
        facts: dict[str, object] = {
            "path": str(out),
            "size": str(summary.size),
            "form": summary.form,
        }
        facts |= {"events": summary.events, **summary.encoding, "bytes": size}
        facts |= {"inputs": manifest.settings["inputs"]}
        facts |= {"source_events": source["events"], "source_bytes": source["bytes"]}
        found = "copied", "chance_matches", "search", "refinement", "privacy"
        print(to_json(facts | {key: summary.provenance.get(key) for key in found}))


@with_settings({"Options": ["metric", "padding", "length", "mask_seen"], **RUNNING})
def evaluate(
    summary: SummaryFile,
    data: Annotated[
        list[str], typer.Option(help="Its source, data/ingested, or a later log. Repeatable.")
    ],
    student: Annotated[
        str | None,
        typer.Option(help="Your own model as module:name, a built-in one, or hf:NAME."),
    ] = None,
    numbering: Numbering = None,
    seed: Seed = 0,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train a fresh model on a summary, on the full data and on baselines, and compare them."""
    import farzi

    options |= {"student": student, "numbering": numbering, "seed": seed}
    with working("Training students", [summary, data, options], options) as keywords:
        result = farzi.evaluate(summary, data_of(data), **keywords)
    if as_json:
        print(to_json(result))
        return
    _print_evaluation(result)
    say(f"Next, train your own model on it in Python: farzi.train(model, {str(summary)!r})")


def _print_evaluation(result: dict[str, Any]) -> None:
    from farzi.distillation.copies import copies_sentence
    from farzi.scoring.metrics import METRIC_NAMES
    from farzi.summary.manifest import ChanceMatches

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
        "  with no early stop": result["recipe_metrics"],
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


@with_settings({"Options": ["padding", "length"], **RUNNING})
def audit(
    summary: SummaryFile,
    data: Annotated[list[str], typer.Option(help="What it was distilled from. Repeatable.")],
    update: Annotated[
        list[str] | None, typer.Option(help="The events of each update, in turn. Repeatable.")
    ] = None,
    references: Annotated[
        int, typer.Option(min=1, help="How many summaries the attacker makes, for comparison.")
    ] = 3,
    teacher: Annotated[
        list[str] | None,
        typer.Option(help="module:name for a fresh make(tokens), if the teachers were your own."),
    ] = None,
    numbering: Numbering = None,
    seed: Seed = 0,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Test whether a summary like this one tells who was in the data."""
    import farzi
    from farzi.privacy.attacks import table_cells

    options |= {"teacher": teacher or None, "numbering": numbering, "seed": seed}
    options |= {"updates": update, "references": references}
    with working("Auditing", [summary, data, options], options) as keywords:
        result = farzi.audit(summary, data_of(data), **keywords)
    if as_json:
        print(to_json(result))
        return
    caption = f"{result['members']:,} members and {result['held_out']:,} others; 95% intervals."
    header = "Attack on", "AUC", "Found at 1% false positives", "At 0.1%"
    table = Table(*header, caption=caption, box=box.SIMPLE_HEAD)
    for name, each in result["attacks"].items():
        rate = each["rate_at_one_in_1000"]
        table.add_row(name, *table_cells(each), "too few users" if rate is None else f"{rate:.1%}")
    Console().print(table)
    print(result["verdict"])
    say(f"Next, see all that the file holds: farzi inspect {shlex.quote(str(summary))}")


def export(
    summary: SummaryFile,
    out: Annotated[
        Path, typer.Option(help="Ends in .parquet, .csv or .inter (RecBole); .jsonl is plain text.")
    ],
    rows: Annotated[int | None, typer.Option(min=1, help="By default, 100 a position.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Draw ordinary training rows, each a prefix and a target, with your own ids."""
    import farzi
    from farzi.summary.export import is_export_file

    out = check_output(out, [str(summary)], "an earlier export", is_export_file)
    loaded = farzi.load_summary(summary)
    written = farzi.export(loaded, out, rows=rows, seed=seed)
    events = source.events if (source := loaded.manifest.source) else None
    if out.suffix == ".jsonl":
        say(f"Wrote {written:,} texts to {out}. They lack the labels, so they teach less.")
    else:
        beside = f": {written / events:.1f} times the source's {events:,} events" if events else ""
        say(f"Wrote {written:,} rows to {out}{beside}.")
        say("Next, train your model to predict each row's target from its prefix.")
    if as_json:
        print(to_json({"path": str(out), "rows": written, "source_events": events}))
