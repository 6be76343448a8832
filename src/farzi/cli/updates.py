"""The commands that keep a summary current, and that forget the log."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from farzi.cli.options import Json, Numbering, Seed, check_output, with_settings
from farzi.cli.summaries import RUNNING, Files, SummaryFile, data_of, working
from farzi.runtime.console import say
from farzi.runtime.files import cache_folder, to_json

WORSE = 3
"""This is the exit status of an update that does worse than the old summary."""


@with_settings(
    {
        "Options": ["half_life", "size", "precision", "min_users", "split_method"],
        "The method": ["teacher_count", "teacher_steps", "rank", "mask_seen"],
        "Privacy": ["epsilon", "delta", "catalogue", "slack"],
        **RUNNING,
    }
)
def update(
    summary: SummaryFile,
    files: Files,
    out: Annotated[Path, typer.Option(help="The file to write. The old one is never changed.")],
    teacher: Annotated[
        list[str] | None, typer.Option(help="A model to train, as module:name or a built-in one.")
    ] = None,
    numbering: Numbering = None,
    seed: Seed = 0,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Make a new summary from an old one and new events. Exits with 3 if it does worse."""
    import farzi
    from farzi.summary.storage import is_summary_file

    out = check_output(out, [str(summary), *files], "a summary", is_summary_file)
    options |= {"teacher": teacher or None, "numbering": numbering, "seed": seed}
    with working("Updating", [out], options) as keywords:
        new = farzi.update(summary, data_of(files), **keywords)
        farzi.save_summary(new, out)
    lineage, size = new.manifest.lineage or [], out.stat().st_size
    last = lineage[-1]
    say(f"Wrote {out}: update {len(lineage)}, with {last.items:,} ids in {size:,} bytes.")
    say(new.manifest.privacy.statement)
    if as_json:
        print(to_json(asdict(last) | {"path": str(out), "bytes": size, "updates": len(lineage)}))
    if last.worse:
        say(f"Check the new events before you use it. {summary} is as it was.")
        raise typer.Exit(WORSE)


def purge() -> None:
    """Delete all that Farzi's cache has learnt from your data: models, snapshots and sketches."""
    for folder in (cache_folder() / name for name in ("models", "snapshots", "sources")):
        if folder.exists():
            shutil.rmtree(folder)
            say(f"Deleted {folder}.")
    say(
        "The cache holds nothing of your data. A workspace keeps its own, in data, .farzi and .dvc."
    )
