"""Choosing a device, seeding it, and explaining when it is full."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from farzi.errors import FarziError, require

CPU = torch.device("cpu")


def choose_device(name: str = "auto") -> torch.device:
    """Return the device that `name` gives. `auto` is CUDA if there is one, else the CPU."""
    name = str(name)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    require(
        name == "cpu" or (kind == "cuda" and (name == kind or index.isdigit())),
        f"Unknown device {name!r}: choose auto, cpu, cuda or cuda:N.",
    )
    count = torch.cuda.device_count()
    require(
        name == "cpu" or int(index or 0) < count,
        f"Device {name} is not available: PyTorch sees {count} GPUs. Set device to auto or cpu.",
    )
    return torch.device(name)


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """Copy an array to the device without making the host wait for it."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def seed_generators(seed: int, device: torch.device) -> None:
    """Seed PyTorch's default generators for the CPU and for `device`."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed PyTorch's default generators for the block, then give the caller's state back."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        seed_generators(seed, device)
        yield


@contextmanager
def memory_advice(settings: str) -> Iterator[None]:
    """Turn running out of memory into a message that names the settings to lower."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "t allocate" in str(error):
            raise FarziError(f"Out of memory. Lower {settings}.") from error
        raise
