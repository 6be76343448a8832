"""The short names that Python's functions and the commands have for settings."""

import re
from dataclasses import fields
from os import PathLike
from typing import Any

from farzi.config.distillation import Distillation
from farzi.config.sections import Student
from farzi.config.tree import Config
from farzi.data.filters import Filters
from farzi.data.reading import Reading
from farzi.errors import FarziError, require
from farzi.models.architecture import Architecture
from farzi.models.layout import Layout
from farzi.runtime.settings import Natural, as_tree, checked

KEYS = {
    **{each.name: f"ingest.reading.{each.name}" for each in fields(Reading)},
    **{each.name: f"ingest.filters.{each.name}" for each in fields(Filters)},
    **{each.name: f"distill.{each.name}" for each in fields(Distillation)},
    **{name: f"ingest.{name}" for name in ("reading", "filters", "split", "half_life")},
    **{name: f"ingest.{name}" for name in ("epsilon", "delta", "catalogue")},
    **{name: f"runtime.{name}" for name in ("device", "workers", "cache")},
    "split_method": "ingest.split.method",
    "slack": "teachers.slack",
    "teacher_count": "teachers.count",
    "teacher_steps": "teachers.recipe.steps",
    "candidates": "distill.recipe.candidates",
    "outer_steps": "distill.refinement.steps",
    "mask_seen": "evaluate.mask_seen",
    "metric": "evaluate.metric",
    **{name: f"distill.student.{name}" for name in ("padding", "length")},
}
"""This is the key in `params.yaml` that each short name stands for."""
_IN_ORDER = sorted(KEYS.items(), key=lambda pair: pair[1])  # A whole goes before its parts.


def config_from(
    teacher: Any = None, student: Any = None, numbering: Any = None, **options: Any
) -> Config:
    """Return the settings that these short names give. None leaves a setting at its default."""
    unknown = sorted(options.keys() - KEYS)
    require(not unknown, f"There is no setting {', '.join(unknown)}: see help(farzi.distill).")
    padding, length, *_ = Layout.declared(options.pop("padding", None), options.pop("length", None))
    own = {"numbering": numbering, "padding": padding, "length": length}
    if (ids := options.get("catalogue")) is not None:
        options["catalogue"] = str(ids) if isinstance(ids, str | PathLike) else [*map(str, ids)]
    options["device"] = options.get("device") and str(options["device"])
    given = {
        key: as_tree(options[name]) for name, key in _IN_ORDER if options.get(name) is not None
    }
    if (seed := given.get("distill.seed")) is not None:
        given |= {"teachers.seed": checked("seed", seed, Natural), "evaluate.seeds": [seed]}
    if teacher is not None:
        teachers = teacher if isinstance(teacher, list | tuple) else [teacher]
        require(teachers, "teacher is an empty list: give a model, or leave it out.")
        given["teachers.models"] = [_entry(each, own) for each in teachers]
    if student is not None:
        given["distill.student"] = entry = _entry(student, own)
        given["evaluate.students"] = [entry]
    try:
        return Config.of({**given, "evaluate.collapse": None})
    except FarziError as error:  # Name the setting as the caller did.
        names = {key: name for name, key in KEYS.items()} | {"distill": ""}
        text = re.sub(r"^[a-z_.]+", lambda key: names.get(key[0], key[0]), str(error))
        raise FarziError(text.removeprefix(": ")) from None


def _entry(model: Any, own: dict[str, Any]) -> Student:
    if isinstance(model, str | Architecture):
        shape = Architecture(model) if isinstance(model, str) else model
        return Student(**vars(shape), **own)
    require(
        callable(model),
        "A model must be a name, a torch.nn.Module or a function make(tokens) that returns one, "
        f"not {type(model).__name__}.",
    )
    named = getattr(model, "func", model)  # This looks through `functools.partial`.
    named = named if hasattr(named, "__qualname__") else type(named)
    return Student(f"{named.__module__}:{named.__name__}", module=model, **own)
