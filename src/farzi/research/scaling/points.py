"""Reading a table of measured losses."""

import math
from pathlib import Path

import numpy as np

from farzi.data.readers.columns import plain
from farzi.data.readers.delimited import split_rows
from farzi.data.readers.files import read_small_file
from farzi.errors import FarziError, require
from farzi.research.scaling.law import Points


def read_points(path: Path) -> Points:
    """Read a CSV file with the columns `size,loss` or `params,size,loss`, among any others."""
    text = read_small_file(path)
    for separator in ",;\t":
        rows = split_rows(text, separator)
        for header in rows:
            names = [plain(cell) for cell in header.cells]
            if {"size", "loss"} <= set(names):
                wanted = [name for name in ("size", "loss", "params") if name in names]
                values = [
                    [
                        _number(path, row.line, name, dict(zip(names, row.cells, strict=False)))
                        for name in wanted
                    ]
                    for row in rows
                ]
                require(values, f"{path} has no rows below its header.")
                size, loss, *params = np.array(values).T
                return Points(size, loss, *(column for column in params if np.ptp(column)))
    raise FarziError(f"{path} needs a header with the columns size,loss or params,size,loss.")


def _number(path: Path, line: int, name: str, cells: dict[str, str]) -> float:
    cell = cells.get(name, "")
    try:
        # A comma in a size could group its digits; in a loss it can only be a decimal mark.
        value = float(cell.replace(",", ".") if name == "loss" else cell)
    except ValueError:
        value = math.nan
    require(
        0 < value < math.inf, f"{path}, line {line}: {name} is {cell!r}; write a number above 0."
    )
    return value
