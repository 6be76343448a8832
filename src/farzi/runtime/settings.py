"""Checking settings against their annotations, on hosts that have no pydantic too."""

from dataclasses import fields, is_dataclass
from functools import cache
from numbers import Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from farzi.errors import FarziError, require

_NAMES = {
    int: "a whole number",
    float: "a number",
    str: "text",
    bool: "True or False",
    NoneType: "None",
}
_LARGEST = 2**63 - 1


def checked(name: str, value: Any, annotation: Any) -> Any:
    """Return `value` as the plain Python value that `annotation` allows, or refuse it by name."""
    several = get_origin(annotation) in (Union, UnionType)
    number = isinstance(value, Real) and not isinstance(value, bool)
    allowed: list[str] = []
    for kind in get_args(annotation) if several else [annotation]:
        if get_origin(kind) is Literal:
            if isinstance(value, str) and value in get_args(kind):
                return value
            allowed += get_args(kind)
            continue
        if kind is int and number and value % 1 == 0:
            require(abs(value) <= _LARGEST, f"{name} is too large: it must fit in 63 bits.")
            return int(value)
        if kind is float and number:
            return float(value)
        if kind is bool and value in (True, False):
            return bool(value)
        if kind is Any or (kind is not int and isinstance(value, get_origin(kind) or kind)):
            return value
        allowed.append(_NAMES.get(kind, f"a {kind.__name__}"))
    *others, last = allowed
    choices = f"{', '.join(others)} or {last}" if others else last
    raise FarziError(f"{name} must be {choices}, not {value!r:.80}.")


def check_fields(settings: Any) -> None:
    """Pass each field of a frozen dataclass through `checked`."""
    for name, annotation in _annotations(type(settings)).items():  # type: ignore[arg-type]
        object.__setattr__(settings, name, checked(name, getattr(settings, name), annotation))


def from_json(name: str, value: Any, annotation: Any) -> Any:
    """Build dataclasses from stored JSON, checked throughout.

    Keys that a dataclass lacks are passed over, since a later release may have added them.
    """
    for kind in get_args(annotation) if isinstance(annotation, UnionType) else [annotation]:
        if is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
            known, hints = {field.name for field in fields(kind)} & value.keys(), _annotations(kind)
            parts = {key: from_json(f"{name}.{key}", value[key], hints[key]) for key in known}
            try:
                return kind(**parts)
            except (TypeError, FarziError) as error:
                raise FarziError(f"in {name}, {str(error).rstrip('.')}.") from None
        if get_origin(kind) is list and isinstance(value, list):
            return [from_json(name, each, *get_args(kind)) for each in value]
    return checked(name, value, annotation)


@cache
def _annotations(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)
