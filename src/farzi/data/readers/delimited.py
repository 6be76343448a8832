"""Rows of delimited text: CSV, TSV, RecBole, MovieLens `::` files and `user item` pairs."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from farzi.data.dataset import Integers
from farzi.data.readers.cells import Rows
from farzi.data.readers.events import Collector
from farzi.data.readers.files import MOST_LINE_CHARACTERS, Chunk

_TRIMMED = ' \t\r\v\f\x1c\x1d\x1e\x1f"'  # With none of these, no cell has white space at an end.
_STAND_IN = "\x1f"  # for a separator that Arrow cannot take
# Plain text and fields that close their quotes on one line, then a field that does not, if any.
_TO_OPEN_QUOTE = (
    r'((?:[^"]++|(?<=[^{0}\n])"|"(?:[^"\n]++|"")*+"(?= *(?![^{0}\n])))*+)'
    r'(?:("(?:[^"]++|"")*+"(?= *(?![^{0}\n])))|("[^{0}\n]*))?'
)


class Row(NamedTuple):
    """The cells of a row, and the line on which it starts."""

    line: int
    cells: list[str]


class Layout(NamedTuple):
    """The shape of a table, its first rows of data, and the line on which it starts."""

    separator: str
    width: int
    header: list[str] | None
    rows: list[list[str]]
    first_line: int


class _Piece(NamedTuple):
    """A chunk's rows of data, the counts of its other lines, and those of the wrong width."""

    rows: Rows
    dropped: dict[str, int]
    misfits: Integers
    detail: str


def split_rows(text: str, separator: str) -> Iterator[Row]:
    """Parse the rows of a small text that are not blank."""
    csv.field_size_limit(4 * MOST_LINE_CHARACTERS)
    text, delimiter = _as_csv(text, separator, None)
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter), 1
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            yield Row(line, stripped)
        line = reader.line_num + 1


def _as_csv(text: str, separator: str, width: int | None) -> tuple[str, str]:
    """Give the text a one-byte separator, and make each stray quote a plain character.

    A quote is stray if it is not closed at the end of a field, or if it would enclose whole rows.
    """
    if separator == " " and re.search(r"\t|  | \n|\n |^ | \Z", text):
        text = re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", text))
    elif len(separator.encode()) > 1:
        text, separator = text.replace(separator, _STAND_IN), _STAND_IN
    if '"' not in text:
        return text, separator
    pattern = re.compile(_TO_OPEN_QUOTE.format(re.escape(separator)))

    def mended(match: re.Match[str]) -> str:
        sound, field, stray = match.groups("")
        if width and "\n" in field and _spans_rows(match, separator, width):
            stray = re.split(f"[{re.escape(separator)}\n]", field, maxsplit=1)[0]
            field = pattern.sub(mended, field.removeprefix(stray))
        return sound + (stray and '"' + stray.replace('"', '""') + '"') + field

    text = text.replace(f'{separator} "', f'{separator}"')
    return pattern.sub(mended, text), separator


def _spans_rows(match: re.Match[str], separator: str, width: int) -> bool:
    """Tell whether each line of a quoted field would be a whole row, were the quotes plain."""
    text, field = match.string, match[2]
    before = text[text.rfind("\n", 0, match.start(2)) + 1 : match.start(2)]
    if before.endswith(f'"{separator}'):  # Whatever quoted the field before knows how to.
        return False
    *lines, _ = filter(None, (before + field).split("\n"))
    inside = field.count(separator)
    whole = all(line.count(separator) >= width - 1 for line in lines)
    return whole and inside == len(lines) * (width - 1) > field.count(f"{separator} ")


def table_rows(chunks: Iterable[Chunk], layout: Layout, collector: Collector) -> Iterator[Rows]:
    """Parse each piece while the last is used. A line that is not blank or data is counted."""
    findings, pieces = collector.findings, (_parse(chunk, layout) for chunk in chunks)
    findings.detected.update(separator=layout.separator, header="yes" if layout.header else "no")
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, pieces, None)
        while piece := coming.result():
            coming = thread.submit(next, pieces, None)
            for reason, count in piece.dropped.items():
                findings.drop(reason, count)
            collector.reject("the wrong width", piece.misfits, piece.detail)
            yield piece.rows


def _rows_of(columns: list[pa.Array], values: list[str]) -> Any:
    found = np.asarray(pc.equal(columns[0], values[0]))
    return np.asarray(reduce(pc.and_, map(pc.equal, columns, values))) if found.any() else found


def _parse(chunk: Chunk, layout: Layout) -> _Piece:
    *titles, text = chunk.text.split("\n", max(0, layout.first_line - chunk.first_line))
    text, delimiter = _as_csv(text or "\n", layout.separator, layout.width)
    data, names, misfits = text.encode(), list(map(str, range(layout.width))), {}

    def note(row: Any) -> str:
        misfits[row.number - 1] = row
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=note,
        ),
        pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, "string")),
    )
    breaks = np.zeros(len(table) + len(misfits), np.int64)  # within each row
    fitting = np.delete(np.arange(len(breaks)), list(misfits))
    breaks[list(misfits)] = [row.text.count("\n") for row in misfits.values()]
    for column in table.columns if '"' in text else ():
        breaks[fitting] += pc.count_substring(column, "\n").to_numpy()
    lines = chunk.first_line + len(titles) + np.arange(len(breaks)) + np.cumsum(breaks) - breaks
    bad = [place for place, row in misfits.items() if row.text.strip(f' \t"{delimiter}')]
    detail = f", {misfits[bad[0]].actual_columns} fields and not {layout.width}" if bad else ""

    cells = [column.combine_chunks() for column in table.columns]
    if not text.isascii() or any(mark in text for mark in _TRIMMED if mark != delimiter):
        cells = list(map(pc.utf8_trim_whitespace, cells))
    nothing = [""] * layout.width
    blank, header = (_rows_of(cells, values) for values in (nothing, layout.header or nothing))
    if not (kept := ~(blank | header)).all():
        cells = [column.filter(kept) for column in cells]
    dropped = {
        "a title": sum(bool(title.strip()) for title in titles),
        "a header": (header & ~blank).sum(),
        "inside a quoted field": breaks.sum(),
    }
    labels = layout.header or [f"column {place + 1}" for place in range(layout.width)]
    rows = Rows(labels, layout.width, cells.__getitem__, lines[fitting][kept], bool(layout.header))
    return _Piece(rows, dropped, lines[bad], detail)
