"""How much memory this process may still take, under every limit that is set on it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_PROC, _CGROUPS = Path("/proc/self"), Path("/sys/fs/cgroup")


class Allowance(NamedTuple):
    """The bytes that one limit leaves for further work."""

    free: int
    source: str
    """This names the limit for a user."""
    shared: bool
    """It is true if the workers draw on it too, and false if each process has its own."""


def allowances() -> Iterator[Allowance]:
    """Yield what the machine, each control group around this process, and `ulimit` leave."""
    resident = _status("VmRSS")
    if hasattr(os, "sysconf"):
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        yield Allowance(physical - resident, "this machine", True)
    for limit in _cgroup_limits():
        yield Allowance(limit - resident, "this container or job", True)
    limits = "\n".join(_lines(_PROC / "limits"))
    for name, used, source in (
        ("address space", "VmSize", "ulimit -v"),
        ("data size", "VmData", "ulimit -d"),
    ):
        if found := re.search(rf"Max {name} +(\d+)", limits):
            yield Allowance(int(found[1]) - _status(used), source, False)


def _lines(path: Path) -> list[str]:
    return path.read_text().splitlines() if os.access(path, os.R_OK) else []


def _status(name: str) -> int:
    """Return one of Linux's measures of this process in bytes, or 0 on other systems."""
    found = (line.split() for line in _lines(_PROC / "status") if line.startswith(f"{name}:"))
    return next((1024 * int(words[1]) for words in found), 0)


def _cgroup_limits() -> Iterator[int]:
    """Yield the limit of this process's control group and of each above it, in both versions."""
    for line in _lines(_PROC / "cgroup"):
        _, controllers, group = line.split(":", 2)
        if not controllers:
            root, name = _CGROUPS, "memory.max"
        elif "memory" in controllers.split(","):
            root, name = _CGROUPS / "memory", "memory.limit_in_bytes"
        else:
            continue
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            yield from (int(text) for text in _lines(root / folder / name) if text.isdecimal())
