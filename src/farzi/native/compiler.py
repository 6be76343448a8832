"""Compiling the C files for this machine's processor, once."""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
import warnings
from pathlib import Path

import torch

from farzi.runtime.files import cache_folder

_FLAGS = ["-O3", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC", "-w"]
_X86_FLAGS = {"AVX2": ["-mavx2", "-mfma"], "AVX512": ["-mavx512f", "-mavx512dq", "-mfma"]}


def load_library() -> ctypes.CDLL | None:
    """Return the compiled kernels. If they cannot be built, say why and return None."""
    try:
        return ctypes.CDLL(str(_built()))
    except subprocess.CalledProcessError as error:
        lines = error.stderr.strip().splitlines() or [f"exit status {error.returncode}"]
        reason = f"{error.cmd[0]} said: {next((x for x in lines if 'error' in x), lines[0])}"
    except (OSError, RuntimeError, ValueError) as error:
        reason = str(error)
    warnings.warn(
        f"Farzi's C kernels could not be built ({reason}), so PyTorch does their work, more "
        "slowly. Name a C compiler in CC, or set FARZI_NATIVE=0 to do without them.",
        RuntimeWarning,
        stacklevel=1,
    )
    return None


def _built() -> Path:
    command = [*shlex.split(os.environ.get("CC") or "cc"), *_FLAGS, *_processor_flags()]
    sources = sorted(Path(__file__).parent.glob("*.[ch]"))
    key = repr([command, platform.system(), platform.machine(), *map(Path.read_bytes, sources)])
    library = cache_folder() / f"kernels-{hashlib.sha256(key.encode()).hexdigest()[:16]}.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            built = Path(folder) / library.name
            files = [str(source) for source in sources if source.suffix == ".c"]
            arguments = [*command, *files, "-o", str(built), "-lm"]
            subprocess.run(arguments, check=True, capture_output=True, errors="replace")
            built.replace(library)
    return library


def _processor_flags() -> list[str]:
    if platform.machine().lower() in ("arm64", "aarch64"):
        return []
    if (level := torch.backends.cpu.get_cpu_capability()) not in _X86_FLAGS:
        raise RuntimeError("they need an ARM processor, or an x86 one with AVX2")
    return _X86_FLAGS[level]
