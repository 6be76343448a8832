"""A table's rows, and what their cells hold: an id, or a list of them."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from farzi.data.dataset import Integers
from farzi.data.readers.database import mapped
from farzi.data.readers.findings import Findings
from farzi.errors import require

SAMPLE_ROWS = 500

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,]+"""
_UNQUOTED = """[CASE WHEN v ^@ '"' AND json_valid(v) THEN v ->> '$'
    WHEN v[1] IN ('"', '''') THEN v[2:-2]
    WHEN lower(v) NOT IN ('none', 'null', 'nan', '<na>') THEN v END FOR v IN {}]"""


class Rows(NamedTuple):
    """A piece of a table. Nested fields and folders' keys follow its own `width` columns."""

    labels: list[str]
    """A column of nested records has an empty one."""
    width: int
    column: Callable[[int], pa.Array]
    lines: Integers
    header: bool = True
    folders: int = 0
    whole: pa.Array | None = None
    """This is the text of each row, where that is quicker to compare than its columns."""

    def sample(self, place: int) -> list[str]:
        """Return the first values of a column that are not empty, as text."""
        values = self.column(place)[:SAMPLE_ROWS].drop_null()
        return ["[]"] if is_list(values) else list(filter(None, map(str, values.to_pylist())))

    def all_match(self, pattern: str, place: int) -> bool:
        """Tell whether a column's sample has values, and all of them match a pattern."""
        values = self.sample(place)
        return bool(values) and all(re.fullmatch(pattern, x, re.DOTALL) for x in values)

    def holds_lists(self, place: int) -> bool:
        """Tell whether a column's type, its brackets or its RecBole header make it one of lists."""
        return self.labels[place].endswith((":token_seq", ":float_seq")) or self.all_match(
            r"\[.*\]", place
        )


def is_list(values: pa.Array) -> bool:
    """Tell whether each value is a list."""
    return isinstance(values.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def as_ids(values: pa.Array) -> pa.Array:
    """Return ids as text, so that the numbers 1 and 1.0 are the id "1"."""
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    if pa.types.is_floating(values.type):
        exact = 2 ** (np.finfo(values.type.to_pandas_dtype()).nmant + 1)
        require(
            not pc.any(pc.greater_equal(pc.abs(values).cast("double"), float(exact))).as_py(),
            "Some ids are floating-point numbers too large to be exact. Store them as text.",
        )
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        return mapped(r"nullif(regexp_replace(x::TEXT, '^-nan|\.0+$', ''), 'nan')", values)
    if values.type in (pa.uuid(), pa.binary(16)):
        return mapped("x::UUID::TEXT", values)
    return values.cast(pa.string())


def as_lists(cells: pa.Array, separator: str | None, findings: Findings) -> pa.Array:
    """Split lists that are written as text: `[1, 2]`, `['a', None]`, `1 2` or `1|2`."""
    if is_list(cells):
        return cells
    cells = pc.replace_substring_regex(as_ids(cells), r"^\[.*\.\.\.$", "[...]")
    if pc.all(pc.match_substring_regex(cells, r"^(\([^()]*\)|\{[^{}]*\}|)$")).as_py():
        cells = pc.replace_substring_regex(cells, r"^.(.*?),?.$", r"[\1]")
    printed = pc.any(pc.starts_with(cells, "[")).as_py()
    cells = pc.replace_substring_regex(cells, r"\b(?:np|numpy)\.\w+\(('[^']*'|[^()]*)\)", r"\1")
    cells = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, r"^\s*\[|\]\s*$", ""))
    quoted = pc.match_substring_regex(
        cells, r"""(?is)^(((none|null|nan),?\s*)*['"].*|none|null|nan|)$"""
    )
    if pc.all(quoted).as_py():
        return mapped(_UNQUOTED.format("regexp_extract_all(x, $member)"), cells, member=_QUOTED)
    if not separator:
        # Titles hold spaces, so those separate only if far more cells have them than another mark.
        marks = {mark: re.escape(mark) for mark in "|;,"} | {" ": r"[^\s|;,]\s+[^\s|;,]"}
        counts = {
            mark: pc.sum(pc.match_substring_regex(cells, x)).as_py() or 0
            for mark, x in marks.items()
        }
        separator = max(counts, key=lambda mark: counts[mark] * (0.51 if mark == " " else 1))
        if sum(map(bool, counts.values())) > 1:
            findings.guess(
                f"Split the lists at {separator!r} alone. Set list_separator if that is wrong."
            )
    gap = r"\s+" if separator == " " else rf"\s*{re.escape(separator)}\s*"
    members = "regexp_split_to_array(nullif(x, ''), $gap)"
    return mapped(_UNQUOTED.format(members) if printed else members, cells, gap=gap)
