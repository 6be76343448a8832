"""Writing files so that none is ever seen half-written."""

import hashlib
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from farzi.errors import FarziError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which becomes `path` if the block succeeds."""
    temporary = path.with_name(f".{os.getpid()}.partial.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("r+b") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise FarziError(f"Cannot write {path}: {error.strerror or error}.") from error


def can_write(path: Path) -> bool:
    """Tell whether this file, and any folders that it needs, could be made."""
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    return folder.is_dir() and os.access(folder, os.W_OK)


def cache_folder() -> Path:
    """Return the user's folder for what Farzi downloads, compiles and trains."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "farzi"


def write_text(path: Path, text: str) -> None:
    """Write a file in UTF-8, atomically."""
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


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
