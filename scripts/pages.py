"""Putting generated tables into the docs."""

import re
from collections.abc import Sequence
from pathlib import Path

from farzi.errors import require
from farzi.runtime.files import write_text

DOCS = Path(__file__).parents[1] / "docs"


def markdown_table(header: Sequence[object], *rows: Sequence[object]) -> str:
    """Return the rows as a Markdown table."""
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


def code_blocks(page: str, language: str) -> list[str]:
    """Return a page's blocks of code in one language."""
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
