"""A hash of all that a model's code can reach, so that no result outlives a change to it.

It follows the module's attributes and classes, and each function's code, closure and global names.
Installed packages count by their files' sizes and times.
"""

import copyreg
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from torch import Tensor, nn

from farzi.runtime.files import file_digest, settings_digest
from farzi.runtime.tensorfiles import tensors_digest

_PLAIN = (str, bytes, int, float, complex, bool, type(None), type(...))
_KNOWN = {"farzi", "torch", *sys.stdlib_module_names} - {"__main__"}  # The cache's key has these.
_BOOKKEEPING = {"__dict__", "__weakref__", "__builtins__", "__loader__", "__spec__", "__doc__"}
_BOOKKEEPING |= {"__slotnames__", "__warningregistry__", "_abc_impl", "__dataclass_fields__"}


def identity(*objects: object) -> str | None:
    """Return the hash, or None if the objects reach something that cannot be described."""
    digest, pending, seen = hashlib.sha256(), [*objects], dict[int, tuple[int, object]]()
    while pending:
        each = pending.pop()
        if type(each) in _PLAIN:
            digest.update(repr(each).encode() + b"\0")
        elif id(each) in seen and type(each) is not tuple:
            digest.update(b"@%d" % seen[id(each)][0])
        else:
            seen[id(each)] = len(seen), each  # Holding it keeps its id from being used again.
            try:
                parts = [*_parts(each)]
            except Exception:  # Whatever cannot be copied refuses in a way of its own.
                return None
            pending += [*parts, f"{type(each).__name__} {len(parts)}"]
    return digest.hexdigest()[:16]


def is_installed(file: Path) -> bool:
    """Tell whether a file belongs to Python or to an installed package."""
    folders = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return any(map(file.is_relative_to, folders))


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, Tensor):
        yield "lazy" if nn.parameter.is_lazy(value) else tensors_digest([value])
        yield from (value.requires_grad, getattr(value, "_backward_hooks", None))
    elif type(value) in (tuple, list):
        yield from value
    elif type(value) in (set, frozenset):
        yield from sorted(value, key=repr)
    elif type(value) in (dict, MappingProxyType):
        yield from (part for item in value.items() for part in item)
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
    elif isinstance(value, FunctionType):
        yield from _function_parts(value)
    elif isinstance(value, type | ModuleType):
        name = value.__module__ if isinstance(value, type) else value.__name__
        library = _library(name)
        yield from (name, getattr(value, "__qualname__", ""), library or _source(name))
        if not library:
            yield {key: part for key, part in vars(value).items() if key not in _BOOKKEEPING}
            yield getattr(value, "__bases__", ())
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, cached_property):
        yield value.func
    elif hasattr(type(value), "__func__"):  # These are bound, static and class methods.
        yield from (value.__func__, getattr(value, "__self__", None))
    elif isinstance(value, BuiltinFunctionType):
        yield from (value.__module__, value.__qualname__)
        yield None if "PyCapsule" in repr(type(value.__self__)) else value.__self__
    else:
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        yield from (type(value), getattr(value, "__wrapped__", None))
        for part in [reduced] if isinstance(reduced, str) else reduced:
            yield [*part] if isinstance(part, Iterator) else part


def _function_parts(function: FunctionType) -> Iterator[Any]:
    home = function.__globals__.get("__name__", "")
    yield from (function.__qualname__, function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is empty.
            yield cell.cell_contents
    if library := _library(home):
        yield from (home, library)
        return
    yield from (function.__code__, vars(function), _source(home))
    for name in _names(function.__code__):
        if name in function.__globals__:
            yield function.__globals__[name]
        elif name in sys.modules:  # The function may import it.
            yield sys.modules[name]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()


def _source(module: str) -> str | None:
    """A worker imports the file as it is now, which may differ from what this process has."""
    file = None if module == "__main__" else getattr(sys.modules.get(module), "__file__", None)
    return file_digest(Path(file)) if file else None


def _library(module: str) -> str | None:
    """Identify the installed package of a module, or return None for the user's own code."""
    package = module.partition(".")[0]
    file = getattr(sys.modules.get(module), "__file__", None)
    if file and not is_installed(Path(file)) and package not in ("farzi", "torch"):
        return None
    if package in _KNOWN:
        return package
    return file and _folder_digest(*getattr(sys.modules[package], "__path__", [file]))


@cache
def _folder_digest(*places: str) -> str:
    files = [file for place in map(Path, places) for file in [place, *sorted(place.rglob("*.py"))]]
    return settings_digest([(x.stat().st_size, x.stat().st_mtime_ns) for x in files if x.is_file()])
