"""The docs' tables of results.

    python -m benchmarks.results_page [runs/PRESET ...]

Each run given is first recorded in `benchmarks/results/`. The pages come from those alone.
"""

import sys
from pathlib import Path

from benchmarks import default_tables, paper_tables, study_tables
from benchmarks.pages import fill
from benchmarks.records import record

PAGES = {
    "paper.md": paper_tables.BLOCKS,
    **default_tables.PAGES,
    **study_tables.PAGES,
}

if __name__ == "__main__":
    for workspace in sys.argv[1:]:
        record(Path(workspace))
    for page, blocks in PAGES.items():
        fill(page, {name: make() for name, make in blocks.items()})
