"""What a benchmark says about the machine that it ran on."""

import os
import platform
import resource
import sys
from pathlib import Path

import torch

from farzi.losses.precision import has_bfloat16

RESULTS = Path(__file__).parent / "results"


def _field(file: str, name: str) -> str | None:
    lines = Path(file).read_text().splitlines() if Path(file).exists() else []
    return next((line.split(":")[1].strip() for line in lines if line.startswith(name)), None)


def peak_memory() -> int:
    """Return the most bytes that this process has held."""
    if kilobytes := _field("/proc/self/status", "VmHWM"):  # Unlike ru_maxrss, it is not inherited.
        return 1024 * int(kilobytes.split()[0])
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def processor() -> str:
    """Describe this machine's cores, and whether they round large heads."""
    name = _field("/proc/cpuinfo", "model name") or platform.machine()
    return f"{os.cpu_count()} cores of {name}{' with bfloat16' * has_bfloat16()}"


def hardware(device: torch.device) -> str:
    """Describe a device."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else processor()
