"""Checking settings against their annotations, and building them from JSON or YAML."""

import inspect
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from numbers import Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from farzi.errors import FarziError, require


class Rule(NamedTuple):
    """A condition on a setting, for use in `Annotated`."""

    holds: Callable[[Any], object]
    text: str


Count = Annotated[int, Rule(lambda value: value >= 1, "1 or more")]
Natural = Annotated[int, Rule(lambda value: value >= 0, "0 or more")]
Positive = Annotated[float, Rule(lambda value: 0 < value < math.inf, "above 0")]
NotNegative = Annotated[float, Rule(lambda value: 0 <= value < math.inf, "0 or more")]
Share = Annotated[float, Rule(lambda value: 0 < value <= 1, "above 0 and at most 1")]
Fraction = Annotated[float, Rule(lambda value: 0 <= value <= 1, "from 0 to 1")]
FILLED = Rule(len, "more than empty")
_NAMES = {int: "a whole number", float: "a number", str: "text", bool: "True or False"}


class UnknownSettingError(FarziError):
    """A key that names no setting. The message is the key alone."""


class Settings:
    """The base of frozen dataclasses whose fields are checked as they are made."""

    def __post_init__(self) -> None:
        for name, annotation in annotations(type(self)).items():  # type: ignore[arg-type]
            object.__setattr__(self, name, checked(name, getattr(self, name), annotation))


def checked(name: str, value: Any, annotation: Any, *, stored: bool = False) -> Any:
    """Return `value` as `annotation` allows it, with dataclasses built from mappings.

    In `stored` data an unknown key is passed over, since a later release may have added it.
    """
    allowed: list[str] = []
    for option in options_of(annotation):
        kind, *rules = get_args(option) if get_origin(option) is Annotated else [option]
        if (converted := _converted(name, value, kind, stored)) is not NotImplemented:
            for holds, text in rules:
                require(holds(converted), f"{name} must be {text}, not {value!r:.80}.")
            return converted
        named = "None" if kind is NoneType else _NAMES.get(kind, f"a {kind.__name__}")
        allowed += get_args(kind) if get_origin(kind) is Literal else [named]
    *others, last = allowed
    choices = f"{', '.join(others)} or {last}" if others else last
    raise FarziError(f"{name} must be {choices}, not {value!r:.80}.")


def _converted(name: str, value: Any, kind: Any, stored: bool) -> Any:
    origin, number = get_origin(kind), isinstance(value, Real) and not isinstance(value, bool)
    if origin is Literal:
        return value if isinstance(value, str) and value in get_args(kind) else NotImplemented
    if kind is int and number and value % 1 == 0:
        require(abs(value) < 2**63, f"{name} is too large: it must fit in 63 bits.")
        return int(value)
    if (kind is float and number) or (kind is bool and value in (True, False)):
        return kind(value)
    if origin is list and isinstance(value, list | tuple):
        inner = get_args(kind)[0]
        return [checked(f"{name}.{n}", x, inner, stored=stored) for n, x in enumerate(value)]
    if is_dataclass(kind) and isinstance(value, Mapping):
        return _built(name, value, kind, stored)
    fits = kind is Any or (kind is not int and isinstance(value, origin or kind))
    return value if fits else NotImplemented


def _built(name: str, values: Mapping[str, Any], kind: Any, stored: bool) -> Any:
    known, prefix, parts = annotations(kind), f"{name}." if name else "", {}
    for key, value in values.items():
        if key in known:
            parts[key] = checked(prefix + key, value, known[key], stored=stored)
        elif not stored:
            raise UnknownSettingError(f"{prefix}{key}")
    try:
        return kind(**parts)
    except (TypeError, FarziError) as error:
        if not name:
            raise
        raise FarziError(f"{name}: {str(error).rstrip('.')}.") from None


def options_of(annotation: Any) -> tuple[Any, ...]:
    """Return the members of a union, or else the annotation alone."""
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


@cache
def annotations(kind: type) -> dict[str, Any]:
    """Return the annotation of each field of a dataclass."""
    return get_type_hints(kind, include_extras=True)


def as_tree(value: Any) -> Any:
    """Return settings as JSON holds them. Fields that have no `repr` are left out."""
    if is_dataclass(value):
        return {
            each.name: as_tree(getattr(value, each.name)) for each in fields(value) if each.repr
        }
    return [*map(as_tree, value)] if isinstance(value, list | tuple) else value


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` laid over it. Keys may be dotted; a list is replaced whole."""
    result = dict(base)
    for key, value in changes.items():
        head, _, rest = str(key).partition(".")
        change = {rest: value} if rest else value
        if isinstance(change, Mapping):
            old = result.get(head)
            require(not isinstance(old, list), f"{head} is a list: give the whole of it.")
            change = merged(old if isinstance(old, Mapping) else {}, change)
        result[head] = change
    return result


def flattened(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings under dotted keys."""
    flat = {}
    for key, value in tree.items():
        nested = isinstance(value, Mapping)
        flat.update(flattened(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value})
    return flat


def described_arguments(kind: type) -> dict[str, str]:
    """Return what the `Args:` sections of a class and of its bases say of each field."""
    text = "\n".join(inspect.cleandoc(base.__doc__ or "") for base in kind.__mro__[::-1])
    found = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", text, re.MULTILINE)
    return {name: " ".join(description.split()) for name, description in found}
