"""The one way in for data: files, folders, and tables in memory."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from natsort import index_natsorted

from farzi.data.dataset import Corpus
from farzi.data.readers import delimited, lines, records
from farzi.data.readers.events import Collector, Events, Splitter
from farzi.data.readers.files import Source
from farzi.data.readers.findings import EXCLUDED, NOT_CHOSEN, Findings
from farzi.data.readers.folders import find_sources
from farzi.data.readers.formats import SAMPLE_CHARACTERS, detect_shape
from farzi.data.readers.ordering import to_corpus
from farzi.data.readers.tables import table_events
from farzi.data.reading import Reading
from farzi.errors import FarziError, require

_PARQUET = {"coerce_int96_timestamp_unit": "us", "page_checksum_verification": True}


def as_paths(data: Any) -> list[Path] | None:
    """Return the paths that `data` gives, or None if it is a table in memory."""
    paths = data if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | PathLike) for path in paths):
        return [Path(path).expanduser() for path in paths]
    return None


def read_corpus(
    data: Any, reading: Reading | None = None, documents: Splitter | None = None
) -> tuple[Corpus, Findings]:
    """Read paths, a pandas or Arrow table, or a list of sequences, with no filter and no split.

    With `documents`, which is a language model's tokenizer, a file of text is one sequence.
    """
    collector, paths = Collector(reading or Reading(), documents), as_paths(data)
    where = ", ".join(map(str, paths)) if paths else collector.file
    try:
        if paths:
            _collect_files(where, paths, collector)
        else:
            for events in table_events(records.arrow_rows(records.memory_batches(data)), collector):
                collector.add(events, 0)
    except (pa.ArrowException, duckdb.Error, UnicodeError, OSError) as error:
        raise FarziError(
            f"Cannot read {collector.file if collector.pieces else where}: {error}"
        ) from error
    _check_selection(where, collector)
    return to_corpus(where, collector), collector.findings


def _check_selection(where: str, collector: Collector) -> None:
    reading, findings = collector.reading, collector.findings
    require(
        not reading.where or "item" in findings.detected,
        f"{where} has no columns, so where (--where) cannot choose among its rows.",
    )
    require(
        collector.pieces or NOT_CHOSEN not in findings.dropped_rows,
        f"No row of {where} has {' and '.join(reading.where or ())}. Check its spelling.",
    )
    if reading.exclude_users and EXCLUDED not in findings.dropped_rows:
        findings.guess(f"None of the users in {reading.exclude_users} is in {where}.")


def _collect_files(where: str, paths: list[Path], collector: Collector) -> None:
    """Users are numbered in the files' alphabetical order, but ties keep their natural order."""
    found = (find_sources(path, collector.findings) for path in dict.fromkeys(paths))
    sources = [(turn, source) for turn, own in enumerate(found) for source in own]
    natural = index_natsorted([(turn, str(source)) for turn, source in sources])
    for (_, source), rank in zip(sources, index_natsorted(natural), strict=True):
        for events in _file_events(source, collector):
            collector.add(events, rank)
    require("format" in collector.findings.detected, f"{where} is empty.")


def _file_events(source: Source, collector: Collector) -> Iterator[Events]:
    reading, detected = collector.reading, collector.findings.detected
    collector.file, collector.unit = str(source), "row"
    with source.open() as file:
        if (start := file.read(4)) == b"PAR1" or (start and reading.format == "parquet"):
            detected["format"] = "parquet"
            batches = pq.ParquetFile(file, pre_buffer=False, **_PARQUET).iter_batches(
                records.BATCH_ROWS
            )
            yield from table_events(records.arrow_rows(batches), collector)
            return
    collector.unit, encoding = "line", reading.encoding or source.encoding(collector.findings)
    samples = source.chunks(encoding, SAMPLE_CHARACTERS + 1)
    if not (first := next((chunk for chunk in samples if chunk.text.strip()), None)):
        return
    shape = detect_shape(collector.file, first, reading, collector.findings)
    detected.update(encoding=encoding, format=shape.format)
    chunks = source.chunks(encoding)
    if shape.layout:
        yield from table_events(delimited.table_rows(chunks, shape.layout, collector), collector)
    elif shape.format == "jsonl":
        yield from table_events(records.json_rows(lines.lines_of(chunks), collector), collector)
    elif shape.format == "netflix":
        yield from lines.netflix_events(lines.lines_of(chunks), collector)
    elif shape.format == "text" and collector.documents:
        yield from lines.running_text(
            source.chunks(encoding, SAMPLE_CHARACTERS), collector.documents, collector
        )
    else:
        yield from lines.sequence_events(lines.lines_of(chunks), shape, collector)
