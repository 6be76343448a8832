"""Writing files so that none is seen half-written, and none of the user's is replaced."""

import hashlib
import json
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any

from farzi.errors import FarziError, require


@contextmanager
def atomic(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a temporary path, which becomes `path` if the block succeeds.

    A file that is replaced keeps its mode. A `private` one is for its owner alone.
    """
    try:
        path = Path(os.path.realpath(path))
        path.parent.mkdir(0o700 if private else 0o777, parents=True, exist_ok=True)
        with _scratch_folder(path) as folder:
            (temporary := folder / f"partial{path.suffix}").touch()
            mode = 0o600 if private else (path if path.exists() else temporary).stat().st_mode
            yield temporary
            with temporary.open("r+b") as written:
                os.fsync(written.fileno())
            temporary.chmod(mode)
            temporary.replace(path)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FarziError(f"Cannot write {path}: {reason}.") from error


@contextmanager
def _scratch_folder(path: Path) -> Iterator[Path]:
    """Lend a hidden folder beside `path`, and remove any that a killed writer of it has left."""
    from filelock import FileLock  # Reading needs no lock.

    prefix = f".partial-{settings_digest(path.name)}-"
    for left in path.parent.glob(f"{prefix}*"):
        with suppress(OSError), FileLock(left / "lock", timeout=0):
            shutil.rmtree(left)
    with (
        tempfile.TemporaryDirectory("", prefix, path.parent, ignore_cleanup_errors=True) as folder,
        FileLock(Path(folder, "lock")),
    ):
        yield Path(folder)


def output_path(path: str | PathLike[str], what: str, is_own: Callable[[Path], bool]) -> Path:
    """Return the path at which to write `what`, or refuse one that would fail or destroy a file.

    Only an earlier output may be replaced, and `is_own` tells whether a file is one.
    """
    require(isinstance(path, str | PathLike), f"Give a path, not a {type(path).__name__}.")
    path = Path(path).expanduser()
    try:
        require(not path.is_dir(), f"{path} is a folder: give a file name.")
        require(
            not path.exists() or (path.is_file() and (not path.stat().st_size or is_own(path))),
            f"{path} exists, and is not {what} that Farzi knows. Choose another name or delete it.",
        )
        folder = next(parent for parent in path.resolve().parents if parent.exists())
    except OSError as error:
        raise FarziError(f"Cannot write {path}: {error.strerror}.") from error
    require(folder.is_dir() and os.access(folder, os.W_OK), f"Cannot write in {path.parent}.")
    return path


def files_under(folder: Path) -> list[Path]:
    """List a folder's files at any depth. Linked folders are entered once, and none is skipped."""

    def refuse(error: OSError) -> None:
        raise FarziError(f"Cannot read {error.filename}: {error.strerror}.")

    found: dict[Path, list[Path]] = {}
    for root, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [] if (real := Path(root).resolve()) in found else sorted(folders)
        found.setdefault(real, [Path(root, name) for name in names])
    return sorted(file for files in found.values() for file in files)


def cache_folder() -> Path:
    """Return the user's folder for what Farzi downloads, trains and remembers."""
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "farzi"
    except RuntimeError:
        raise FarziError("There is no home folder for a cache: set XDG_CACHE_HOME.") from None


def write_text(path: Path, text: str, *, private: bool = False) -> None:
    """Write a file in UTF-8, atomically."""
    with atomic(path, private=private) as temporary:
        temporary.write_text(text, encoding="utf-8")


def as_text(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if cell.startswith(tuple("=+-@\t\r")) else cell


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        cleaned = {key: _finite(item) for key, item in value.items()}
        lost = [key for key in value if cleaned[key] is None and value[key] is not None]
        if lost:
            cleaned["null_reasons"] = {key: f"not finite ({value[key]})" for key in lost}
        return cleaned
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_json(value: Any) -> str:
    """Return strict JSON. A number that is not finite becomes null, with a reason beside it."""
    return json.dumps(_finite(value), indent=2, allow_nan=False)


def write_json(path: Path, value: Any) -> None:
    """Write a file of strict JSON, atomically."""
    write_text(path, to_json(value) + "\n")


def read_json(path: Path) -> Any:
    """Read a JSON file, and name it in any error."""
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise FarziError(f"Cannot read {path}: {error}.") from error


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def settings_digest(settings: Any) -> str:
    """Return a short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]
