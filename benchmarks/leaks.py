"""What default summaries give away about their members, beside summaries of real inputs.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.leaks [LOG ...]

It audits both kinds on each log, and rewrites the table in docs/leaks.md from all on record.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import farzi
from benchmarks.logs import LOGS, default_summary
from benchmarks.machine import RESULTS
from benchmarks.pages import fill, markdown_table
from farzi.experiments.attacks import table_cells
from farzi.runtime.files import read_json, write_json

AUDITED = ("ml-100k", "diginetica-cut")


def audit(log: str, inputs: str) -> dict[str, Any]:
    """Audit a log's default summary. Its twin follows the recorded settings, with these inputs."""
    summary, _ = default_summary(log)
    settings = {**summary.provenance["settings"], "inputs": inputs}
    summary = replace(summary, provenance={**summary.provenance, "settings": settings})
    return farzi.audit(summary, LOGS[log].paths, notify=print)


def main(logs: Sequence[str]) -> None:
    """Run these logs' audits, record the results, and fill the page."""
    paths = {log: RESULTS / "leaks" / f"{log}.json" for log in LOGS}
    for log in logs:
        write_json(paths[log], {kind: audit(log, kind) for kind in ("generated", "real")})
    results = {log: read_json(path) for log, path in paths.items() if path.exists()}
    rows = [
        [LOGS[log].title, kind, name, *table_cells(attack)]
        for log, kinds in results.items()
        for kind, result in kinds.items()
        for name, attack in result["attacks"].items()
        if name != "sketch" or kind == "generated"  # Both kinds have the same sketch.
    ]
    header = ["Log", "Inputs", "Attack on", "AUC", "Found at 1% false positives"]
    fill("leaks.md", {"audits": markdown_table(header, rows)})


if __name__ == "__main__":
    main(sys.argv[1:] or AUDITED)
