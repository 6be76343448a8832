"""Versioned safetensors files."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from farzi.errors import FarziError, require
from farzi.files import atomic


def serialise(tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> bytes:
    return save(
        {name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}, metadata
    )


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(serialise(tensors, metadata))


def read_tensors(path: Path, what: str, version: int) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Read a file that should be a `what` of format `version` or older."""
    require(path.is_file(), f"{path} is not a file: give the path of a {what}.")
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise FarziError(
            f"{path} is damaged, or is not a {what} ({error}). Copy or make it again."
        ) from error
    found = metadata.get("format_version", "")
    require(found.isdecimal(), f"{path} is not a {what}: its metadata has no format_version.")
    require(
        int(found) <= version,
        f"{path} has format version {found}, and this Farzi reads up to {version}. Upgrade Farzi.",
    )
    return tensors, metadata
