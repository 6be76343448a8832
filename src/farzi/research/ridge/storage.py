"""Labelled vectors and distilled sets as `.npz` files. Nothing is unpickled."""

import json
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farzi.config.ridge import FeatureSettings
from farzi.errors import FarziError, require
from farzi.research.ridge.features import build_network
from farzi.runtime.files import atomic, output_path
from farzi.scoring.metrics import Floats

FORMAT_VERSION = 1


@dataclass(frozen=True)
class RidgeSet:
    """A distilled set. `Ridge(alpha, fit_intercept=False)` fits `map_features(x)` to `y`."""

    x: Floats
    y: Floats  # (samples, classes)
    alpha: float
    classes: NDArray[Any]
    features: FeatureSettings
    seed: int

    def map_features(self, x: Any) -> Floats:
        """Return the features of any samples that are shaped like the set's."""
        rows = np.asarray(x, dtype=np.float64).reshape(-1, self.x[0].size)
        return build_network(self.features, self.x.shape[1:], self.seed)(rows)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the set as an `.npz` file."""
        fields: dict[str, Any] = {**vars(self), "features": json.dumps(asdict(self.features))}
        path = output_path(path, "a distilled set", is_ridge_file)
        with atomic(path) as temporary, temporary.open("wb") as file:
            np.savez(file, allow_pickle=False, format_version=FORMAT_VERSION, **fields)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "RidgeSet":
        """Read a file that `save` wrote."""
        path = Path(path).expanduser()
        (version,) = read_arrays(path, ["format_version"])
        require(version <= FORMAT_VERSION, f"{path} has format version {version}. Upgrade Farzi.")
        names = ["x", "y", "alpha", "classes", "features", "seed"]
        x, y, alpha, classes, features, seed = read_arrays(path, names)
        settings = FeatureSettings(**json.loads(str(features)))
        return cls(x, y, float(alpha), classes, settings, int(seed))


def is_ridge_file(path: Path) -> bool:
    """Tell from the names of its arrays whether a file is a distilled set."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return {"format_version.npy", "features.npy"} <= set(archive.namelist())


def read_arrays(path: Path, names: Sequence[str]) -> list[NDArray[Any]]:
    """Read the named arrays of an `.npz` file, and refuse one that lacks any."""
    require(path.is_file(), f"{path} is not a file.")
    require(
        zipfile.is_zipfile(path), f"{path} is damaged, or is not an .npz file from numpy.savez."
    )
    try:
        with np.load(path, allow_pickle=False) as file:
            held = list(file)
            arrays = [np.asarray(file[name]) for name in names if name in held]
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise FarziError(
            f"Cannot read {path}: {str(error).rstrip('.')}. Save plain arrays of numbers or text."
        ) from error
    missing = [name for name in names if name not in held]
    require(not missing, f"{path} has no {', '.join(missing)}: it holds {', '.join(held)}.")
    return arrays
