"""Arrow, DuckDB and Polars, each alone, on awkward files and on the scale benchmark's log.

    python -m benchmarks.reader_engines

It rewrites the table in docs/development.md. Each engine has its defaults, but reads ids as text.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import polars
import pyarrow as pa
import pyarrow.csv
import pyarrow.json

from benchmarks.machine import RESULTS, processor
from benchmarks.pages import fill, markdown_table
from benchmarks.scale import generate, measure
from farzi.data.readers.reader import read_corpus
from farzi.data.readers.settings import Reading
from farzi.runtime.files import write_json

EVENTS = 10_000_000
CASES = Path(__file__).parents[1] / "tests" / "data" / "cases"
ROWS = {"open-quote.csv": 200, "open-quote.tsv": 8, "json-numbers.jsonl": 3, "half-emoji.jsonl": 1}
"""These are the sound rows of each case."""

_IDS = "user_id", "item_id"
_OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False}


def with_arrow(path: Path) -> int:
    """Read a file, sort it if it is the large log, and count its rows."""
    if path.suffix == ".jsonl":
        return len(pyarrow.json.read_json(path))
    parse = pyarrow.csv.ParseOptions(delimiter="\t" if path.suffix == ".tsv" else ",")
    types = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(_IDS, pa.string()))
    table = pyarrow.csv.read_csv(path, parse_options=parse, convert_options=types)
    if path.name == "log.csv":
        ids = {name: table[name].combine_chunks().dictionary_encode().indices for name in _IDS}
        table = pa.table({**ids, "time": table["timestamp"]})
        table = table.sort_by([("user_id", "ascending"), ("time", "ascending")])
    return len(table)


def with_duckdb(path: Path) -> int:
    """Do the same in DuckDB."""
    sql = "FROM read_json(?)" if path.suffix == ".jsonl" else "FROM read_csv(?, all_varchar=true)"
    if path.name == "log.csv":
        sql = f"SELECT user_id, item_id, timestamp::BIGINT AS time {sql} ORDER BY user_id, time"
    return len(duckdb.connect(config=_OFFLINE).sql(sql, params=[str(path)]).to_arrow_table())


def with_polars(path: Path) -> int:
    """Do the same in Polars."""
    if path.suffix == ".jsonl":
        return len(polars.read_ndjson(path))
    separator = "\t" if path.suffix == ".tsv" else ","
    frame = polars.scan_csv(path, separator=separator, infer_schema=False)
    if path.name == "log.csv":
        frame = frame.select(*_IDS, time=polars.col("timestamp").cast(polars.Int64))
        frame = frame.sort("user_id", "time", maintain_order=True)
    return len(frame.collect())


def with_farzi(path: Path) -> int:
    """Do the same with Farzi's reader."""
    return len(read_corpus(path, Reading(skip_bad_rows=True))[0].tokens)


ENGINES = {"Arrow": with_arrow, "DuckDB": with_duckdb, "Polars": with_polars, "Farzi": with_farzi}


def _on_case(engine: Callable[[Path], int], name: str) -> str:
    try:
        return f"{engine(CASES / name)} of {ROWS[name]}"
    except (pa.ArrowException, duckdb.Error, polars.exceptions.PolarsError):
        return "Refused"


def _on_log(engine: Callable[[Path], int], folder: Path) -> dict[str, Any]:
    return {"rows": engine(folder / "log.csv")}


def main() -> None:
    """Take the measurements, record them, and fill the page."""
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder), EVENTS)
        runs = {name: measure(partial(_on_log, x), Path(folder)) for name, x in ENGINES.items()}
    cases = {case: [_on_case(engine, case) for engine in ENGINES.values()] for case in ROWS}
    write_json(RESULTS / "reader-engines.json", {"machine": processor(), "runs": runs, **cases})
    rows = [[f"Rows of `{case}`", *cells] for case, cells in cases.items()]
    costs = (f"{run['seconds']:.1f} s, {run['bytes'] / 1e9:.1f} GB" for run in runs.values())
    rows.append([f"Reading and sorting {EVENTS:,} events", *costs])
    fill("development.md", {"engines": markdown_table([f"On {processor()}", *ENGINES], rows)})


if __name__ == "__main__":
    main()
