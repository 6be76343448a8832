"""Drawing ordinary training rows from a summary, for trainers that take no soft targets."""

import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray

from farzi.data.dataset import Integers, spans
from farzi.errors import require
from farzi.runtime.files import atomic, write_text
from farzi.runtime.settings import checked
from farzi.summaries.storage import SummarySource, as_summary
from farzi.summaries.summary import Summary
from farzi.summaries.text import texts_of

ROWS_A_POSITION = 100
MOST_ROWS = 1_000_000_000

_BATCH_ROWS = 20_000
_SCHEMA = pa.schema({"row": pa.int64(), "prefix": pa.list_(pa.string()), "target": pa.string()})


def export(
    summary: SummarySource,
    out: str | PathLike[str],
    *,
    rows: int | None = None,
    seed: int = 0,
) -> int:
    """Write `rows` rows of a prefix and a target drawn for it, and return their number.

    The ending of `out` sets the format: `.parquet`, `.csv`, or RecBole's `.inter`. Rows are spread
    evenly over the summary's positions, 100 each by default, and are not shuffled. For a summary
    of text, `.jsonl` writes its inputs instead, as one `{"text": ...}` a line, with no labels.

    Example:
        >>> farzi.export(summary, "rows.csv", rows=1000)
        1000
    """
    out = Path(out).expanduser()
    rows = checked("rows", rows, int | None)
    require(checked("seed", seed, int) >= 0, "seed must not be negative.")
    require(
        out.suffix in (".parquet", ".csv", ".inter", ".jsonl"),
        f"{out}: end it .parquet, .csv or .inter; or .jsonl for text.",
    )
    require(rows is None or 0 < rows <= MOST_ROWS, f"rows must lie from 1 to {MOST_ROWS:,}.")
    summary = as_summary(summary)
    if out.suffix == ".jsonl":
        lines = [json.dumps({"text": text}) + "\n" for text in islice(texts_of(summary), rows)]
        write_text(out, "".join(lines))
        return len(lines)
    names = summary.token_names()
    spaced = [
        name for name in names if re.search(r"\s" if out.suffix == ".csv" else r'[\s"]', name)
    ]
    require(
        out.suffix == ".parquet" or not spaced,
        f"{out.suffix} files part a prefix with spaces, which ids such as {spaced[:1]} would "
        "break. Export to .parquet.",
    )
    formulas = [name for name in names if re.match(r"[=@]|[-+](?![\d.]*$)", name)]
    if formulas and out.suffix != ".parquet":
        warnings.warn(
            f"{out} keeps ids exact, and a spreadsheet would run {formulas[0]!r} as a formula. "
            "Give the file to a trainer, or import its columns as text.",
            stacklevel=2,
        )
    written = 0
    with atomic(out) as temporary, _open(temporary) as writer:
        for batch in draw_rows(summary, rows, seed):
            writer.write(batch if out.suffix == ".parquet" else _flat(batch, out.suffix))
            written += len(batch)
    return written


def draw_rows(summary: Summary, rows: int | None, seed: int) -> Iterator[pa.RecordBatch]:
    """Yield the rows in batches. A tied summary has no tokens, so its prefixes are drawn too."""
    names = pa.array(summary.token_names(), pa.string())
    summary = summary.in_rows(summary.recipe.context).to("cpu", torch.float32)
    random, tied = np.random.default_rng(seed), summary.tokens is None
    lengths = np.maximum(summary.lengths.numpy() - tied, 0)
    each, rest = divmod(rows or ROWS_A_POSITION * int(lengths.sum()), int(lengths.sum()))
    quotas = each + (random.permutation(lengths.sum()) < rest)
    first = 0
    for sequence, quota in enumerate(np.split(quotas, np.cumsum(lengths)[:-1])):
        cumulative = summary.distributions_of(sequence).double().cumsum(dim=-1).numpy()
        while quota.any():
            counts = np.minimum(quota, _BATCH_ROWS // len(quota) + 1)
            quota -= counts  # noqa: PLW2901
            targets = [_draw(cumulative[place + tied], n, random) for place, n in enumerate(counts)]
            sizes = np.repeat(np.arange(1, len(counts) + 1), counts)
            _, places = spans(0 * sizes, sizes)
            if summary.tokens is None:
                prefixes = np.empty_like(places)
                for place in range(sizes.max()):
                    here = places == place
                    prefixes[here] = _draw(cumulative[place], here.sum(), random)
            else:
                prefixes = summary.tokens[sequence].numpy()[places]
            lists = pa.ListArray.from_arrays(np.cumsum([0, *sizes]), names.take(prefixes))
            numbers = np.arange(first, first := first + len(sizes))
            yield pa.record_batch([numbers, lists, names.take(np.concatenate(targets))], _SCHEMA)


def is_export_file(path: Path) -> bool:
    """Tell from its columns whether a file is one that `export` wrote.

    Plain text never counts as one, since a user's own texts look just the same.
    """
    if path.suffix == ".jsonl":
        return False
    if path.suffix == ".parquet":
        with suppress(pa.ArrowException):
            return bool(pq.read_schema(path).names == _SCHEMA.names)
        return False
    with path.open("rb") as file:
        header = file.readline(200).strip().replace(b'"', b"")
    return re.split(b"[,\t]", header) == [name.encode() for name in _flat_schema(path.suffix).names]


def _draw(cumulative: NDArray[np.float64], count: int, random: np.random.Generator) -> Integers:
    """Systematic sampling: each token comes within one of its expected count."""
    points = (random.permutation(count) + random.random()) / max(count, 1) * cumulative[-1]
    tokens: Integers = np.searchsorted(cumulative[:-1], points, side="right")
    return tokens


def _flat(batch: pa.RecordBatch, suffix: str) -> pa.RecordBatch:
    columns = [batch["row"], pc.binary_join(batch["prefix"], " "), batch["target"]]
    return pa.record_batch(columns, _flat_schema(suffix))


def _flat_schema(suffix: str) -> pa.Schema:
    recbole = ["session_id:token", "item_id_list:token_seq", "item_id:token"]
    names = recbole if suffix == ".inter" else _SCHEMA.names
    return pa.schema(zip(names, [pa.int64(), pa.string(), pa.string()], strict=True))


def _open(path: Path) -> "pq.ParquetWriter | pyarrow.csv.CSVWriter":
    if path.suffix == ".parquet":
        return pq.ParquetWriter(path, _SCHEMA)
    plain = {"delimiter": "\t", "quoting_style": "none", "quoting_header": "none"}
    options = pyarrow.csv.WriteOptions(**plain if path.suffix == ".inter" else {})
    return pyarrow.csv.CSVWriter(path, _flat_schema(path.suffix), write_options=options)
