"""What default summaries give away about their members, beside summaries of real inputs.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.leaks

It audits both kinds on three logs, and rewrites the table in docs/leaks.md.
"""

from dataclasses import replace
from typing import Any

import farzi
from benchmarks.logs import LOGS, default_summary
from benchmarks.machine import RESULTS
from benchmarks.pages import fill, markdown_table
from farzi.experiments.attacks import table_cells
from farzi.runtime.files import write_json

AUDITED = ("ml-100k", "diginetica-cut", "beauty")


def audit(log: str, inputs: str) -> dict[str, Any]:
    """Audit a log's default summary. Its twin follows the recorded settings, with these inputs."""
    summary, _ = default_summary(log)
    settings = {**summary.provenance["settings"], "inputs": inputs}
    summary = replace(summary, provenance={**summary.provenance, "settings": settings})
    return farzi.audit(summary, LOGS[log].paths, notify=print)


def main() -> None:
    """Run every audit, record the results, and fill the page."""
    results = {log: {kind: audit(log, kind) for kind in ("generated", "real")} for log in AUDITED}
    write_json(RESULTS / "leaks.json", results)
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
    main()
