"""Write docs/reference from the docstrings, the commands and the settings.

python -m scripts.reference
"""

import inspect
import json
import re
import textwrap
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from typer.main import get_command

import farzi
from farzi.cli.main import app
from farzi.config.tree import Config, setting_keys
from farzi.runtime.files import write_text
from farzi.runtime.settings import annotations, as_tree, described_arguments
from scripts.pages import DOCS, markdown_table

_SECTION = re.compile(r"^(Args|Returns|Example|Raises):\n", re.MULTILINE)


_MEMBERS = {
    "OptimizerState": "detach",
    "Recipe": "betas rate",
    "RidgeDistiller": "fit fit_resample save map_features predict",
    "RidgeSet": "map_features save load",
    "Summary": "size events form rank top manifest token_names inputs distributions "
    "distributions_of sparse to",
}
"""These are the methods and properties that users may rely on."""


def api() -> str:
    """Return a section for each name that `farzi` exports, with the functions first."""
    parts = [
        "# The Python API",
        "In the examples, `clicks.csv` is a small log, and `summary` was distilled from it.",
    ]
    for name in sorted(farzi.__all__, key=lambda name: name[0].isupper()):
        value = getattr(farzi, name)
        parts += [
            f"## {name}",
            f"```text\n{_signature(name, value)}\n```",
            _markdown(value.__doc__),
        ]
        members = {own: getattr(value, own) for own in _MEMBERS.get(name, "").split()}
        parts += ["\n".join(map(_member, members, members.values()))] if members else []
    return "\n\n".join(parts)


def commands() -> str:
    """Return each command with its arguments and options."""
    parts = ["# Commands"]
    for name, command in vars(get_command(app))["commands"].items():
        rows = [
            [f"`{', '.join(each.opts + each.secondary_opts)}`", _default(each), each.help or ""]
            for each in command.params
        ]
        table = markdown_table(["Option", "Default", "Meaning"], *rows)
        parts += [f"## farzi {name}", inspect.cleandoc(command.help), table]
    return "\n\n".join(parts)


def params() -> str:
    """Return every key of `params.yaml`, by section."""
    parts, keys = ["# Settings in params.yaml"], dict(setting_keys())
    for section, kind in annotations(Config).items():
        rows = [
            _setting(key, owner) for key, owner in keys.items() if key.startswith(f"{section}.")
        ]
        parts += [f"## {section}", inspect.cleandoc(kind.__doc__).split("\n\n")[0]]
        parts.append(markdown_table(["Key", "Default", "Meaning"], *filter(None, rows)))
    return "\n\n".join(parts)


def _setting(key: str, owner: type) -> list[str] | None:
    name = key.rpartition(".")[2]
    (own,) = (each for each in fields(owner) if each.name == name)
    default = own.default_factory() if callable(own.default_factory) else own.default
    if is_dataclass(default):
        return None
    shown = "" if default is MISSING else f"`{json.dumps(as_tree(default))}`"
    text = described_arguments(owner).get(name, "")
    return [f"`{key}`", shown, text[:1].upper() + text[1:]]


def _default(option: Any) -> str:
    shown = option.show_default if isinstance(option.show_default, str) else option.default
    return "" if shown is None or shown is False else f"`{shown}`"


def _member(name: str, value: Any) -> str:
    head = _signature(name, value) if callable(value) else name
    return f"- `{head}`: {(inspect.getdoc(value) or '').splitlines()[0]}"


def _signature(name: str, value: Any) -> str:
    if inspect.isclass(value) and issubclass(value, Exception):
        return name
    plain = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(value).parameters.values()
        if each.name not in ("self", "cls")
    ]
    text = re.sub(r"=<(?:[^<>]|<[^<>]*>)*>", "=...", f"{name}{inspect.Signature(plain)}")
    return textwrap.fill(text, 100, subsequent_indent="    ")


def _markdown(docstring: str) -> str:
    first, *rest = _SECTION.split(inspect.cleandoc(docstring))
    parts = [first.strip()]
    for title, indented in zip(rest[::2], rest[1::2], strict=True):
        body, *after = re.split(r"\n\n(?=\S)", indented, maxsplit=1)
        body = textwrap.dedent(body).strip()
        if title == "Args":
            body = re.sub(r"^([*\w]+):", r"- `\1`:", re.sub(r"\n +", " ", body), flags=re.MULTILINE)
        if title in ("Returns", "Raises"):
            body = f"{title} {body[0].lower()}{body[1:]}"
        parts += [f"```pycon\n{body}\n```" if title == "Example" else body, *map(str.strip, after)]
    return "\n\n".join(parts)


PAGES = {f"reference/{page.__name__}.md": page for page in (api, commands, params)}
NOTICE = "<!-- python -m scripts.reference writes this page. -->\n"

if __name__ == "__main__":
    for path, page in PAGES.items():
        write_text(DOCS / path, f"{NOTICE}{page()}\n")
