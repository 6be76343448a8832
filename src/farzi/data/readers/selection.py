"""Choosing events: by the values of their columns, and by leaving users out."""

import csv
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from farzi.data.readers.cells import as_ids, is_list
from farzi.data.readers.files import read_small_file
from farzi.data.reading import UNNAMED_LIST, Reading
from farzi.errors import require


def conditions_of(reading: Reading) -> dict[str, list[str]]:
    """Return the values that `where` allows in each of its columns."""
    allowed = defaultdict(list)
    for column, _, value in (each.partition("=") for each in reading.where or ()):
        allowed[column.strip()].append(value.strip())
    return dict(allowed)


def matching(cells: pa.Array, values: list[str], name: str) -> Any:
    """Tell for each cell whether it is one of `values`, compared as text."""
    require(not is_list(cells), f"where cannot choose by {name}, whose cells are lists.")
    wanted = [x.lower() for x in values] if pa.types.is_boolean(cells.type) else values
    text = pc.utf8_trim_whitespace(as_ids(cells).fill_null(""))
    return np.asarray(pc.is_in(text, pa.array(wanted, pa.string())))


def excluded_users(reading: Reading) -> pa.Array | None:
    """Read the list of users to leave out, if there is one."""
    if not (path := reading.exclude_users):
        return None
    require(
        path != UNNAMED_LIST,
        "The summary was made without some users. Give their list again as exclude_users "
        "(--exclude-users), or an empty file if there is nobody to leave out.",
    )
    return pa.array(read_list(path, "user"), pa.string())


def read_list(path: str, what: str) -> list[str]:
    """Read a file that has one id a line."""
    lines = read_small_file(Path(path).expanduser()).splitlines()
    rows = [
        [*filter(None, map(str.strip, row))] for row in csv.reader(lines, skipinitialspace=True)
    ]
    require(
        all(len(row) <= 1 and not {*"\t;"} & {*"".join(row)} for row in rows),
        f"{path} has several fields on a line. List one {what} a line, and nothing else.",
    )
    return [row[0] for row in rows if row]
