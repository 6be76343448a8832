"""A flow that keeps a summary current, from a folder into which new events arrive."""

import contextlib
import shutil
import uuid
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from natsort import natsorted
from prefect import flow, get_run_logger
from prefect.runtime import flow_run
from pydantic import Field

import farzi
from farzi.data.readers.findings import is_data_name
from farzi.errors import TakenInAlready, require
from farzi.flows.common import from_home, home_workspace, publish, retried_task
from farzi.report.lineage import lineage_curves, render_updates
from farzi.runtime.files import atomic, file_digest, files_under, read_json, write_json, write_text
from farzi.runtime.settings import as_tree
from farzi.workspace.parameters import load_config
from farzi.workspace.tracking import Tracker


@retried_task("{file.name}")  # type: ignore[untyped-decorator]
def take_in(old: Path | None, file: Path, new: Path) -> bool:
    """Write the next summary, and tell whether the file had anything new."""
    home = home_workspace()
    config, snapshots = load_config(home.parameters), home.state / "snapshots" / "update"
    ingest, runtime = config.ingest, as_tree(config.runtime)
    options: dict[str, Any] = {key: runtime[key] for key in ("device", "workers", "cache")}
    options |= {"reading": ingest.reading, "teacher_steps": config.teachers.recipe.steps}
    options |= {key: getattr(ingest, key) for key in ("epsilon", "delta", "catalogue")}
    options |= {"slack": config.teachers.slack}
    options |= {"notify": get_run_logger().info, "snapshots": snapshots}
    with contextlib.chdir(home.root):  # The user's paths start there.
        try:
            made = (
                farzi.update(old, file, half_life=ingest.half_life, **options)
                if old
                else farzi.distill(file, filters=ingest.filters, **options)
            )
        except TakenInAlready as reason:
            get_run_logger().info(f"{reason} It is passed over.")
            return False
    farzi.save_summary(made, new)
    shutil.rmtree(snapshots, ignore_errors=True)
    return True


@flow(name="farzi-update")
def update(
    folder: str,
    summary: str | None = None,
    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] = "current",
    accept_worse: bool = False,
) -> str:
    """Take in the files of a folder that are new, one update each. Returns the latest summary.

    Files are read as `ingest.reading` in `params.yaml` says, in the order of their names.

    Args:
        folder: Where the events arrive. A relative path starts from the workspace.
        summary: The summary to begin from, at the first run. Without one, a file is distilled.
        name: The folder under `summaries/` that holds each version and the report.
        accept_worse: Go on from an update that does worse, which otherwise fails the run.
    """
    home = home_workspace()
    source, own = home.user_path(folder), home.root / "summaries" / name
    require(source.is_dir(), f"folder: {source} is not a folder.")
    record = own / "taken.json"
    state: Any = (
        read_json(record) if record.exists() else {"format_version": 1, "files": [], "latest": None}
    )
    first = home.user_path(summary) if summary else None
    latest = own / state["latest"] if state["latest"] else first
    files = [x for x in natsorted(files_under(source)) if is_data_name(str(x.relative_to(source)))]
    for file in files:
        if (digest := file_digest(file)) in state["files"]:
            continue
        new = own / f"{len(state['files']):04}.safetensors"
        if take_in(latest, file, new):
            worse = _show(new, {"folder": folder, "file": file.name, "name": name})
            require(
                accept_worse or not worse,
                f"With {file.name} the summary does worse, so {latest} is still the latest. Mend "
                "or remove that file, or run this again with accept_worse.",
            )
            latest, state["latest"] = new, new.name
            _copy(new, own / "latest.safetensors")
        state["files"].append(digest)
        write_json(record, state)
    require(latest, f"folder: {source} has no file of events yet.")
    _copy(Path(str(latest)), own / "latest.safetensors")
    return str(own / "latest.safetensors")


def _copy(source: Path, destination: Path) -> None:
    with atomic(destination) as temporary:
        shutil.copyfile(source, temporary)


def _show(path: Path, settings: dict[str, str]) -> bool:
    """Report and log a summary's lineage, and tell whether its last update did worse."""
    manifest = farzi.load_summary(path).manifest
    if not (lineage := manifest.lineage):
        return False
    home, page = home_workspace(), path.with_name("report.html")
    write_text(page, render_updates(manifest, from_home(path), path.parent))
    experiment = load_config(home.parameters).runtime.experiment
    tracker = Tracker(home, uuid.uuid4().hex, flow_run.name or path.name, experiment)
    with tracker.pipeline({"update": settings}):
        tracker.log_overall(
            curves=lineage_curves(lineage), files=[page, path.with_name("updates.png")]
        )
    rows = [{"update": n, **asdict(each)} for n, each in enumerate(lineage, 1)]
    publish("updates", "Each update of the summary", rows, path.with_name("updates.png"))
    return lineage[-1].worse
