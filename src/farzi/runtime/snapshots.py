"""Keeping work, so that none is done twice: snapshots of running jobs, and a cache of results."""

import os
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

from farzi.errors import FarziError
from farzi.runtime.tensorfiles import read_tree, write_tree

CACHE_BYTES = 5 * 10**9


@dataclass
class Snapshot:
    """The file in which one job keeps its latest state, so that it can go on after a kill.

    The path must be unique to the job's inputs, settings and code. With no path, nothing is kept.
    """

    path: Path | None = None
    interval: float = 20.0
    """This is the fewest seconds between saves."""
    _saved: float = field(default_factory=monotonic, init=False)

    def part(self, name: object) -> "Snapshot":
        path = self.path and self.path.with_stem(f"{self.path.stem}-{name}")
        return Snapshot(path, self.interval)

    def started(self) -> bool:
        """Tell whether the job, or a part of it, has saved anything."""
        with suppress(OSError):
            return self.path is not None and any(self.path.parent.glob(f"{self.path.stem}*"))
        return False

    def load(self) -> Any:
        """Return the saved state, with its tensors on the CPU, or None if there is none."""
        self._saved = monotonic()
        return None if self.path is None else _read_if_whole(self.path)

    def due(self, *, final: bool) -> bool:
        """Tell whether it is time to save. A job's final state is always saved."""
        return self.path is not None and (final or monotonic() - self._saved >= self.interval)

    def save(self, tree: Any) -> None:
        """Replace the saved state with `tree`, which is nested lists and dicts of tensors."""
        if self.path is not None:
            try:
                write_tree(self.path, tree)
            except FarziError:  # The work itself needs no snapshot.
                message = f"Cannot save work in progress in {self.path.parent}; a kill loses it."
                warnings.warn(message, stacklevel=1)
            self._saved = monotonic()


@dataclass(frozen=True)
class Cache:
    """A folder of finished results, each under a hash of all that it depends on.

    Past `CACHE_BYTES`, the results that were used longest ago are deleted.
    """

    folder: Path

    def load(self, key: str) -> Any:
        """Return the result that is stored under `key`, or None."""
        path = self.folder / f"{key}.safetensors"
        with suppress(OSError):
            os.utime(path)
        return _read_if_whole(path)

    def save(self, key: str, tree: Any) -> None:
        """Store a result, and make room for it."""
        write_tree(self.folder / f"{key}.safetensors", tree)
        with suppress(OSError):  # Another process may be making room too.
            self.folder.chmod(0o700)
            files = [(path.stat(), path) for path in self.folder.glob("*.safetensors")]
            total = 0
            for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
                total += status.st_size
                if total > CACHE_BYTES:
                    path.unlink()


def _read_if_whole(path: Path) -> Any:
    try:
        return read_tree(path, "saved result")
    except FarziError:
        return None  # Doing the work again gives the same result.
