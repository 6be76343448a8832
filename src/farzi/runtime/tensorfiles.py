"""Versioned safetensors files, of named tensors or of nested lists and dicts that hold tensors."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save, save_file
from torch import Tensor

from farzi.errors import FarziError, require
from farzi.runtime.files import atomic

TREE_VERSION = 1


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str], *, private: bool = False
) -> None:
    """Write a safetensors file with a checksum, whose bytes depend on its content alone.

    The library orders metadata at random, so its header is written over with the keys sorted.
    """
    tensors = _separate(tensors)
    with atomic(path, private=private) as temporary:
        try:
            save_file(tensors, temporary, {**metadata, "checksum": _checksum(tensors, metadata)})
        except SafetensorError as error:
            raise OSError(0, str(error)) from error
        with temporary.open("r+b") as file:
            length = int.from_bytes(file.read(8), "little")
            entries = json.loads(file.read(length))
            header = json.dumps(entries, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
            file.seek(8)
            file.write(header.encode().ljust(length))


def encoded_bytes(tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> int:
    """Return the size of the file that `write_tensors` writes."""
    return len(save(_separate(tensors), {**metadata, "checksum": _checksum({}, {})}))


def _checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str:
    names = sorted(tensors)
    shapes = [[name, [*tensors[name].shape]] for name in names]
    digest = hashlib.sha256(json.dumps([sorted(metadata.items()), shapes]).encode())
    for name in names:
        digest.update(_bytes_of(tensors[name]))
    return digest.hexdigest()


def _separate(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copy only the tensors that share their memory, which the library would refuse."""
    own, seen = {}, set()
    for name, tensor in tensors.items():
        plain = tensor.detach().cpu().contiguous()
        storage = plain.untyped_storage().data_ptr()
        own[name] = plain.clone() if storage in seen else plain
        seen.add(storage)
    return own


def read_tensors(path: Path, what: str, version: int) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Read the tensors and the metadata of a file that should be a `what` of `version` or older."""
    try:
        require(path.is_file(), f"{path} is not a file: give the path of a {what}.")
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
    stored = metadata.pop("checksum", None)  # The first two releases wrote none.
    require(
        stored is None or stored == _checksum(tensors, metadata),
        f"{path} is damaged: its checksum does not match. Copy or make it again.",
    )
    return tensors, metadata


def write_tree(path: Path, tree: Any) -> None:
    """Store nested lists and dicts of tensors, arrays and JSON values, for the owner alone."""
    tensors: dict[str, Tensor] = {}

    def keep(leaf: Any) -> dict[str, str]:
        name = str(len(tensors))
        tensors[name] = torch.as_tensor(leaf)
        return {"__tensor__" if isinstance(leaf, Tensor) else "__array__": name}

    text = json.dumps(tree, default=keep)
    write_tensors(path, tensors, {"format_version": str(TREE_VERSION), "tree": text}, private=True)


def read_tree(path: Path, what: str) -> Any:
    """Read what `write_tree` stored, with its tensors on the CPU."""
    tensors, metadata = read_tensors(path, what, TREE_VERSION)

    def restore(node: dict[str, Any]) -> Any:
        if "__array__" in node:
            return tensors[node["__array__"]].numpy()
        return tensors[node["__tensor__"]] if "__tensor__" in node else node

    try:
        return json.loads(metadata["tree"], object_hook=restore)
    except (KeyError, ValueError) as error:
        raise FarziError(f"{path} is damaged, or is not a {what}. Make it again.") from error


def tensors_digest(tensors: Iterable[Tensor]) -> str:
    """Return a short hash of the tensors' shapes, types and values."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(f"{tensor.shape} {tensor.dtype}".encode())
        digest.update(_bytes_of(tensor))
    return digest.hexdigest()[:16]


def _bytes_of(tensor: Tensor) -> memoryview:
    flat = tensor.detach().cpu().to_dense().contiguous()
    return flat.as_strided([flat.numel()], [1]).view(torch.uint8).numpy().data
