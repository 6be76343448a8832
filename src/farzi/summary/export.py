"""Drawing ordinary training rows from a summary, for trainers that take no soft targets."""

import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray

from farzi.data.dataset import Integers, spans
from farzi.errors import FarziError, require
from farzi.runtime.files import as_text, atomic, cache_folder, file_digest, output_path, write_text
from farzi.runtime.settings import checked
from farzi.summary.storage import SummarySource, as_summary
from farzi.summary.summary import Summary
from farzi.summary.text import texts_of

ROWS_A_POSITION = 100
MOST_ROWS = 1_000_000_000

_BATCH_ROWS = 20_000
_CSV_START = b'"row","prefix","target"\n0,"'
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
    summary, out = as_summary(summary), output_path(out, "an earlier export", is_export_file)
    rows = checked("rows", rows, int | None)
    require(checked("seed", seed, int) >= 0, "seed must not be negative.")
    require(
        out.suffix in (".parquet", ".csv", ".inter", ".jsonl"),
        f"{out}: end it .parquet, .csv or .inter; or .jsonl for text.",
    )
    require(rows is None or 0 < rows <= MOST_ROWS, f"rows must lie from 1 to {MOST_ROWS:,}.")
    if out.suffix == ".jsonl":
        lines = [json.dumps({"text": text}) + "\n" for text in islice(texts_of(summary), rows)]
        write_text(out, "".join(lines))
        _remember(out)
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
    names, written = [*map(as_text, names)] if out.suffix == ".csv" else names, 0
    if quoted := sorted(set(names) - set(summary.token_names())):
        warnings.warn(
            f"{len(quoted):,} ids start with an apostrophe in {out}, as {quoted[0]}, so that no "
            "spreadsheet runs them as formulas. A .parquet export keeps ids exact.",
            stacklevel=2,
        )
    with (
        atomic(out) as temporary,
        temporary.open("wb") as file,
        _writer(file, out.suffix) as writer,
    ):
        for batch in draw_rows(summary, rows, seed, names):
            writer.write(batch if out.suffix == ".parquet" else _flat(batch, out.suffix))
            written += len(batch)
    if out.suffix == ".inter":
        _remember(out)
    return written


def draw_rows(
    summary: Summary, rows: int | None, seed: int, ids: list[str]
) -> Iterator[pa.RecordBatch]:
    """Yield the rows in batches. A tied summary has no tokens, so its prefixes are drawn too."""
    names = pa.array(ids, pa.string())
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
    """Tell whether a file is one that `export` wrote.

    A user's own texts and RecBole files look just like exports, so those are known by their hashes.
    """
    with path.open("rb") as file, suppress(pa.ArrowException, FarziError):
        if path.suffix == ".parquet":
            return bool(pq.read_schema(file).equals(_SCHEMA))
        if path.suffix == ".csv":
            return file.read(len(_CSV_START)) == _CSV_START
        return _receipt(path).exists()
    return False


def _receipt(path: Path) -> Path:
    return cache_folder() / "exports" / file_digest(path)


def _remember(path: Path) -> None:
    with suppress(FarziError):  # With no receipt, the file is merely never replaced.
        write_text(_receipt(path), "")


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


def _writer(file: IO[bytes], suffix: str) -> "pq.ParquetWriter | pyarrow.csv.CSVWriter":
    if suffix == ".parquet":
        return pq.ParquetWriter(file, _SCHEMA)
    plain = {"delimiter": "\t", "quoting_style": "none", "quoting_header": "none"}
    options = pyarrow.csv.WriteOptions(**plain if suffix == ".inter" else {})
    return pyarrow.csv.CSVWriter(file, _flat_schema(suffix), write_options=options)
