"""Calling the C kernels. They are used where they can be built, unless `FARZI_NATIVE=0`."""

import ctypes
import os
import struct
from functools import cache

import torch
from torch import Tensor

from farzi.native.compiler import load_library

VECTOR = 16
"""The kernels that do not pad their arguments need widths that are multiples of this."""

Argument = int | float | Tensor | None

_FEWEST_OPERATIONS = 1 << 18  # for a thread of its own


@cache
def library() -> ctypes.CDLL | None:
    """Return the compiled kernels, or None where they are not used."""
    kernels = None if os.environ.get("FARZI_NATIVE") == "0" else load_library()
    if kernels is not None:
        kernels.use_team(getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None))
    return kernels


def handles(*tensors: Tensor) -> bool:
    """Tell whether the kernels are at hand, and these are float32 tensors that they can read."""
    sound = all(x.is_cpu and x.dtype is torch.float32 and x.numel() for x in tensors)
    return sound and library() is not None


def call(name: str, operations: int, *arguments: Argument) -> None:
    """Run a kernel, on as many of PyTorch's threads as so many multiplications can use.

    A kernel gets its number of parts and the arguments as one struct of 8-byte fields. It checks
    nothing, and a tensor that it writes to must be contiguous.
    """
    parts = max(1, min(torch.get_num_threads(), operations // _FEWEST_OPERATIONS))
    held = [x.contiguous() if isinstance(x, Tensor) else x for x in (parts, *arguments)]
    fields = [x.data_ptr() if isinstance(x, Tensor) else x or 0 for x in held]
    layout = "".join("d" if isinstance(field, float) else "q" for field in fields)
    if getattr(library(), name)(struct.pack(layout, *fields)):
        raise MemoryError(f"There is not enough memory for the kernel {name}.")
