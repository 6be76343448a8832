"""Telling a text file's format from its first lines."""

import json
import re
from typing import NamedTuple

from farzi.data.readers.columns import names_a_role
from farzi.data.readers.delimited import SPACE, Layout, find_layout, given_separator
from farzi.data.readers.settings import Findings, Format, Reading
from farzi.data.readers.streams import Source
from farzi.data.readers.times import looks_like_time
from farzi.errors import require


class Shape(NamedTuple):
    """A file's format, with its layout if it is a table, or else its separator."""

    format: Format
    layout: Layout | None = None
    separator: str = SPACE


def detect_shape(source: Source, sample: str, reading: Reading, findings: Findings) -> Shape:
    """Work out a file's format from `sample`, which is its first lines."""
    lines = [line.strip() for line in sample.split("\n") if line.strip()]
    require(lines, f"{source} is empty.")
    chosen = reading.format
    if chosen == "auto" and reading.tokenizer != "word":
        chosen = "text"
    elif chosen == "auto" and _is_json(source, lines[0]):
        chosen = "jsonl"
    elif chosen == "auto" and re.fullmatch(r"\d+:", lines[0]):
        chosen = "netflix"
    if chosen in ("auto", "table"):
        layout = find_layout(sample, reading)
        named = any(column is not None for column in (reading.user, reading.item, reading.time))
        if layout and (chosen == "table" or named or _is_log(source, layout, lines, reading)):
            return Shape("table", layout)
        require(
            chosen == "auto" and not named and not _has_header(lines, reading),
            f"{source}: its rows do not have one number of fields. Set separator (--separator).",
        )
    separator = given_separator(reading) or _token_separator(lines)
    if chosen == "auto":
        chosen = _line_format(source, lines, separator, findings)
    return Shape(chosen, separator=separator)


def _is_json(source: Source, line: str) -> bool:
    require(
        not re.match(r"[\[{]$|\[\s*[\[{]", line),
        f"{source} is one JSON document. Save it as JSON Lines, with one record a line.",
    )
    try:
        return isinstance(json.loads(line), dict | list)
    except (ValueError, RecursionError):
        return line.startswith('{"')


def _has_header(lines: list[str], reading: Reading) -> bool:
    rows = (re.split(r"::|[\t,;|]", line) for line in lines[:20])
    return any(names_a_role(cells, reading) >= 2 for cells in rows)


def _is_prose(lines: list[str]) -> bool:
    words = " ".join(lines).split()
    plain = sum(
        bool(re.fullmatch(r"\W*[^\W\d_]+(['\u2019-][^\W\d_]+)*\W*", word)) for word in words
    )
    return plain > 0.7 * len(words) and sum(map(len, words)) > 2 * len(words) > 2 * len(lines)


def _is_log(source: Source, layout: Layout, lines: list[str], reading: Reading) -> bool:
    """Rows of one width could also be sequences of one length, or prose."""
    if layout.header and names_a_role(layout.header, reading):
        return True
    if any(map(looks_like_time, layout.sample)) or (
        layout.separator == SPACE and layout.width == 2
    ):
        return True
    if layout.separator != SPACE:
        return not (_is_prose(lines) and len(" ".join(lines).split()) > 4 * len(lines))
    require(
        _is_prose(lines) or len(lines) == 1 or layout.width > 4 or not _repeats(layout.sample[0]),
        f"{source} has {layout.width} fields on every line, so it may be a table or one sequence "
        "a line. Set format (--format) to table or sequences.",
    )
    return False


def _repeats(values: list[str]) -> bool:
    return len(set(values)) < len(values)


def _token_separator(lines: list[str]) -> str:
    if not _is_prose(lines):
        for separator in ",;|":
            if sum(separator in line for line in lines) > len(lines) / 2:
                return separator
    return SPACE


def _line_format(source: Source, lines: list[str], separator: str, findings: Findings) -> Format:
    if _is_prose(lines):
        findings.guess(
            "Took the lines as text. For logs of items, set format (--format) sequences."
        )
        return "text"
    firsts = [line.split(separator.strip() or None)[0].strip() for line in lines]
    numbers = [int(first) for first in firsts if first.isdecimal() and len(first) < 20]
    require(
        len(lines) < 5
        or not numbers
        or numbers != list(range(numbers[0], numbers[0] + len(lines))),
        f"{source}: each line starts with the next number, which may be its id. Set format "
        "(--format) to keyed-sequences if so, or to sequences if not.",
    )
    findings.guess("Took each line as one sequence of items. Set format (--format) to change that.")
    return "sequences"
