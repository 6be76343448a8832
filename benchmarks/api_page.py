"""The reference of the Python API in docs/api.md, from the docstrings.

python -m benchmarks.api_page
"""

import inspect
import re
import textwrap
from typing import Any

import farzi
from benchmarks.pages import fill

_SECTION = re.compile(r"^(Args|Returns|Example|Raises):\n", re.MULTILINE)


def reference() -> str:
    """Return a section for each name that `farzi` exports, with the functions first."""
    names = sorted(farzi.__all__, key=lambda name: name[0].isupper())
    return "\n\n".join(_entry(name, getattr(farzi, name)) for name in names)


def _entry(name: str, value: Any) -> str:
    parts = [f"## {name}", f"```text\n{_signature(name, value)}\n```", _markdown(value.__doc__)]
    members = vars(value).items() if inspect.isclass(value) else ()
    lines = [
        f"- `{_signature(own, member) if inspect.isfunction(member) else own}`: "
        f"{(inspect.getdoc(member) or '').splitlines()[0]}"
        for own, member in ((own, getattr(raw, "__func__", raw)) for own, raw in members)
        if own[0] != "_" and (inspect.isfunction(member) or isinstance(member, property))
    ]
    return "\n\n".join(filter(None, [*parts, "\n".join(lines)]))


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


if __name__ == "__main__":
    fill("api.md", {"reference": reference()})
