"""Events from typed tables: Parquet, JSON Lines, and pandas or Arrow in memory."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from farzi.data.readers.collector import Collector, Events
from farzi.data.readers.columns import Columns, choose_columns
from farzi.data.readers.settings import Findings, Reading
from farzi.data.readers.streams import Source
from farzi.errors import FarziError, require

SAMPLE_ROWS = 500
_BATCH_ROWS = 1 << 20


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _split_lists(cells: pa.Array) -> pa.Array:
    """Lists written as text: `[1, 2]`, `['a', 'b']`, `1 2` or `1|2`."""
    if _is_list(cells.type):
        return cells
    cells = pc.replace_substring_regex(cells.cast(pa.string()), r"^\s*\[|\]\s*$", "")
    cells = pc.utf8_trim(cells, " \n")
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    quoted = pc.all(pc.match_substring_regex(cells, r"""^['"].*['"]$""")).as_py()
    if quoted:
        return pc.split_pattern_regex(pc.utf8_slice_codeunits(cells, 1, -1), r"""['"],?\s*['"]""")
    listed = pc.any(pc.match_substring_regex(cells, "[,;|]")).as_py()
    return pc.split_pattern_regex(cells, r"\s*[,;|]\s*" if listed else r"\s+")


def events_of(
    column: Callable[[int], pa.Array],
    columns: Columns,
    locate: Callable[[int], str],
    collector: Collector,
) -> Events:
    """Turn a table's rows into events. A row that holds a list gives one for each member."""
    items = column(columns.item)
    users = collector.fresh_ids(len(items)) if columns.user is None else column(columns.user)
    times = column(columns.time[0]) if columns.time else None
    if len(columns.time) > 1:
        parts = (column(place).cast(pa.string()) for place in columns.time)
        times = pc.binary_join_element_wise(*parts, " ")
    if not columns.lists:
        return Events(users, items, times, locate)
    items = _split_lists(items)
    counts = pc.list_value_length(items).fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(items)), counts)
    if times is not None and pa.types.is_string(times.type):
        bracketed = pc.any(pc.starts_with(times, "[")).as_py()
        times = _split_lists(times) if bracketed else times
    if times is not None and _is_list(times.type):
        unequal = pc.list_value_length(times).fill_null(0).to_numpy() != counts
        if unequal.any():
            raise FarziError(f"{locate(int(unequal.argmax()))}: items and times differ in number.")
        times = times.flatten()
    elif times is not None:
        times = times.take(rows)
    return Events(users.take(rows), items.flatten(), times, lambda event: locate(int(rows[event])))


def _sample(column: pa.Array) -> list[str]:
    values = column[:SAMPLE_ROWS].to_pylist()
    return ["" if v is None else "[]" if isinstance(v, list) else str(v) for v in values]


def read_batches(
    where: str,
    batches: Iterable[tuple[pa.RecordBatch, Callable[[int], str]]],
    reading: Reading,
    findings: Findings,
    collector: Collector,
) -> Iterator[Events]:
    """Yield the events of a table that comes in Arrow batches."""
    columns = None
    for batch, locate in batches:
        if columns is None:
            sample = [_sample(column) for column in batch.columns]
            columns = choose_columns(where, batch.schema.names, sample, reading, findings)
        yield events_of(batch.column, columns, locate, collector)


def numbered(
    where: str, batches: Iterable[pa.RecordBatch]
) -> Iterator[tuple[pa.RecordBatch, Callable[[int], str]]]:
    """Yield each batch that has rows, with a function that names a row for a message."""
    first = 1
    for batch in batches:

        def locate(row: int, first: int = first) -> str:
            return f"{where}, row {first + row}"

        if len(batch):
            yield batch, locate
        first += len(batch)


def parquet_batches(source: Source) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a Parquet file in batches."""
    with source.open() as file:
        plain = isinstance(file, io.BufferedReader)
        parquet = pq.ParquetFile(
            source.path if plain else io.BytesIO(file.read()), pre_buffer=False
        )
        yield from parquet.iter_batches(_BATCH_ROWS)


def memory_batches(table: Any) -> list[pa.RecordBatch]:
    """Yield the rows of a pandas frame, or of anything that Arrow can take as a table."""
    if hasattr(table, "iloc"):
        table = table.reset_index() if any(table.index.names) else table
        table = {str(name): _frame_column(table[name]) for name in table.columns}
    try:
        batches: list[pa.RecordBatch] = pa.table(table).combine_chunks().to_batches(_BATCH_ROWS)
    except (TypeError, ValueError) as error:
        raise FarziError(f"Give a path, or a pandas or Arrow table ({error}).") from error
    return batches


def _frame_column(series: Any) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Numbers and text in one column.
        return pa.array(series.astype("string"), from_pandas=True)


def json_batches(
    source: Source, encoding: str, collector: Collector
) -> Iterator[tuple[pa.RecordBatch, Callable[[int], str]]]:
    """Read one object or one list of items a line. Numbers are kept as they were written."""
    decode = json.JSONDecoder(parse_int=str, parse_float=str).decode
    keys: list[str] = []
    for chunk in source.chunks(encoding):
        records, lines = [], []
        for line, text in enumerate(chunk.text.split("\n"), chunk.first_line):
            if not text.strip():
                continue
            try:
                record = decode(text)
            except (ValueError, RecursionError):
                record = None
            if isinstance(record, dict | list):
                records.append(record if isinstance(record, dict) else {"items": record})
                lines.append(line)
            else:
                collector.reject(1, f"{source}, line {line}: this is not one JSON object.".__str__)
        keys = keys or list(dict.fromkeys(key for record in records for key in record))
        require(keys or not records, f"{source} has no fields.")

        def locate(row: int, lines: list[int] = lines) -> str:
            return f"{source}, line {lines[row]}"

        if records:
            columns = {key: _json_column([record.get(key) for record in records]) for key in keys}
            yield pa.record_batch(columns), locate


def _json_column(values: list[Any]) -> pa.Array:
    """Anything that is not an id, or a list of ids, counts as missing."""

    def text(value: Any) -> str | None:
        return value if isinstance(value, str) else None

    if any(isinstance(value, list) for value in values):
        lists = [
            list(map(text, value)) if isinstance(value, list) else [text(value)] for value in values
        ]
        return pa.array(lists, pa.list_(pa.string()))
    return pa.array(map(text, values), pa.string())
