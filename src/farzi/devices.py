"""Choosing a device, seeding it, and explaining when it is full."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from farzi.errors import FarziError, require


def choose_device(name: str = "auto") -> torch.device:
    """CUDA if there is one, else the CPU; or the device that `name` gives."""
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


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed PyTorch's default generators for the block, then give the caller's state back."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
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
