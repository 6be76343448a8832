"""Putting generated tables into the docs."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from farzi.errors import require
from farzi.files import write_text

DOCS = Path(__file__).parents[1] / "docs"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def fill(page: str, blocks: dict[str, str]) -> None:
    """Replace what stands between `<!-- NAME -->` and `<!-- end -->` in a page."""
    text = (DOCS / page).read_text(encoding="utf-8")
    for name, block in blocks.items():
        found = re.search(rf"<!-- {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)
        require(found, f"docs/{page} has no block named {name}.")
        assert found is not None
        text = f"{text[: found.start(1)]}{block}\n{text[found.end(1) :]}"
    write_text(DOCS / page, text)
