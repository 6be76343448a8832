"""Reading the names of items, for the report."""

from pathlib import Path

from farzi.data.readers.columns import plain
from farzi.data.readers.delimited import split_rows
from farzi.data.readers.files import read_small_file
from farzi.errors import FarziError


def read_titles(path: Path) -> dict[str, str]:
    """Read ids from the first column, and titles from the one named so or else the second."""
    text = read_small_file(path)
    for separator in ("::", "\t", "|", ";", ","):
        if separator in text.lstrip().partition("\n")[0]:
            rows = [row.cells for row in split_rows(text, separator)]
            names = [plain(cell) for cell in rows[0]]
            found = [n for n, name in enumerate(names) if n and name.endswith(("title", "name"))]
            column = found[0] if found else 1
            return {cells[0]: cells[column] for cells in rows if len(cells) > column}
    raise FarziError(f"{path} needs two columns: an item's id, and its title.")
