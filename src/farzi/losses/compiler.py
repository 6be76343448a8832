"""Compiling a C file for this machine's processor, once."""

import ctypes
import hashlib
import os
import platform
import subprocess
import tempfile
from pathlib import Path

import torch

from farzi.runtime.files import cache_folder

_FLAGS = ["-O3", "-ffp-contract=fast", "-shared", "-fPIC", "-w"]
_X86_FLAGS = {"AVX2": ["-mavx2", "-mfma"], "AVX512": ["-mavx512f", "-mavx512dq", "-mfma"]}


def load_library(source: Path) -> ctypes.CDLL | None:
    """Return the compiled `source`, or None where it cannot be compiled or would be slow."""
    machine = platform.machine().lower()
    if machine in ("arm64", "aarch64"):
        target = []
    elif machine == "x86_64" and (level := torch.backends.cpu.get_cpu_capability()) in _X86_FLAGS:
        target = _X86_FLAGS[level]
    else:
        return None
    command = [os.environ.get("CC") or "cc", *_FLAGS, *target]
    key = hashlib.sha256(repr([command, platform.system(), machine]).encode() + source.read_bytes())
    try:
        cache = cache_folder()
        library = cache / f"{source.stem}-{key.hexdigest()[:16]}.so"
        if not library.exists():
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache) as folder:
                built = Path(folder) / library.name
                arguments = [*command, str(source), "-o", str(built), "-lm"]
                subprocess.run(arguments, check=True, capture_output=True)
                built.replace(library)
        return ctypes.CDLL(str(library))
    except (OSError, RuntimeError, subprocess.CalledProcessError):
        return None
