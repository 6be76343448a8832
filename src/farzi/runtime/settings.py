"""Checking settings against their annotations, on hosts that have no pydantic too."""

from functools import cache
from numbers import Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from farzi.errors import FarziError

_NAMES = {
    int: "a whole number",
    float: "a number",
    str: "text",
    bool: "True or False",
    NoneType: "None",
}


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
        if kind is int and number and float(value).is_integer():
            return int(value)
        if kind is float and number:
            return float(value)
        if kind is bool and value in (True, False):
            return bool(value)
        if kind is not int and isinstance(value, kind):
            return value
        allowed.append(_NAMES.get(kind, f"a {kind.__name__}"))
    *others, last = allowed
    choices = f"{', '.join(others)} or {last}" if others else last
    raise FarziError(f"{name} must be {choices}, not {value!r}.")


def check_fields(settings: Any) -> None:
    """Pass each field of a frozen dataclass through `checked`."""
    for name, annotation in _annotations(type(settings)).items():  # type: ignore[arg-type]
        object.__setattr__(settings, name, checked(name, getattr(settings, name), annotation))


@cache
def _annotations(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)
