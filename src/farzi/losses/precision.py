"""How large products are computed: in the type and by the library that suit the processor."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple

import torch
from torch import Tensor

FEWEST_TOKENS, FEWEST_STEPS = 1024, 100
"""A smaller head, or a shorter training, takes too little time to be worth rounding."""
_FEWEST_OPERATIONS = 1 << 21  # A smaller product is quicker without oneDNN's set-up.
_CPU = torch.cpu.get_capabilities()
_ONEDNN = torch.backends.mkldnn.is_available() and bool(_CPU.get("avx2"))


class Training(NamedTuple):
    """A plain training, which needs gradients alone, and does not need them exact."""

    steps: int

    def dtype(self, table: Tensor) -> torch.dtype:
        """Return the type in which to multiply by this table."""
        large = len(table) >= FEWEST_TOKENS and self.steps >= FEWEST_STEPS
        usual = table.is_cpu and table.dtype == torch.float32
        return torch.bfloat16 if large and usual and has_bfloat16() else table.dtype


plain_training: ContextVar[Training | None] = ContextVar("plain_training", default=None)


@contextmanager
def training(steps: int) -> Iterator[None]:
    """Mark the block as a plain training of so many steps. Meta-gradients never are."""
    token = plain_training.set(Training(steps))
    try:
        yield
    finally:
        plain_training.reset(token)


def rounded(rows: Tensor) -> AbstractContextManager[object]:
    """Round the block's products with `rows` (count, width) as a plain training does its head's."""
    training = plain_training.get()
    if training and training.dtype(rows) != rows.dtype:
        return torch.autocast("cpu", torch.bfloat16)
    return nullcontext()


def has_bfloat16() -> bool:
    """Tell whether bfloat16 is the faster: with Intel's AMX, or with AMD's AVX512-BF16."""
    fast = _CPU.get("amx_bf16") or (_CPU.get("avx512_bf16") and _CPU.get("sse4a"))
    return bool(fast) and os.environ.get("FARZI_BFLOAT16") != "0"


def product(left: Tensor, right: Tensor, scratch: Tensor | None = None) -> Tensor:
    """Return `left @ right` with no gradient, whatever autocast says. It may lie in `scratch`.

    In float32, oneDNN is up to twice as fast as the library that `@` calls.
    """
    large = len(left) * right.numel() >= _FEWEST_OPERATIONS
    if _ONEDNN and large and left.is_cpu and left.dtype == right.dtype == torch.float32:
        weight = right.T if right.is_contiguous() else right.T.contiguous()
        result: Tensor = torch.ops.mkldnn._linear_pointwise(left, weight, None, "none", [], "")
        return result
    out = left.new_empty(len(left), right.shape[1]) if scratch is None else scratch[: len(left)]
    return torch.mm(left, right, out=out)
