"""Rewrite the docs' tables from the records in `benchmarks/results`.

python -m benchmarks.tables
"""

from collections.abc import Iterator
from statistics import fmean, stdev
from typing import Any

from benchmarks.language import TEXTS
from benchmarks.logs import LOGS
from benchmarks.machine import RESULTS
from benchmarks.paper import METHODS, PUBLISHED
from benchmarks.privacy import CASES
from benchmarks.problem import Shape
from farzi.privacy.attacks import table_cells
from farzi.report.templates import in_bytes
from farzi.runtime.files import read_json
from scripts.pages import fill, markdown_table

Record = dict[str, Any]
Rows = Iterator[list[object]]
_STUDENTS = {"gru": "GRU", "transformer": "Transformer", "tied": "SASRec"}
_SERVED = {
    "declared": "SASRec, padded on the left, with `padding` and `length` given",
    "undeclared": "The same, with nothing said",
    "long": "With nothing said and no padding, on histories over 10",
    "verdict": "What `farzi evaluate` says, on the day's own test events",
    "replay": "RePlay's SASRec",
    "rectools": "RecTools' SASRec",
}
_LOGS = {name: log.title for name, log in LOGS.items()}


def _records(folder: str, titles: dict[str, str]) -> Iterator[tuple[str, Record]]:
    """Yield the records that exist. A dagger marks one that an earlier release measured."""
    for name, title in titles.items():
        if (path := RESULTS / folder / f"{name}.json").exists():
            record = read_json(path)
            yield title + " †" * ("release" in record), record


def _spread(values: list[float]) -> str:
    return f"{fmean(values):.2f} ± {stdev(values):.2f}"


def _share(student: Record, subject: str = "summary") -> str:
    return f"{fmean(student[subject]['test']) / fmean(student['full']['test']):.0%}"


def _making(record: Record) -> str:
    return f"{record['seconds'] / 60:.1f} min, {record['memory'] / 1e9:.1f} GB"


def _rules(log: str) -> Record:
    rules: Record = read_json(RESULTS / "rules" / f"{log}.json")
    return rules


def headline() -> Rows:
    """Yield each log's shares."""
    yield [
        "Log",
        *_STUDENTS.values(),
        "GRU on a sample of that size",
        "`neighbours`, against the GRU",
    ]
    for log, (title, record) in zip(_LOGS, _records("quality", _LOGS), strict=True):
        students = record["students"]
        rule = _rules(log)["neighbours"] / fmean(students["gru"]["full"]["test"])
        shares = [_share(students[x]) for x in _STUDENTS] + [_share(students["gru"], "random")]
        yield [title, *shares, f"{rule:.0%}"]


def students() -> Rows:
    """Yield each student on the summary and on the full data."""
    yield ["Log", "Student", "Summary", "Full data", "Cost"]
    for title, record in _records("quality", _LOGS):
        for name, student in _STUDENTS.items():
            own, full = (record["students"][name][key] for key in ("summary", "full"))
            cost = f"{own['cost'] / full['cost']:.0%}"
            yield [title, student, _spread(own["test"]), _spread(full["test"]), cost]


def rivals() -> Rows:
    """Yield the GRU's other rivals."""
    yield ["Log", "Full data at equal cost", "Random sample", "`neighbours`", "Best other rule"]
    for log, (title, record) in zip(_LOGS, _records("quality", _LOGS), strict=True):
        trained = (record["students"]["gru"][key]["test"] for key in ("equal-cost", "random"))
        rules = _rules(log)
        other = max(rules[name] for name in ("popularity", "markov", "recent"))
        own = f"{rules['neighbours']:.2f}, in {rules['seconds']:.0f} s"
        yield [title, *map(_spread, trained), own, f"{other:.2f}"]


def served() -> Rows:
    """Yield each student as it is served, beside its rival."""
    yield ["Student", "On the summary", "On the log", "Share"]
    records = [x for _, x in _records("served", dict.fromkeys(["sasrec", "trainers"], ""))]
    for key, (own, rival) in (pair for record in records for pair in record.items()):
        yield [_SERVED[key], f"{own:.2f}", f"{rival:.2f}", f"{own / rival:.1%}"]


def sizes() -> Rows:
    """Yield what each default summary is, and what it took to make."""
    yield ["Log", "Training events", "Size", "Rank", "To make"]
    for title, each in _records("quality", _LOGS):
        own = each["size"], each["rank"], _making(each["making"])
        yield [title, f"{each['source']['events']:,}", *own]


def files() -> Rows:
    """Yield each coded file's size beside the source's."""
    yield ["Log", "Its packed tokens", "Its summary"]
    for title, each in _records("coding", _LOGS):
        yield [title, in_bytes(each["tokens"]), in_bytes(each["coded"])]


def coding() -> Rows:
    """Yield what coding saves, and the share of each student's score that it keeps."""
    yield ["Log", "In float32", "Coded", "GRU", "SASRec", "To make", "To code", "To load"]
    for title, each in _records("coding", _LOGS):
        means = ([fmean(each[x][way]) for way in ("coded", "plain")] for x in ("gru", "tied"))
        kept = (f"{coded:.2f} ({coded / plain:.1%})" for coded, plain in means)
        sizes = (in_bytes(each[key]) for key in ("plain", "coded"))
        times = f"{each['coding']:.1f} s", f"{each['loading']:.2f} s"
        yield [title, *sizes, *kept, f"{each['making']:.0f} s", *times]


def short() -> Rows:
    """Yield a short training's scores."""
    yield ["Trained on", "SASRec", "Share", "Cost"]
    titles = {"short": "The refined summary", "short-start": "The same, not refined"}
    found = [(title, x["students"]["tied"], "summary") for title, x in _records("quality", titles)]
    found += [("The full data at equal cost", tied, "equal-cost") for _, tied, _ in found[:1]]
    for title, tied, subject in found:
        cost = f"1/{tied['full']['cost'] / tied[subject]['cost']:.0f}"
        yield [title, _spread(tied[subject]["test"]), _share(tied, subject), cost]


def _mode(name: str) -> str:
    return {"unbounded": "`--slack inf`", "bounded": "Default"}.get(name, f"`--epsilon {name}`")


def _modes() -> Iterator[tuple[str, Record]]:
    return _records("privacy", {name: log.title for name, (log, _) in CASES.items()})


def protection() -> Rows:
    """Yield what an attacker with one reference finds in each mode."""
    yield ["Log", "Mode", "AUC", "Members found", "Odd runs completed", "Odd histories found"]
    for title, record in _modes():
        for mode, audit in ((x, record[x].get("audit")) for x in record if x != "rule"):
            if audit:
                auc, rate = audit["attacks"]["labels"]["one_reference"].values()
                runs, histories = audit["planted"].values()
                done = f"{runs['completed']} of {runs['planted']} ({runs['not_planted']})"
                found = f"{histories['found']} of {histories['planted']}"
                yield [title, _mode(mode), f"{auc:.2f}", f"{rate:.0%}", done, found]


def prices() -> Rows:
    """Yield the GRU's score in each mode."""
    measured = {mode for _, record in _modes() for mode in record}
    modes = [mode for mode in ("unbounded", "bounded", "8", "2", "1") if mode in measured]
    yield ["Log", *map(_mode, modes), "Repeats and popularity"]
    for title, record in _modes():
        scores = (f"{record[x]['gru']:.1f}" if x in record else "" for x in modes)
        yield [title, *scores, f"{record['rule']:.1f}"]


def audits() -> Rows:
    """Yield each attack on each audited default summary."""
    yield ["Log", "Attack on", "AUC", "Found at 1% false positives", "At 0.1%"]
    for title, record in _modes():
        for name, each in record.get("bounded", {}).get("audit", {}).get("attacks", {}).items():
            rate = each["rate_at_one_in_1000"]
            yield [title, name, *table_cells(each), "" if rate is None else f"{rate:.1%}"]


def language() -> Rows:
    """Yield each text's perplexities."""
    yield ["Text", "Untouched", "On real text", "On the summary", "To make"]
    for title, each in _records("language", {name: text.title for name, text in TEXTS.items()}):
        tuned = _spread(each["real"]), _spread(each["summary"])
        yield [title, f"{each['untouched'][0]:.2f}", *tuned, _making(each["making"])]


def scale() -> Rows:
    """Yield the time and the memory of reading."""
    yield ["Events", "Time", "Memory"]
    for events, run in read_json(RESULTS / "scale" / "reading.json").items():
        yield [f"{int(events):,}", f"{run['seconds']:.0f} s", f"{run['memory'] / 1e9:.1f} GB"]


def paper() -> Rows:
    """Yield the presets' scores beside the published ones."""
    yield ["Data", "Size", "Rank", "Published", "Tied form", "Labelled form", "Our full data"]
    for name, (title, size, rank, _, published) in PUBLISHED.items():
        for marked, record in _records("paper", {name: title}):
            yield [marked, size, rank, published, *(f"{record[x]:.1f}" for x in METHODS)]


def engine() -> Rows:
    """Yield each engine's best time in the first race that it ran, and its memory."""
    yield ["Problem", "Engine", "ms a step", "Memory"]
    cells: dict[tuple[str, str], Record] = {}
    for run in read_json(RESULTS / "engine-cpu.json")["runs"]:
        key = f"{Shape(*run['shape'])}, {run['steps']:,} steps", run["contender"]
        cells[key] = run | cells.get(key, {})
    for key, run in sorted(cells.items(), key=lambda pair: (pair[1]["steps"], pair[0][0])):
        time = f"{1e3 * min(run['seconds']) / run['steps']:.0f}" if "seconds" in run else ""
        yield [*key, time or run["status"], in_bytes(run["bytes"]) if "bytes" in run else ""]


PAGES = {
    "../README.md": [headline, files],
    "privacy.md": [protection, prices],
    "results.md": [
        students,
        rivals,
        served,
        sizes,
        coding,
        short,
        audits,
        language,
        scale,
        paper,
        engine,
    ],
}

if __name__ == "__main__":
    for page, tables in PAGES.items():
        fill(page, {table.__name__: markdown_table(*table()) for table in tables})
