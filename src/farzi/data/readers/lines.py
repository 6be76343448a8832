"""Events from lines: one sequence a line, plain text, and Netflix's blocks."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from farzi.data.dataset import Integers
from farzi.data.readers.database import mapped
from farzi.data.readers.events import Collector, Events, Splitter
from farzi.data.readers.files import Chunk
from farzi.data.readers.formats import Shape
from farzi.errors import FarziError

Lines = tuple[pa.Array, Integers]


def lines_of(chunks: Iterable[Chunk]) -> Iterator[Lines]:
    """Yield the lines of each chunk that are not blank, trimmed, with their numbers."""
    for text, first in chunks:
        lines = pc.utf8_trim_whitespace(pc.split_pattern(pa.array([text]), "\n").flatten())
        if len(kept := np.flatnonzero(np.asarray(pc.not_equal(lines, "")))):
            yield lines.take(kept), kept + first


def sequence_events(
    pieces: Iterable[Lines], shape: Shape, collector: Collector
) -> Iterator[Events]:
    """Read one sequence a line, without the empty cells with which a spreadsheet pads them."""
    collector.expect(shape.format)
    text, gap = shape.format == "text", rf"\s*{re.escape(shape.separator)}\s*"
    name = collector.reading.tokenizer if text else "word"
    collector.findings.detected.update(
        {"tokenizer": name} if text else {"separator": shape.separator}
    )
    for lines, numbers in pieces:
        if text or shape.separator == " ":
            tokens = tokenizer(name)(lines)
        else:
            tokens = pc.split_pattern_regex(
                pc.replace_substring_regex(lines, f"({gap})+$", ""), gap
            )
        if shape.format == "keyed-sequences":
            yield Events(pc.list_element(tokens, 0), pc.list_slice(tokens, 1), [], numbers)
        else:
            yield Events(None, tokens, [], numbers)


def running_text(
    chunks: Iterable[Chunk], split: Splitter, collector: Collector
) -> Iterator[Events]:
    """Read a whole file as one sequence, with its line ends, as a pretrained model reads text."""
    collector.expect("text")
    collector.findings.detected["tokenizer"] = collector.reading.tokenizer
    for text, first in chunks:
        yield Events(pa.array([collector.file]), split(pa.array([text])), [], np.array([first]))


@cache
def tokenizer(name: str) -> Splitter:
    """Return a splitter: `word`, `character`, or a tokenizer by name or file."""
    if name in ("word", "character"):
        return pc.utf8_split_whitespace if name == "word" else partial(mapped, "split(x, '')")
    try:
        from tokenizers import Tokenizer

        model = (Tokenizer.from_file if Path(name).is_file() else Tokenizer.from_pretrained)(name)
    except Exception as error:  # The library raises nothing more specific.
        raise FarziError(
            f"Cannot load the tokenizer {name!r} ({error}). Give word or character, or install "
            "Farzi's tokenizers extra and name a Hugging Face tokenizer."
        ) from error
    model.no_padding()
    model.no_truncation()
    encode = partial(model.encode_batch, add_special_tokens=False)
    return lambda lines: pa.array(
        [each.tokens for each in encode(lines.fill_null("").to_pylist())], pa.list_(pa.string())
    )


def netflix_events(pieces: Iterable[Lines], collector: Collector) -> Iterator[Events]:
    """Read a line `MOVIE:`, then a line `user,rating,date` for each of its ratings."""
    collector.expect("netflix")
    movie = pa.array([None], pa.string())
    for lines, numbers in pieces:
        heading = np.asarray(pc.ends_with(lines, ":"))
        movies = pa.concat_arrays([movie, pc.utf8_rtrim(lines.filter(heading), ":")])
        movie, cells = movies[-1:], pc.split_pattern(lines, ",")
        whole = (pc.list_value_length(cells).to_numpy() == 3) & ~heading
        collector.reject("not user,rating,date", numbers[~whole & ~heading])
        collector.findings.drop("a header", heading.sum())
        user, date = (pc.list_element(cells.filter(whole), place) for place in (0, 2))
        yield Events(user, movies.take(np.cumsum(heading)[whole]), [date], numbers[whole])
