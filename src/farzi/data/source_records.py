"""What the owner keeps of a summary's source, in order to recognise its events in another log.

A record tells who was in the data, so it lies in the owner's cache and never in a summary.
"""

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from farzi.data.dataset import Dataset
from farzi.data.sketches import sketch
from farzi.errors import FarziError
from farzi.runtime.files import cache_folder, read_json, settings_digest, to_json, write_text
from farzi.runtime.progress import Notify
from farzi.runtime.settings import checked

FORMAT_VERSION = 1


@dataclass(frozen=True)
class SourceRecord:
    """A sketch of the training events, a hash of the ids' counts, and the last event's time."""

    sketch: dict[str, Any]
    counts_hash: str | None = None
    last_time: int | None = None


def keep_record(dataset: Dataset, data_hash: str, notify: Notify) -> None:
    """Write the record of a dataset under its summary's hash, or say what its absence costs."""
    origin = dataset.origin
    record = SourceRecord(sketch(dataset), origin.get("counts_hash"), origin.get("last_time"))
    text = to_json({"format_version": FORMAT_VERSION, **asdict(record)})
    try:
        write_text(_path(data_hash), text, private=True)
    except FarziError as error:
        notify(f"Warning: later logs will not be checked for overlap with this one. {error}")


def find_record(data_hash: str | None) -> SourceRecord | None:
    """Return the record of the dataset with this hash, if this user has it."""
    with suppress(FarziError):
        stored = read_json(_path(data_hash))
        record: SourceRecord = checked("record", stored, SourceRecord, stored=True)
        return record if stored.get("format_version") == FORMAT_VERSION else None
    return None


def _path(data_hash: str | None) -> Path:
    return cache_folder() / "sources" / f"{settings_digest(data_hash)}.json"
