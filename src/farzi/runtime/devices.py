"""Choosing a device, seeding it, and explaining when it is full."""

import os
import re
import shutil
import subprocess
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from farzi.errors import FarziError, require

CPU = torch.device("cpu")
ONE_AT_A_TIME = threading.RLock()
"""Threads share PyTorch's generators and the pool of workers, so they take turns at this lock."""

_FULL = re.compile(r"t allocate|out of memory|_ALLOC_FAILED")


def choose_device(name: str = "auto") -> torch.device:
    """Return the device that `name` gives. `auto` is CUDA if there is one, else the CPU."""
    name = str(name)
    kind, _, index = name.partition(":")
    require(
        name in ("auto", "cpu") or (kind == "cuda" and (name == kind or index.isdigit())),
        f"Unknown device {name!r}: choose auto, cpu, cuda or cuda:N.",
    )
    if name == "cpu":
        return CPU
    problem = _gpu_problem(int(index or 0))
    if name != "auto":
        require(not problem, f"Device {name} is not available: {problem}. Or set device to cpu.")
    elif problem and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and (card := _card()):
        warnings.warn(f"Farzi runs on the CPU, and not on the {card}: {problem}.", stacklevel=2)
    return CPU if problem else torch.device("cuda" if name == "auto" else name)


def _gpu_problem(index: int) -> str | None:
    """Say why PyTorch cannot compute on a card. One that it counts may still fail to start."""
    mend = "Install a build of PyTorch that suits the driver, as `make install` does in a new .venv"
    if not (torch.version.cuda or torch.version.hip):
        return f"this PyTorch, {torch.__version__}, was built without CUDA. {mend}"
    if index >= (count := torch.cuda.device_count()):
        return f"PyTorch sees {count} GPUs. Check the driver, and CUDA_VISIBLE_DEVICES"
    try:
        torch.ones(1, device=f"cuda:{index}").sum().item()
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0].partition(". ")[0]
        return f"PyTorch, built for CUDA {torch.version.cuda}, says: {reason}. {mend}"
    return None


def _card() -> str | None:
    """Return the name of the first NVIDIA card that the driver knows of."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True, check=False)
    return None if listed.returncode else listed.stdout.strip().partition("\n")[0]


def cards_of(device: torch.device) -> int:
    """Return how many GPUs the jobs for this device may spread over. `cuda` alone means all."""
    if device.type != "cuda":
        return 0
    return torch.cuda.device_count() if device.index is None else 1


def clock(device: torch.device) -> float:
    """Return the time in seconds, once the device has done all that it was given."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return perf_counter()


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """Copy an array to the device without making the host wait for it."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def seed_generators(seed: int, device: torch.device) -> None:
    """Seed PyTorch's default generators for the CPU and for `device`."""
    torch.default_generator.manual_seed(seed := seed % 2**63)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed PyTorch's default generators for the block, then give the caller's state back."""
    with ONE_AT_A_TIME, torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        seed_generators(seed, device)
        yield


@contextmanager
def memory_advice(settings: str) -> Iterator[None]:
    """Turn running out of memory into a message that names the settings to lower."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or _FULL.search(str(error)):
            raise FarziError(f"Out of memory. Lower {settings}.") from error
        raise
