"""Calling the C kernels. They are used where they can be built, unless `FARZI_NATIVE=0`."""

import ctypes
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from farzi.native.compiler import load_library

VECTOR = 16
"""The kernels that do not pad their arguments need widths that are multiples of this."""

Argument = int | float | Tensor | Sequence[Tensor | None] | None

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

    The kernels check nothing. A tensor that one writes to must be contiguous.
    """
    parts = max(1, min(torch.get_num_threads(), operations // _FEWEST_OPERATIONS))
    alive: list[Tensor] = []

    def converted(argument: Argument) -> Any:
        if isinstance(argument, Tensor):
            alive.append(argument.contiguous())
            return ctypes.c_void_p(alive[-1].data_ptr())
        if isinstance(argument, int):
            return ctypes.c_int64(argument)
        if isinstance(argument, float):
            return ctypes.c_float(argument)
        return argument and (ctypes.c_void_p * len(argument))(*map(converted, argument))

    if getattr(library(), name)(*map(converted, (parts, *arguments))):
        raise MemoryError(f"There is not enough memory for the kernel {name}.")
