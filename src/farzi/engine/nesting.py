"""Finding and replacing the tensors in nested data, whatever holds them."""

import copy
from collections import UserDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from types import SimpleNamespace
from typing import Any

from torch import Tensor


def map_tensors(change: Callable[[Tensor], Tensor], data: Any, within: tuple[int, ...] = ()) -> Any:
    """Return `data` with `change` applied to each tensor in it.

    Mappings, lists, tuples, dataclasses and namespaces are entered. One in which nothing changes
    is returned as it is, and so is any other object. `within` names the containers around `data`.
    """
    if isinstance(data, Tensor):
        return change(data)
    parts = {} if id(data) in within else _parts(data)
    if not parts:
        return data
    mapped = {key: map_tensors(change, part, (*within, id(data))) for key, part in parts.items()}
    return data if all(mapped[key] is parts[key] for key in parts) else _rebuilt(data, mapped)


def tensors_of(data: Any) -> list[Tensor]:
    """Return the tensors in `data`, in the order that `map_tensors` meets them."""
    found: list[Tensor] = []

    def keep(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    map_tensors(keep, data)
    return found


def with_tensors(data: Any, tensors: Iterable[Tensor]) -> Any:
    """Return `data` with its tensors replaced, in the order of `tensors_of`."""
    supply = iter(tensors)
    return map_tensors(lambda _: next(supply), data)


def _parts(data: Any) -> dict[Any, Any]:
    if isinstance(data, Mapping):
        return dict(data)
    if isinstance(data, list | tuple):
        return dict(enumerate(data))
    if is_dataclass(data) and not isinstance(data, type):
        return {field.name: getattr(data, field.name, None) for field in fields(data)}
    return vars(data) if isinstance(data, SimpleNamespace) else {}


def _rebuilt(data: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(data, tuple):
        return getattr(data, "_make", type(data))(list(parts.values()))
    if isinstance(data, Mapping) and not isinstance(data, dict | UserDict):
        return parts  # A copy of it might write through to the original.
    twin = copy.copy(data)
    for key, part in parts.items():
        if isinstance(twin, list | dict | UserDict):
            twin[key] = part
        else:
            object.__setattr__(twin, key, part)
    return twin
