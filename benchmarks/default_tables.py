"""The tables of the default summaries, from what `defaults` and `full_data` recorded."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.full_data import record_of
from benchmarks.logs import LOGS
from benchmarks.machine import RESULTS
from benchmarks.pages import markdown_table
from farzi.report.templates import in_bytes
from farzi.runtime.files import read_json

_METRIC = "ndcg_at_100"
_STUDENTS = {"gru": "Untied GRU", "transformer": "Untied transformer", "tied": "Tied SASRec"}


def _records() -> Iterator[tuple[str, dict[str, Any]]]:
    for name, log in LOGS.items():
        path = RESULTS / "defaults" / f"{name}.json"
        if path.exists() and all(record_of(name, student).exists() for student in _STUDENTS):
            record = read_json(path)
            for student in _STUDENTS:
                record["students"][student]["full"] = read_json(record_of(name, student))
            yield log.title, record


def mean(study: dict[str, Any], metric: str = _METRIC) -> float:
    """Return a study's mean test score."""
    return float(np.mean([run[metric] for run in study["test"]]))


def spread(study: dict[str, Any], metric: str = _METRIC) -> str:
    """Write a study's mean test score with its standard deviation."""
    values = [run[metric] for run in study["test"]]
    return f"{np.mean(values):.2f} ± {np.std(values, ddof=1):.2f}"


def _share(studies: dict[str, Any]) -> str:
    return f"{mean(studies['summary']) / mean(studies['full']):.1%}"


def _best_rule(record: dict[str, Any]) -> float:
    return float(max(scores[_METRIC] for scores in record["rules"].values()))


def headline_table() -> str:
    """Give the README's few figures."""
    rows = []
    for title, record in _records():
        students = [record["students"][name] for name in _STUDENTS]
        cells = [f"{mean(each['summary']):.1f} ({_share(each)})" for each in students]
        rivals = [mean(students[0][name]) for name in ("full", "equal-cost", "random")]
        rows.append([title, *cells, *(f"{v:.1f}" for v in (*rivals, _best_rule(record)))])
    header = ["GRU on the full data", "GRU at equal cost", "GRU on a sample", "Best rule"]
    return markdown_table(["Log", *_STUDENTS.values(), *header], rows)


def students_table() -> str:
    """Set each student on the summary beside the same student on the full data."""
    rows = []
    for title, record in _records():
        for name, student in _STUDENTS.items():
            studies = record["students"][name]
            own, full = studies["summary"], studies["full"]
            cost = f"{own['cost'] / full['cost']:.0%}"
            rows.append([title, student, spread(own), spread(full), _share(studies), cost])
    header = ["Log", "Student", "On the summary", "On the full data", "Share", "Cost"]
    return markdown_table(header, rows)


def rivals_table() -> str:
    """Give the untied GRU's other rivals, and the rules that need no training."""
    rows = []
    for title, record in _records():
        trained = [spread(record["students"]["gru"][name]) for name in ("equal-cost", "random")]
        rules = [record["rules"][name][_METRIC] for name in ("popularity", "markov", "recent")]
        own = np.mean(record["students"]["gru"]["summary"]["validation"])
        labels = f"{record['teachers_validation'][_METRIC]:.2f}, {own:.2f}"
        rows.append([title, *trained, *(f"{value:.2f}" for value in rules), labels])
    header = ["Full data at equal cost", "Random sample", "Popularity", "Markov", "Recent"]
    return markdown_table(["Log", *header, "Validation: teachers, GRU"], rows)


def sizes_table() -> str:
    """Give what each summary is, and what it took to make."""
    rows = []
    for title, record in _records():
        source, making = record["source"], record["making"]
        rows.append(
            [
                title,
                f"{source['events']:,}, {record['items']:,}",
                f"{record['size']}, {record['rank']}",
                f"{record['events'] / source['events']:.1%}",
                f"{in_bytes(record['bytes'])}, {in_bytes(source['bytes'])}",
                f"{record['coverage']:.0%}",
                f"{record['copied']:.1%}",
                f"{making['seconds'] / 60:.1f} min, {making['memory'] / 1e9:.1f} GB",
                making["machine"],
            ]
        )
    header = ["Training events, items", "Size, rank", "Of the events", "Bytes, the source's"]
    return markdown_table(["Log", *header, "Coverage", "Copied", "To make", "On"], rows)


def matches_table() -> str:
    """Give how often a summary's runs occur in the training data, beside real users' runs."""
    rows = [
        [title, found["length"], f"{found['summary']:.2%}", f"{found['held_out']:.2%}"]
        for title, record in _records()
        for found in [record["chance_matches"]]
    ]
    return markdown_table(["Log", "Run", "The summary's", "A held-out user's"], rows)


def published_sasrec() -> str:
    """Give the score of the SASRec whose full-data figure on MovieLens-1M is published."""
    found = [r["students"]["sasrec-64"] for _, r in _records() if "sasrec-64" in r["students"]]
    return "".join(
        f"On MovieLens-1M's summary, a SASRec of width 64 with two layers reaches nDCG@10 of "
        f"{spread(each['summary'], 'ndcg_at_10')} in {each['summary']['recipe']['steps']:,} steps. "
        "Klenitskiy and Vasilev (2023) report 18.2 for it on the full data."
        for each in found
    )


PAGES = {
    "../README.md": {"headline": headline_table},
    "results.md": {
        "students": students_table,
        "rivals": rivals_table,
        "sizes": sizes_table,
        "sasrec": published_sasrec,
    },
    "leaks.md": {"matches": matches_table},
}
