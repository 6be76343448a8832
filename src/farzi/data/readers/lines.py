"""Events from files read line by line: one sequence a line, plain text, and Netflix's blocks."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from farzi.data.dataset import Integers
from farzi.data.readers.collector import Collector, Events
from farzi.data.readers.delimited import SPACE
from farzi.data.readers.streams import Source
from farzi.errors import FarziError

Splitter = Callable[[pa.Array], pa.Array]
"""It turns lines into a list of tokens for each."""


def _lines(source: Source, encoding: str) -> Iterator[tuple[pa.Array, Integers]]:
    """The lines that are not blank, trimmed, with their numbers."""
    for chunk in source.chunks(encoding):
        lines = pc.utf8_trim_whitespace(pc.split_pattern(pa.array([chunk.text]), "\n").flatten())
        kept = np.flatnonzero(np.asarray(pc.not_equal(lines, "")))
        if len(kept):
            yield lines.take(kept), kept + chunk.first_line


def _locator(source: Source, numbers: Integers) -> Callable[[int], str]:
    return lambda row: f"{source}, line {numbers[row]}"


def separated_by(separator: str) -> Splitter:
    """Return a function that splits lines at `separator`."""
    if separator == SPACE:
        return partial(pc.utf8_split_whitespace)
    gap = rf"\s*{re.escape(separator)}\s*"
    # A spreadsheet pads short rows with empty cells.
    return lambda lines: pc.split_pattern_regex(
        pc.replace_substring_regex(lines, f"({gap})+$", ""), gap
    )


def tokenizer(name: str) -> Splitter:
    """Return a splitter: `word`, `character`, or a Hugging Face tokenizer by name or file."""
    if name == "word":
        return separated_by(SPACE)
    if name == "character":
        return lambda lines: pa.array([list(line) for line in lines.to_pylist()])
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise FarziError(
            f"Tokenizer {name!r} is not word or character. For a Hugging Face tokenizer, install "
            "Farzi with its tokenizers extra."
        ) from None
    try:
        model = (
            Tokenizer.from_file(name) if Path(name).is_file() else Tokenizer.from_pretrained(name)
        )
    except Exception as error:  # The library raises nothing more specific.
        raise FarziError(f"Cannot load the tokenizer {name!r}: {error}") from error
    model.no_padding()
    model.no_truncation()
    return lambda lines: pa.array(
        [each.tokens for each in model.encode_batch(lines.to_pylist(), add_special_tokens=False)],
        pa.list_(pa.string()),
    )


def read_sequences(
    source: Source, encoding: str, split: Splitter, collector: Collector, *, keyed: bool = False
) -> Iterator[Events]:
    """Read one sequence a line. If `keyed`, each line starts with its id."""
    for lines, numbers in _lines(source, encoding):
        tokens = split(lines)
        ids = pc.list_element(tokens, 0) if keyed else collector.fresh_ids(len(lines))
        tokens = pc.list_slice(tokens, 1) if keyed else tokens
        rows = np.repeat(np.arange(len(lines)), pc.list_value_length(tokens).to_numpy())
        yield Events(ids.take(rows), tokens.flatten(), None, _locator(source, numbers[rows]))


def read_netflix(source: Source, encoding: str, collector: Collector) -> Iterator[Events]:
    """Read a line `MOVIE:`, then a line `user,rating,date` for each of its ratings."""
    movie = pa.array([None], pa.string())
    for lines, numbers in _lines(source, encoding):
        heading = np.asarray(pc.ends_with(lines, ":"))
        movies = pa.concat_arrays([movie, pc.utf8_rtrim(lines.filter(heading), ":")])
        movie, cells = movies[-1:], pc.split_pattern(lines, ",")
        whole = pc.list_value_length(cells).to_numpy() == 3
        bad = numbers[~whole & ~heading]
        collector.reject(len(bad), f"{source}, line {bad[:1].sum()}: not user,rating,date.".__str__)
        user, date = (pc.list_element(cells.filter(whole), place) for place in (0, 2))
        items = movies.take(np.cumsum(heading)[whole])
        yield Events(user, items, date, _locator(source, numbers[whole]))
