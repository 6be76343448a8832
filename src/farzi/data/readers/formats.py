"""Telling a text file's format, and a table's separator and header, from its first lines."""

import json
import re
from statistics import mode
from typing import NamedTuple

from farzi.data.readers.columns import names_a_role
from farzi.data.readers.delimited import Layout, Row, split_rows
from farzi.data.readers.files import Chunk
from farzi.data.readers.findings import Findings, separator_of
from farzi.data.readers.times import looks_like_time
from farzi.data.reading import Format, Reading
from farzi.errors import require

_SEPARATORS = ("::", "\t", ",", ";", "|", " ")
_SAMPLE_LINES, SAMPLE_CHARACTERS, _MOST_TITLE_ROWS = 500, 1 << 20, 20


class Shape(NamedTuple):
    """A file's format, with its layout if it is a table, or else its separator."""

    format: Format
    layout: Layout | None = None
    separator: str = " "


def detect_shape(where: str, first: Chunk, reading: Reading, findings: Findings) -> Shape:
    """Work out a file's format from the start of its text."""
    text = first.text
    sample = text[:SAMPLE_CHARACTERS].split("\n", _SAMPLE_LINES)
    cut_short = len(text) > SAMPLE_CHARACTERS or len(sample) > _SAMPLE_LINES
    text = "\n".join(sample[:-1] if cut_short and len(sample) > 1 else sample)
    lines = [line.strip() for line in text.split("\n") if line.strip()] or [""]
    chosen, records = reading.format, sum(line.startswith('{"') for line in lines)
    if chosen == "auto" and lines[0].strip('"') == "text":
        return Shape("table", Layout(",", 1, ["text"], [], first.first_line))
    if chosen == "text" and (reading.item is not None or (records and '"text":' in lines[0])):
        chosen = "jsonl" if _is_json(where, lines[0]) else "table"
    elif chosen == "auto" and reading.tokenizer != "word" and '"text"' not in lines[0]:
        chosen = "text"
    elif chosen == "auto" and (_is_json(where, lines[0]) or records > len(lines) / 2):
        chosen = "jsonl"
    elif chosen == "auto" and re.fullmatch(r"\d+:", lines[0]):
        chosen = "netflix"
    if chosen in ("auto", "table"):
        layout = _find_layout(text, reading)
        asked = chosen == "table" or {reading.user, reading.item, reading.time} != {None}
        if layout and (asked or _is_log(where, layout, lines, reading)):
            return Shape(
                "table", layout._replace(first_line=layout.first_line + first.first_line - 1)
            )
        headers = (names_a_role(re.split(r"::|[\t,;|]", line), reading) for line in lines[:20])
        require(
            not asked and max(headers) < 2,
            f"{where}: its rows do not have one number of fields. Set separator (--separator).",
        )
    common = (each for each in ",;|" if sum(each in line for line in lines) > len(lines) / 2)
    separator = separator_of(reading.separator) or (" " if _is_prose(lines) else next(common, " "))
    if chosen == "auto":
        chosen = "text" if _is_prose(lines) else _checked_sequences(where, lines, separator)
        findings.guess(f"Took the lines as {chosen}. Set format (--format) to change that.")
    return Shape(chosen, separator=separator)


def _checked_sequences(where: str, lines: list[str], separator: str) -> Format:
    firsts = [line.split(separator.strip() or None)[0].strip() for line in lines]
    numbers = [int(first) for first in firsts if first.isdecimal() and len(first) < 20] or [0]
    require(
        len(lines) < 5 or numbers != list(range(numbers[0], numbers[0] + len(lines))),
        f"{where}: each line starts with the next number, which may be its id. Set format "
        "(--format) to keyed-sequences if so, or to sequences if not.",
    )
    return "sequences"


def _is_json(where: str, line: str) -> bool:
    require(
        not re.match(r"[\[{]$|\[\s*[\[{]", line),
        f"{where} is one JSON document. Save it as JSON Lines, with one record a line.",
    )
    try:
        return isinstance(json.loads(line), dict | list)
    except (ValueError, RecursionError):
        return line.startswith('{"')


def _is_prose(lines: list[str]) -> bool:
    words = " ".join(lines).split()
    plain = [word for word in words if re.fullmatch(r"\W*[^\W\d_]+(['’-][^\W\d_]+)*\W*", word)]  # noqa: RUF001
    return len(plain) > 0.7 * len(words) and sum(map(len, words)) > 2 * len(words) > 2 * len(lines)


def _is_log(where: str, layout: Layout, lines: list[str], reading: Reading) -> bool:
    """Rows of one width could also be sequences of one length, or prose."""
    columns = list(zip(*layout.rows, strict=False))
    if names_a_role(layout.header or [], reading) or any(map(looks_like_time, columns)):
        return True
    if layout.separator != " ":
        return not (_is_prose(lines) and len(" ".join(lines).split()) > 4 * len(lines))
    repeats = bool(columns) and len(set(columns[0])) < len(columns[0])
    require(
        not (repeats and layout.width in (3, 4)) or _is_prose(lines),
        f"{where} has {layout.width} fields on every line, so it may be a table or one sequence "
        "a line. Set format (--format) to table or sequences.",
    )
    return layout.width == 2


def _find_layout(text: str, reading: Reading) -> Layout | None:
    """Look for a header that names the roles, and then for rows of one width."""
    given = separator_of(reading.separator)
    parses = {each: list(split_rows(text, each)) for each in ([given] if given else _SEPARATORS)}
    for separator, rows in parses.items() if reading.header is not False else ():
        for place, (line, cells) in enumerate(rows[:_MOST_TITLE_ROWS]):
            below = rows[place + 1 :]
            fitting = [row.cells for row in below if len(row.cells) == len(cells)]
            # A sentence can name a user and an item too, so spaces need firmer evidence.
            enough = 0.9 * len(below) + 0.01 if separator == " " else len(below) / 2
            enough = min(enough, 1) if given and reading.header else enough
            if names_a_role(cells, reading) >= 2 and len(fitting) >= enough:
                return Layout(separator, len(cells), cells, fitting, line)
    for separator, rows in parses.items():
        widths = [len(row.cells) for row in rows] or [0]
        first = widths.index(width := mode(widths))
        regular = widths.count(width) >= 0.9 * (len(rows) - first) and first <= len(rows) // 4
        if width >= 2 and first <= _MOST_TITLE_ROWS and (regular or reading.format == "table"):
            line = rows[first if all(map(_is_title, rows[:first])) else 0].line
            body = [row.cells for row in rows if len(row.cells) == width]
            if reading.header or (reading.header is None and _stands_apart(*body)):
                return Layout(separator, width, body[0], body[1:], rows[first].line)
            return Layout(separator, width, None, body, line)
    return None


def _is_title(row: Row) -> bool:
    return bool(re.search(r"^#|^sep=|[^\W\d]{2,}[ :]", " ".join(row.cells)))


def _stands_apart(first: list[str], *rest: list[str]) -> bool:
    """Tell whether the first row is a header: a name above times, or above numbered ids."""
    for name, values in zip(first, zip(*rest, strict=True), strict=False):
        numbered = all(re.search(r"\d", value) for value in values)
        if re.fullmatch(r"\D+", name) and (numbered or looks_like_time(values)):
            return not any(re.fullmatch(r"[\d.,]+", cell) for cell in first)
    return False
