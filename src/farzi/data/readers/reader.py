"""The one way in for data: files, folders, and tables in memory."""

from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from farzi.data.dataset import Corpus
from farzi.data.readers import delimited, lines, tables
from farzi.data.readers.collector import Collector, Events
from farzi.data.readers.formats import Shape, detect_shape
from farzi.data.readers.settings import Findings, Reading
from farzi.data.readers.streams import (
    FALLBACK_ENCODING,
    Source,
    WrongEncodingError,
    detect_encoding,
    find_sources,
)
from farzi.data.readers.times import TimeReader
from farzi.errors import FarziError, require


def as_paths(data: Any) -> list[Path] | None:
    """Return the paths that `data` gives, or None if it is a table in memory."""
    paths = data if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | PathLike) for path in paths):
        return [Path(path).expanduser() for path in paths]
    return None


def read_corpus(data: Any, reading: Reading | None = None) -> tuple[Corpus, Findings]:
    """Read a path, several paths, or a pandas or Arrow table, with no filter and no split."""
    reading = reading or Reading()
    paths = as_paths(data)
    if paths is None:
        findings, where = Findings(), "the table"
        collector = Collector(reading, findings)
        batches = tables.numbered(where, tables.memory_batches(data))
        _collect(
            where,
            tables.read_batches(where, batches, reading, findings, collector),
            collector,
            reading,
        )
        return collector.finish(where, "events"), findings
    sources, legacy = find_sources(paths), set[Source]()
    where = ", ".join(map(str, paths))
    while isinstance(result := _read_files(where, sources, legacy, reading), Source):
        legacy.add(result)
    return result


def _read_files(
    where: str, sources: list[Source], legacy: set[Source], reading: Reading
) -> tuple[Corpus, Findings] | Source:
    """Return the result, or a file that proved not to be UTF-8 and belongs in `legacy`."""
    findings = Findings()
    collector, kinds = Collector(reading, findings), {}
    for source in sources:
        start = source.start(4096)
        if reading.format == "parquet" or start.startswith(b"PAR1"):
            shape, encoding = Shape("parquet"), ""
        elif source in legacy:
            encoding = FALLBACK_ENCODING
            findings.guess(f"{source} is not UTF-8: took it as Windows-1252. Set encoding if not.")
        else:
            encoding = reading.encoding or detect_encoding(source, start)
        try:
            if encoding:
                findings.detected["encoding"] = encoding
                shape = detect_shape(source, source.first_lines(encoding), reading, findings)
            findings.detected["format"] = shape.format
            kinds[_kind(shape)] = source
            require(
                len(kinds) == 1,
                f"{' and '.join(map(str, kinds.values()))} are laid out differently. Give only "
                "the files that hold the events, or set format.",
            )
            pieces = _pieces(source, encoding, shape, reading, findings, collector)
            _collect(str(source), pieces, collector, reading)
        except WrongEncodingError:
            if encoding != "utf-8" or reading.encoding:
                raise
            return source
    return collector.finish(where, "text" if shape.format == "text" else "events"), findings


def _kind(shape: Shape) -> str:
    """Files can be read together if their columns have names, or if they have the same shape."""
    if shape.layout and not shape.layout.header:
        return f"{shape.layout.width} columns"
    return "named" if shape.format in ("table", "parquet", "jsonl") else shape.format


def _collect(where: str, pieces: Iterable[Events], collector: Collector, reading: Reading) -> None:
    clock = TimeReader(where, reading)
    try:
        for events in pieces:
            collector.add(events, clock)
    except pa.ArrowException as error:
        raise FarziError(f"Cannot read {where}: {error}") from error


def _pieces(
    source: Source,
    encoding: str,
    shape: Shape,
    reading: Reading,
    findings: Findings,
    collector: Collector,
) -> Iterator[Events]:
    where = str(source)
    if shape.layout:
        return delimited.read_table(source, encoding, shape.layout, reading, findings, collector)
    if shape.format in ("parquet", "jsonl"):
        batches = (
            tables.json_batches(source, encoding, collector)
            if shape.format == "jsonl"
            else tables.numbered(where, tables.parquet_batches(source))
        )
        return tables.read_batches(where, batches, reading, findings, collector)
    if shape.format == "netflix":
        return lines.read_netflix(source, encoding, collector)
    if shape.format == "text":
        findings.detected["tokenizer"] = reading.tokenizer
        return lines.read_sequences(source, encoding, lines.tokenizer(reading.tokenizer), collector)
    findings.detected["separator"] = shape.separator
    split, keyed = lines.separated_by(shape.separator), shape.format == "keyed-sequences"
    return lines.read_sequences(source, encoding, split, collector, keyed=keyed)
