"""Saving work in progress, so that a run that is stopped goes on where it was."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

import torch
from torch import Tensor

from farzi.errors import FarziError
from farzi.tensorfiles import read_tensors, write_tensors

FORMAT_VERSION = 1


def write_tree(path: Path, tree: Any) -> None:
    """Store nested lists and dicts of tensors and JSON values."""
    tensors: dict[str, Tensor] = {}

    def keep(tensor: Tensor) -> dict[str, str]:
        name = str(len(tensors))
        tensors[name] = tensor
        return {"__tensor__": name}

    text = json.dumps(tree, default=keep)
    write_tensors(path, tensors, {"format_version": str(FORMAT_VERSION), "tree": text})


def read_tree(path: Path, what: str, device: torch.device) -> Any:
    tensors, metadata = read_tensors(path, what, FORMAT_VERSION)

    def restore(node: dict[str, Any]) -> Any:
        return tensors[node["__tensor__"]].to(device) if "__tensor__" in node else node

    try:
        return json.loads(metadata["tree"], object_hook=restore)
    except (KeyError, ValueError) as error:
        raise FarziError(f"{path} is damaged, or is not a {what}. Make it again.") from error


@dataclass
class Snapshot:
    """Where one job keeps its latest state. With no path, nothing is kept.

    The path must be unique to the job's inputs, settings and code.
    """

    path: Path | None = None
    interval: float = 20.0
    """The fewest seconds between saves."""
    _saved: float = field(default_factory=monotonic, init=False)

    def part(self, name: object) -> "Snapshot":
        """The snapshot of one part of the job."""
        path = self.path and self.path.with_stem(f"{self.path.stem}-{name}")
        return Snapshot(path, self.interval)

    def load(self, device: torch.device) -> Any:
        """The saved state, or None."""
        self._saved = monotonic()
        if self.path is None or not self.path.exists():
            return None
        try:
            return read_tree(self.path, "snapshot", device)
        except FarziError:
            return None  # Starting again gives the same result.

    def save(self, tree: Any, *, final: bool = False) -> None:
        if self.path is not None and (final or monotonic() - self._saved >= self.interval):
            write_tree(self.path, tree)
            self._saved = monotonic()
