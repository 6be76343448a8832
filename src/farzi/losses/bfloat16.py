"""When the head's products are rounded to bfloat16 (`native/bfloat16.c`), which is far faster.

That is in plain training, on processors with Intel's matrix units, unless `FARZI_BFLOAT16=0`.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

from farzi.native import calls

FEWEST_TOKENS, FEWEST_STEPS = 4096, 100
"""A smaller head, or a shorter training, takes too little time to be worth rounding."""

_allowed = ContextVar("bfloat16", default=False)


def available() -> bool:
    """Tell whether this machine has the matrix units, and may use them."""
    kernels = None if os.environ.get("FARZI_BFLOAT16") == "0" else calls.library()
    return kernels is not None and bool(kernels.has_bfloat16())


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
