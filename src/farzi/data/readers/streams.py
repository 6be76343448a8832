"""From paths to text: folders, compression, encodings and line endings."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from farzi.data.readers.settings import is_data_name
from farzi.errors import FarziError, require

FALLBACK_ENCODING = "cp1252"
MOST_LINE_CHARACTERS = 1 << 24
MOST_CHARACTERS = 1 << 36
MOST_EXPANSION = 500  # times the compressed size; logs reach about 10
_FREE_EXPANSION = 1 << 26  # Below this many characters, any ratio passes.
_CHUNK = 1 << 24
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 500, 1 << 20

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
}


class Chunk(NamedTuple):
    """Whole lines of a file."""

    text: str
    first_line: int


class WrongEncodingError(FarziError):
    """The file is not in the encoding that it was read with."""


@dataclass(frozen=True)
class Source:
    """A file, or a member of a zip file."""

    path: Path
    member: str | None = None

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Yield a stream of the decompressed bytes."""
        try:
            with ExitStack() as stack:
                file: Any = stack.enter_context(self.path.open("rb"))
                if self.member:
                    file = stack.enter_context(zipfile.ZipFile(file)).open(self.member)
                start = file.peek(8)
                for magic, decompress in _DECOMPRESSORS.items():
                    if start.startswith(magic):
                        file = stack.enter_context(decompress(file))
                yield file
        except (OSError, EOFError, zipfile.BadZipFile, lzma.LZMAError, zlib.error) as error:
            raise FarziError(f"Cannot read {self}: {error}. Is the file whole?") from error

    def start(self, size: int) -> bytes:
        """Return the first `size` decompressed bytes."""
        with self.open() as file:
            return file.read(size)

    def first_lines(self, encoding: str) -> str:
        """Return a sample from which to tell the format: hundreds of lines, or fewer long ones."""
        text = ""
        for chunk in self.chunks(encoding):
            text += chunk.text
            if text.count("\n") >= _SAMPLE_LINES or len(text) >= _SAMPLE_CHARACTERS:
                break
        lines = text[:_SAMPLE_CHARACTERS].split("\n", _SAMPLE_LINES)
        cut_short = len(text) > _SAMPLE_CHARACTERS or len(lines) > _SAMPLE_LINES
        return "\n".join(lines[:-1] if cut_short and len(lines) > 1 else lines)

    def chunks(self, encoding: str, *, quoted: bool = False) -> Iterator[Chunk]:
        """Yield the text in pieces, with line endings as newlines. `quoted` keeps rows whole."""
        stored = self.path.stat().st_size
        limit = min(MOST_CHARACTERS, max(_FREE_EXPANSION, MOST_EXPANSION * stored))
        line, total = 1, 0
        with self.open() as file:
            reader = io.TextIOWrapper(file, encoding=encoding, newline=None)
            try:
                while text := reader.read(_CHUNK):
                    text += self._rest_of_line(reader, text, line)
                    for _ in range(1000 if quoted and text.count('"') % 2 else 0):
                        text += (more := reader.readline(MOST_LINE_CHARACTERS))
                        if not more or more.count('"') % 2:
                            break
                    total += len(text)
                    require(
                        total <= limit,
                        f"{self} expands to more than {limit:,} characters, the limit for a file "
                        "of its size. If it is sound, decompress or divide it first.",
                    )
                    yield Chunk(text.removeprefix("\ufeff") if line == 1 else text, line)
                    line += text.count("\n")
            except UnicodeError as error:
                message = f"{self} is not {encoding} text ({error}). Set encoding."
                raise WrongEncodingError(message) from error

    def _rest_of_line(self, reader: io.TextIOWrapper, text: str, line: int) -> str:
        rest = reader.readline(MOST_LINE_CHARACTERS + 1)
        if len(text) - text.rfind("\n") + len(rest) > MOST_LINE_CHARACTERS + 2:
            number = line + text.count("\n")
            raise FarziError(
                f"{self}, line {number}: longer than the limit of {MOST_LINE_CHARACTERS:,} "
                "characters. Break it into lines."
            )
        return rest


def detect_encoding(source: Source, start: bytes) -> str:
    """Return UTF-8 unless the bytes show otherwise. The caller falls back on Windows-1252."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) // 4 and min(even, odd) <= len(start) // 50:
        return "utf-16-le" if odd > even else "utf-16-be"
    require(not even + odd, f"{source} is not text or Parquet. Save it as CSV or Parquet.")
    return "utf-8"


def read_small_file(path: Path) -> str:
    """Return all of a file's text, in whatever encoding it has."""
    require(path.is_file(), f"{path} is not a file: check the path.")
    source = Source(path)
    try:
        chunks = list(source.chunks(detect_encoding(source, source.start(4096))))
    except WrongEncodingError:
        chunks = list(source.chunks(FALLBACK_ENCODING))
    return "".join(chunk.text for chunk in chunks)


def find_sources(paths: Sequence[Path]) -> list[Source]:
    """List the data files among `paths`, with folders and zip files opened, by name."""
    sources = []
    for path in paths:
        require(path.exists(), f"{path} does not exist: check the path.")
        if path.is_dir():
            names = _data_names([str(f.relative_to(path)) for f in path.rglob("*") if f.is_file()])
            require(names, f"{path} holds no data files.")
            sources += find_sources([path / name for name in names])
        elif Source(path).start(4) == b"PK\x03\x04":
            sources += [Source(path, member) for member in _zip_members(path)]
        else:
            sources.append(Source(path))
    return sources


def _zip_members(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
    except zipfile.BadZipFile as error:
        raise FarziError(f"Cannot read {path}: {error}. Is the file whole?") from error
    names = [member.filename for member in members]
    require("[Content_Types].xml" not in names, f"{path} is a workbook. Save it as CSV.")
    require(not any(m.flag_bits & 1 for m in members), f"{path} is encrypted. Unpack it first.")
    names = _data_names(names)
    require(names, f"{path} holds no data files.")
    return names


def _data_names(names: list[str]) -> list[str]:
    names = sorted(n for n in names if is_data_name(n))
    # RecBole's and GroupLens's folders keep their events beside tables of users and items.
    events = [n for n in names if re.search(r"(\.inter|\bu\.data|\bratings\.(dat|csv))$", n)]
    return events or names
