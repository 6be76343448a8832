"""Rows of records, which may be nested: Parquet, JSON Lines, and tables in memory."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from farzi.data.readers.cells import SAMPLE_ROWS, Rows, is_list
from farzi.data.readers.columns import plain
from farzi.data.readers.database import mapped
from farzi.data.readers.events import Collector
from farzi.data.readers.lines import Lines
from farzi.data.readers.selection import conditions_of
from farzi.errors import FarziError

BATCH_ROWS = 1 << 20

Path = tuple[str, ...]

# Half of a surrogate pair becomes U+FFFF, so that it spoils a row only as a part of an id.
_MENDED = r"""CASE WHEN json_valid(x) THEN x ELSE replace(regexp_replace(regexp_replace(x,
    '(?i)\\u(d[89ab]..)\\u(d[c-f]..)', chr(1) || '\1' || chr(1) || '\2', 'g'),
    '(?i)\\ud[89a-f]..', chr(65535), 'g'), chr(1), '\u') END"""
_JSON_OBJECT = """CASE WHEN NOT json_valid(x) THEN NULL WHEN x ^@ '{' THEN x
    WHEN x ^@ '[' THEN '{"items":' || x || '}' END"""
_JSON_STEP = """flatten([CASE json_type(v) WHEN 'ARRAY' THEN json_extract(v, '$[*]') ELSE [v] END
    FOR v IN [json_extract(parent, ${}) FOR parent IN {}]])"""
_JSON_IDS = r"""[CASE WHEN v ^@ '"' AND NOT contains(v, chr(65535)) THEN v ->> '$'
    WHEN regexp_matches(v, '^-?\d') THEN regexp_replace(v, '\.0$', '') END FOR v IN {}]"""


def arrow_rows(batches: Iterator[pa.RecordBatch]) -> Iterator[Rows]:
    """Yield the rows of each batch, numbered from 1."""
    first = 1
    for batch in batches:
        own, nested = [], list[tuple[str, pa.Array]]()
        for name, values in zip(batch.schema.names, batch.columns, strict=True):
            leaves = dict(_leaves(name, values))
            own.append((name if name in leaves else "", leaves.pop(name, values)))
            nested += leaves.items()
        labels, columns = zip(*own, *nested, strict=True)
        yield Rows(list(labels), len(own), columns.__getitem__, first + np.arange(len(batch)))
        first += len(batch)


def _leaves(path: str, values: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    if pa.types.is_struct(values.type):
        for field, child in zip(values.type, values.flatten(), strict=True):
            yield from _leaves(f"{path}.{field.name}", child)
    elif is_list(values) and pa.types.is_nested(values.type.value_type):
        ends = np.cumsum(np.append(0, pc.list_value_length(values).fill_null(0)))
        for name, inner in _leaves(path, values.flatten()):
            yield name, pa.LargeListArray.from_arrays(ends, inner)
    else:
        yield path, values.cast(pa.string()) if values.type == pa.string_view() else values


def memory_batches(table: Any) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a pandas frame, a list of sequences, or a table that Arrow can take."""
    if hasattr(table, "iloc"):
        table = table.reset_index() if any(table.index.names) else table
        table = {str(name): _frame_column(table[name]) for name in table.columns}
    try:
        if isinstance(table, list | tuple):
            rows = [[None if item is None else str(item) for item in row[:]] for row in table]
            table = {"items": pa.array(rows, pa.list_(pa.string()))}
        yield from pa.table(table).combine_chunks().to_batches(BATCH_ROWS)
    except (TypeError, ValueError, KeyError) as error:
        raise FarziError(f"Give a path, a table or a list of sequences ({error}).") from error


def _frame_column(series: Any) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Numbers and text in one column.
        return pa.array(series.astype("string"), from_pandas=True)


def json_rows(pieces: Iterable[Lines], collector: Collector) -> Iterator[Rows]:
    """Read an object or a list of items a line. The first records and settings name columns."""
    listed, reading = dict[Path, bool](), collector.reading
    for lines, numbers in pieces:
        halves = pc.any(pc.match_substring_regex(lines, r"\\u[dD]")).as_py()
        records = mapped(_JSON_OBJECT, mapped(_MENDED, lines) if halves else lines)
        bad, records = np.asarray(records.is_null()), records.drop_null()
        collector.reject("not one JSON object", numbers[bad])
        for record in [] if listed else records[:SAMPLE_ROWS].to_pylist():
            with suppress(ValueError, RecursionError):
                _note_paths(json.loads(record), (), False, listed)
        named = reading.user, reading.item, reading.time, *conditions_of(reading)
        known = {plain(".".join(path)) for path in listed} | {"none"}
        for name in re.split(r"\+|\n", "\n".join(map(str, named))):
            if (
                plain(name) not in known
                and not name.isdecimal()
                and f"{name}=" not in collector.file
            ):
                listed[tuple(name.split("."))] = False
        paths, parents = sorted(listed, key=lambda x: len(x) > 1), {path[:-1] for path in listed}
        labels = ["" if path in parents else ".".join(path) for path in paths]
        column = cache(partial(_json_column, records, [(path, listed[path]) for path in paths]))
        yield Rows(
            labels, sum(len(path) == 1 for path in paths), column, numbers[~bad], whole=records
        )


def _note_paths(value: Any, path: Path, in_list: bool, listed: dict[Path, bool]) -> None:
    """Note the path of each field, with whether it is in a list."""
    if path:
        listed[path] = listed.get(path) or in_list or isinstance(value, list)
    if isinstance(value, dict):
        for key, inner in value.items():
            _note_paths(inner, (*path, key), in_list, listed)
    elif isinstance(value, list):
        for inner in value:
            _note_paths(inner, path, True, listed)


def _json_column(records: pa.Array, fields: list[tuple[Path, bool]], place: int) -> pa.Array:
    """Follow a path through any lists on the way. What is not a number or text is missing."""
    (path, listed), values, pointers = fields[place], "[x]", {}
    for depth, key in enumerate(path):
        pointers[f"key{depth}"] = "/" + key.replace("~", "~0").replace("/", "~1")
        values = _JSON_STEP.format(f"key{depth}", values)
    found = mapped(_JSON_IDS.format(values), records, **pointers)
    return (
        found if listed or np.any(pc.list_value_length(found).to_numpy() != 1) else found.flatten()
    )
