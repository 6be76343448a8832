"""From paths to text: folders, zip files, compression and encodings."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import chardet
from xopen import xopen

from farzi.data.readers.findings import Findings
from farzi.errors import FarziError, require

MOST_LINE_CHARACTERS = 1 << 24
MOST_CHARACTERS = 1 << 36
MOST_EXPANSION = 500  # times the compressed size; logs reach about 10
_FREE_EXPANSION = 1 << 26  # Below this many characters, any ratio passes.
_CHUNK = _BLOCK = 1 << 24
_ENCODINGS = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"


class Chunk(NamedTuple):
    """Whole lines of a file."""

    text: str
    first_line: int


class Source(NamedTuple):
    """A file, or a member of a zip file."""

    path: Path
    member: str | None = None

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Yield the decompressed bytes."""
        try:
            stored = zipfile.Path(self.path, self.member) if self.member else self.path
            file: Any = stored.open("rb")
            with file, xopen(cast(IO[bytes], _Nameless(file)), "rb", threads=0) as content:
                yield content
        except UnicodeError as error:
            raise FarziError(f"{self} is not text ({error}). Set encoding.") from error
        except Exception as error:  # Each decompressor has errors of its own.
            message = f"Cannot read {self}: {error}. Is the file whole?"
            raise error if isinstance(error, FarziError) else FarziError(message) from error

    def encoding(self, findings: Findings) -> str:
        """Tell the encoding from the first block that is not ASCII, or else from the first."""
        with self.open() as file:
            blocks = islice(iter(partial(file.read, _BLOCK), b""), self._limit() // _BLOCK + 1)
            first = next(blocks, b"")
            sample = next(filterfalse(bytes.isascii, chain([first], blocks)), first)
        found = chardet.detect(sample, max_bytes=_BLOCK, include_encodings=_ENCODINGS)["encoding"]
        if found == "Windows-1252":
            findings.guess(f"{self} is not UTF-8: took it as Windows-1252. Set encoding if not.")
        return "utf-8" if found in (None, "ascii") else str(found).lower()

    def chunks(self, encoding: str, size: int = 0) -> Iterator[Chunk]:
        """Yield the text, with newlines as line ends, in pieces that close their quotes."""
        line, total = 1, 0
        with self.open() as file:
            reader = io.TextIOWrapper(file, encoding)
            while text := reader.read(size or _CHUNK):
                begun = text.rfind("\n") + 1
                text += reader.readline(MOST_LINE_CHARACTERS + 1)
                if len(text) - begun > MOST_LINE_CHARACTERS + 1:
                    raise FarziError(
                        f"{self}, line {line + text.count(chr(10), 0, begun)}: longer than the "
                        f"limit of {MOST_LINE_CHARACTERS:,} characters. Break it into lines."
                    )
                for _ in range(1000 if '"' in text and text.count('"') % 2 else 0):
                    text += (more := reader.readline(MOST_LINE_CHARACTERS))
                    if not more or more.count('"') % 2:
                        break
                require("\0" not in text[:1000], f"{self} is not text. Save it as CSV or Parquet.")
                require(
                    (total := total + len(text)) <= self._limit(),
                    f"{self} expands to more than {self._limit():,} characters, the limit for a "
                    "file of its size. If it is sound, decompress or divide it first.",
                )
                yield Chunk(text.removeprefix("\ufeff"), line)
                line += text.count("\n")

    def _limit(self) -> int:
        return min(MOST_CHARACTERS, max(_FREE_EXPANSION, MOST_EXPANSION * self.path.stat().st_size))


class _Nameless(io.BufferedReader):
    """A file whose compression is told by its first bytes, as its name may be wrong."""

    name = ""


def read_small_file(path: Path) -> str:
    """Return all of a file's text, in whatever encoding it has."""
    require(path.is_file(), f"{path} is not a file: check the path.")
    return "".join(chunk.text for chunk in Source(path).chunks(Source(path).encoding(Findings())))
