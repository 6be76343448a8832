"""From a table's rows to events, whatever file the table came from."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from farzi.data.readers.cells import SAMPLE_ROWS, Rows, as_ids, as_lists, is_list
from farzi.data.readers.columns import Chooser, Columns
from farzi.data.readers.database import hashed
from farzi.data.readers.events import Collector, Events
from farzi.data.readers.findings import NOT_CHOSEN, separator_of
from farzi.data.readers.lines import tokenizer
from farzi.data.readers.selection import matching
from farzi.data.readers.times import CLOCK, is_date


def table_events(pieces: Iterable[Rows], collector: Collector) -> Iterator[Events]:
    """Choose the columns by the first piece that has rows, and yield the events of each."""
    columns = None
    for rows in (_with_folders(each, collector.file) for each in pieces if len(each.lines)):
        if columns is None:
            chooser = Chooser(collector.file, rows, collector.reading, collector.findings)
            columns = chooser.choose()
            layout = "named" if rows.header else f"{rows.width} columns"
            collector.expect("text" if columns.holds == "text" else layout)
            used = [columns.user, columns.item, *columns.time]
            spare = [n for n, label in enumerate(rows.labels) if label and n not in used]
            ignored = (rows.labels[n] for n in spare if n not in chooser.conditions)
            collector.findings.detected["ignored"] = ", ".join(ignored)
        events, kept = _events(rows, columns, collector), np.ones(len(rows.lines), bool)
        compared = [n for n in spare if n < len(rows.labels) - rows.folders]
        compared += [columns.item] * is_list(events.items)
        if columns.time and compared:
            cells = [rows.whole] if rows.whole else [*map(rows.column, compared)]
            events = events._replace(rest=hashed(cells))
        for place, values in chooser.conditions.items():
            kept &= matching(rows.column(place), values, rows.labels[place])
        collector.findings.drop(NOT_CHOSEN, (~kept).sum())
        if kept.any():
            yield events if kept.all() else events.keeping(kept)


def _with_folders(rows: Rows, path: str) -> Rows:
    """Add a column for each `key=value` folder of the path."""
    pairs = re.findall(r"([^/:=]+)=([^/]*)/", path)
    folders = {key: unquote(value) for key, value in pairs if key not in rows.labels}
    values = dict(enumerate(folders.values(), len(rows.labels)))

    def column(place: int) -> pa.Array:
        return pa.repeat(values[place], len(rows.lines)) if place in values else rows.column(place)

    return rows._replace(labels=[*rows.labels, *folders], column=column, folders=len(folders))


def _events(rows: Rows, columns: Columns, collector: Collector) -> Events:
    reading, findings = collector.reading, collector.findings
    items, times = rows.column(columns.item), list(map(rows.column, columns.time))
    if columns.holds == "text":
        findings.detected["tokenizer"] = reading.tokenizer
        text = pc.utf8_trim_whitespace(as_ids(items))
        split = collector.documents or tokenizer(reading.tokenizer)
        items = split(pc.if_else(pc.equal(text, ""), None, text))
    elif columns.holds == "list":
        spaced = " " if rows.labels[columns.item].endswith(":token_seq") else None
        separator = separator_of(reading.list_separator) or spaced
        items = as_lists(items, separator, findings)
        for turn, place in enumerate(columns.time):
            if rows.holds_lists(place):
                times[turn] = as_lists(times[turn], spaced, findings)
    users = None if columns.user is None else rows.column(columns.user)
    return Events(users, items, _joined(times), rows.lines)


def _joined(times: list[pa.Array]) -> list[pa.Array]:
    """Join the first columns if they make one date, as a day and a clock do."""
    if len(times) < 2 or any(map(is_list, times)):
        return times
    texts = [column.cast(pa.string()) for column in times]
    texts[0] = pc.replace_substring_regex(texts[0], r" 00:00:00(\.0+)?$", "")
    for count in range(len(texts), 0, -1):
        date = pc.binary_join_element_wise(*texts[:count], " ")
        if is_date(date[:SAMPLE_ROWS].drop_null().to_pylist()):
            break
    later = (pc.replace_substring_regex(x, f"(?i)^{CLOCK}$", r"1970-01-01 \0") for x in texts)
    return [date if count > 1 else times[0], *list(later)[count:]]
