"""When the head's products are rounded to bfloat16 (`native/bfloat16.c`), which is faster.

That is in plain training, with Intel's AMX or AMD's AVX512-BF16, unless `FARZI_BFLOAT16=0`.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

from farzi.native import calls

FEWEST_TOKENS, FEWEST_STEPS = 4096, 100
"""A smaller head, or a shorter training, takes too little time to be worth rounding."""

_UNITS = None, "AMX", "AVX512-BF16"
_allowed = ContextVar("bfloat16", default=False)


def units() -> str | None:
    """Name the instructions that this machine may use for such products, if it has any."""
    kernels = None if os.environ.get("FARZI_BFLOAT16") == "0" else calls.library()
    return None if kernels is None else _UNITS[kernels.bfloat16_units()]


def available() -> bool:
    """Tell whether this machine can round a head, and may."""
    return units() is not None


@contextmanager
def allowed(steps: int) -> Iterator[None]:
    """Let a training of so many steps round a large head. Meta-gradients never do."""
    token = _allowed.set(steps >= FEWEST_STEPS)
    try:
        yield
    finally:
        _allowed.reset(token)


def suits(embedding: Tensor) -> bool:
    """Tell whether a head that the float32 kernel handles is to be rounded here and now."""
    return _allowed.get() and len(embedding) >= FEWEST_TOKENS and available()
