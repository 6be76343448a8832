"""The public interface as plain data. Run as a module, it prints the record of a release."""

import dataclasses
import inspect
import json

import typer.main

import farzi
from farzi.cli.main import app
from farzi.engine import adjoints
from farzi.flows.evaluation import evaluate
from farzi.flows.pipeline import pipeline
from farzi.flows.sweep import sweep


def arguments_of(function):
    """Each argument as `name`, with `=` if it is optional and `*` if it has no position."""
    return [
        ("*" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else "")
        + each.name
        + ("" if each.default is each.empty and each.kind != each.VAR_KEYWORD else "=")
        for each in inspect.signature(function).parameters.values()
    ]


def signatures():
    things = {name: getattr(farzi, name) for name in farzi.__all__ if name != "FarziError"}
    for name in ("Checkpointed", "Unrolled", "Reversed"):
        things[f"adjoints.{name}"] = getattr(adjoints, name)
    found = {f"flow {each.name}": arguments_of(each.fn) for each in (pipeline, sweep, evaluate)}
    for name, thing in things.items():
        found[name] = arguments_of(thing)
        if not isinstance(thing, type):
            continue
        members = {key: value for key, value in vars(thing).items() if not key.startswith("_")}
        if dataclasses.is_dataclass(thing):
            members = {field.name: None for field in dataclasses.fields(thing)} | members
        for key in members:
            member = getattr(thing, key, None)
            if not key.endswith("_request"):  # These come from scikit-learn.
                found[f"{name}.{key}"] = arguments_of(member) if inspect.isroutine(member) else []
    return found


def commands():
    return {
        name: [flag for each in command.params for flag in (*each.opts, *each.secondary_opts)]
        for name, command in typer.main.get_command(app).commands.items()
    }


if __name__ == "__main__":
    sections = []
    for name, section in {"signatures": signatures(), "commands": commands()}.items():
        lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(v)}" for key, v in section.items())
        sections.append(f' "{name}": {{\n{lines}\n }}')
    print("{\n" + ",\n".join(sections) + "\n}")
