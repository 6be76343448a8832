"""Events from delimited text: CSV, TSV, RecBole, MovieLens `::` files and `user item` pairs."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from farzi.data.readers.collector import Collector, Events
from farzi.data.readers.columns import choose_columns, names_a_role
from farzi.data.readers.settings import Findings, Reading
from farzi.data.readers.streams import MOST_LINE_CHARACTERS, Chunk, Source
from farzi.data.readers.tables import events_of
from farzi.data.readers.times import looks_like_time

SPACE = " "
_SEPARATORS = ("::", "\t", ",", ";", "|", SPACE)
_WORDS = {"tab": "\t", "\\t": "\t", "space": SPACE, "comma": ",", "semicolon": ";"}
_STAND_IN = "\x1f"  # for a separator that Arrow cannot take
_MOST_TITLE_ROWS = 20


class Row(NamedTuple):
    """The cells of a row, and the line on which it starts."""

    line: int
    cells: list[str]


class Layout(NamedTuple):
    """The shape of a table."""

    separator: str
    header: list[str] | None
    rows: list[Row]
    """These are the first rows of data."""
    first_line: int

    @property
    def width(self) -> int:
        """Return the number of columns."""
        return len(self.header or self.rows[0].cells)

    @property
    def sample(self) -> list[list[str]]:
        """Return the values of each column in the first rows."""
        rows = [row.cells for row in self.rows if len(row.cells) == self.width]
        return [[cells[place] for cells in rows] for place in range(self.width)]


def given_separator(reading: Reading) -> str | None:
    """Return the separator that the user set, with `tab` and `space` spelt out."""
    return _WORDS.get(reading.separator or "", reading.separator)


def _normalise(text: str, separator: str) -> tuple[str, str]:
    """The text with a one-byte separator and no spaces before quotes, and that separator."""
    if separator == SPACE:
        if any(gap in text for gap in ("  ", "\t", " \n", "\n ")) or text != text.strip(" "):
            text = re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", text))
        return text, separator
    if len(separator.encode()) > 1:
        return text.replace(separator, _STAND_IN), _STAND_IN
    return (text.replace(f'{separator} "', f'{separator}"') if '"' in text else text), separator


def split_rows(chunk: Chunk, separator: str) -> Iterator[Row]:
    """Parse the rows that are not blank, slowly, with their line numbers."""
    csv.field_size_limit(4 * MOST_LINE_CHARACTERS)
    text, delimiter = _normalise(chunk.text, separator)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter)
    line = chunk.first_line
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            yield Row(line, stripped)
        line = chunk.first_line + reader.line_num


def find_layout(sample: str, reading: Reading) -> Layout | None:
    """Find the separator and the header under which the sample is a table, if it is one."""
    given = given_separator(reading)
    parses = {
        each: list(split_rows(Chunk(sample, 1), each))
        for each in ([given] if given else _SEPARATORS)
    }
    for separator, rows in parses.items():
        if reading.header is not False and (layout := _under_header(separator, rows, reading)):
            return layout
    for separator, rows in parses.items():
        widths = [len(row.cells) for row in rows]
        width = Counter(widths).most_common(1)[0][0] if rows else 0
        first = widths.index(width) if rows else 0
        regular = widths.count(width) >= 0.9 * (len(rows) - first) and first <= len(rows) // 4
        if width >= 2 and first <= _MOST_TITLE_ROWS and (regular or reading.format == "table"):
            first = first if all(_is_title(row) for row in rows[:first]) else 0
            body = [row for row in rows[first:] if len(row.cells) == width]
            if reading.header or (reading.header is None and _stands_apart(body)):
                return Layout(separator, body[0].cells, body[1:], body[0].line + 1)
            return Layout(separator, None, body, rows[first].line)
    return None


def _is_title(row: Row) -> bool:
    return bool(re.search(r"^#|^sep=|[^\W\d]{2,}[ :]", " ".join(row.cells)))


def _under_header(separator: str, rows: list[Row], reading: Reading) -> Layout | None:
    for place, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        below = rows[place + 1 :]
        roles = names_a_role(row.cells, reading)
        fitting = sum(len(other.cells) == len(row.cells) for other in below)
        # A sentence can name a user and an item too, so spaces need firmer evidence.
        most_fit = fitting > 0.9 * len(below) if separator == SPACE else fitting >= len(below) / 2
        if roles >= 2 and len(row.cells) >= 2 and most_fit:
            return Layout(
                separator, row.cells, below, row.line + 1 + "".join(row.cells).count("\n")
            )
    return None


def _stands_apart(rows: list[Row]) -> bool:
    """Whether the first row is a header: a name above a column of times or of numbered ids."""
    first, *rest = (row.cells for row in rows)
    for name, values in zip(first, zip(*rest, strict=True), strict=False):
        numbered = all(re.search(r"\d", value) for value in values)
        if name and not re.search(r"\d", name) and (numbered or looks_like_time(values)):
            return not any(re.fullmatch(r"[\d.,]+", cell) for cell in first)
    return False


def read_table(
    source: Source,
    encoding: str,
    layout: Layout,
    reading: Reading,
    findings: Findings,
    collector: Collector,
) -> Iterator[Events]:
    """Yield the events of a delimited file, a piece at a time."""
    findings.detected.update(separator=layout.separator, header="yes" if layout.header else "no")
    columns = choose_columns(str(source), layout.header, layout.sample, reading, findings)
    for chunk in source.chunks(encoding, quoted=True):
        if (above := layout.first_line - chunk.first_line) > 0:
            text = "".join(chunk.text.split("\n", above)[above:])
            chunk = Chunk(text, layout.first_line)  # noqa: PLW2901
        if not chunk.text.strip():
            continue
        cells = _parse(source, chunk, layout, collector)

        def locate(row: int, chunk: Chunk = chunk) -> str:
            rows = split_rows(chunk, layout.separator)
            lines = [
                r.line for r in rows if len(r.cells) == layout.width and r.cells != layout.header
            ]
            return f"{source}, line {lines[min(row, len(lines) - 1)]}"

        yield events_of(cells.__getitem__, columns, locate, collector)


def _parse(source: Source, chunk: Chunk, layout: Layout, collector: Collector) -> list[pa.Array]:
    """The chunk's columns, as trimmed text, without blank rows and repeats of the header."""
    text, delimiter = _normalise(chunk.text, layout.separator)
    misfits = []

    def note(row: Any) -> str:
        if row.text.strip(f' \t"{delimiter}'):
            misfits.append(row.text.count("\n") + 1)
        return "skip"

    names = [str(place) for place in range(layout.width)]
    encoded = text.encode()
    table = pyarrow.csv.read_csv(
        pa.BufferReader(encoded),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(encoded) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=True, invalid_row_handler=note
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), check_utf8=False
        ),
    )

    def describe() -> str:
        row = next(r for r in split_rows(chunk, layout.separator) if len(r.cells) != layout.width)
        return f"{source}, line {row.line}: {len(row.cells)} fields, not {layout.width}."

    collector.reject(sum(misfits), describe)
    cells = [pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns]
    unwanted = np.zeros(len(table), dtype=bool)
    for values in ([""] * layout.width, *([layout.header] if layout.header else [])):
        unwanted |= np.asarray(reduce(pc.and_, map(pc.equal, cells, values)))
    return [column.filter(~unwanted) for column in cells] if unwanted.any() else cells
