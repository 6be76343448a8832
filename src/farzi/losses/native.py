"""The vocabulary kernels in C (`head.c`), for float32 on a CPU. `kernels.py` gives the equations.

They are used where a C compiler is found, unless `FARZI_NATIVE=0`.
"""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from farzi.losses.compiler import load_library
from farzi.losses.kernels import FirstOrder

_COLUMNS, _WHOLE = 16, 48  # The width is padded to the first; rows and vocabulary to the second.
_BLOCK_ROWS = 48
_FEWEST_PRODUCTS = 1 << 23  # for a thread of its own
_WIDEST = 288  # Beyond this the products dominate, and PyTorch's are as fast.


class _Head(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("rows", "width", "vocabulary", "padded", "block")),
        *((name, ctypes.c_void_p) for name in ("weight", "tokens", "distributions", "normalizer")),
        *((name, ctypes.c_void_p) for name in ("for_hidden", "for_embedding", "scratch")),
    )


@cache
def library() -> ctypes.CDLL | None:
    """Return the compiled kernels, or None where they are not used."""
    if os.environ.get("FARZI_NATIVE") == "0":
        return None
    return load_library(Path(__file__).with_name("head.c"))


def handles(hidden: Tensor, embedding: Tensor, targets: Tensor, weight: Tensor) -> bool:
    """Tell whether these are sound arguments for the C code, which checks nothing."""
    rows, width = hidden.shape
    floats = [hidden, embedding, weight, *([targets] if targets.is_floating_point() else [])]
    if not all(x.is_cpu and x.dtype == torch.float32 for x in floats) or not targets.is_cpu:
        return False
    if not (rows and width <= _WIDEST and embedding.shape[1] == width and weight.shape == (rows,)):
        return False
    if targets.is_floating_point():
        return targets.shape == (rows, len(embedding)) and library() is not None
    if targets.shape != (rows,) or targets.dtype != torch.int64:
        return False
    lowest, highest = torch.aminmax(targets)
    return int(lowest) >= 0 and int(highest) < len(embedding) and library() is not None


def first_order(hidden: Tensor, embedding: Tensor, targets: Tensor, weight: Tensor) -> FirstOrder:
    """Compute `kernels.first_order` in C."""
    normalizer, matched = hidden.new_empty(2, len(hidden), 1)
    states, table = _padded(hidden), _padded(embedding)
    weighted, panels = _padded(hidden * weight[:, None]), _panels(table)
    gradients = _run(
        "first_order",
        (hidden, embedding, targets, weight, normalizer),
        lambda row: (states[row:], weighted[row:], panels, table, matched[row:]),
    )
    return FirstOrder(((normalizer - matched)[:, 0] * weight).sum(), normalizer, *gradients)


def handles_factors(
    hidden: Tensor, embedding: Tensor, latent: Tensor, decoder: Tensor, weight: Tensor
) -> bool:
    """Tell the same as `handles`, for factored targets."""
    return (
        all(x.is_cpu and x.dtype == torch.float32 for x in (latent, decoder))
        and latent.shape == (len(hidden), len(decoder))
        and 0 < decoder.shape[1] <= len(embedding)
        and handles(hidden, embedding, torch.zeros(len(hidden), dtype=torch.int64), weight)
    )


def factored_first_order(
    hidden: Tensor, embedding: Tensor, latent: Tensor, decoder: Tensor, weight: Tensor
) -> FirstOrder:
    """Compute `kernels.factored_first_order` in C."""
    normalizer, matched = hidden.new_empty(2, len(hidden), 1)
    states, table = _padded(hidden), _padded(embedding)
    weighted, panels = _padded(hidden * weight[:, None]), _panels(table)
    rows, (rank, known) = _padded(latent), decoder.shape
    columns = torch.nn.functional.pad(decoder, (0, len(table) - known, 0, rows.shape[1] - rank))
    columns = columns.reshape(len(columns), -1, _COLUMNS).transpose(0, 1).contiguous()
    sizes = torch.tensor([rows.shape[1], known])
    gradients = _run(
        "factored_first_order",
        (hidden, embedding, None, weight, normalizer),
        lambda row: (
            *(states[row:], weighted[row:], panels, table, matched[row:]),
            *(rows[row:], columns, sizes),
        ),
    )
    return FirstOrder(((normalizer - matched)[:, 0] * weight).sum(), normalizer, *gradients)


def second_order(
    hidden: Tensor,
    embedding: Tensor,
    targets: Tensor,
    weight: Tensor,
    normalizer: Tensor,
    direction: tuple[Tensor, Tensor],
    target_gradient: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Compute `kernels.second_order` in C."""
    states, table, table_step = _padded(hidden), _padded(embedding), _padded(direction[1])
    weighted, weighted_step = (_padded(x * weight[:, None]) for x in (hidden, direction[0]))
    both = torch.cat([_padded(direction[0]), states], dim=1)
    panels, both_panels = _panels(table), _panels(torch.cat([table, table_step], dim=1))
    return _run(
        "second_order",
        (hidden, embedding, targets, weight, normalizer),
        lambda row: (
            *(states[row:], weighted[row:], panels, table),
            *(both[row:], weighted_step[row:], both_panels, table_step),
            None if target_gradient is None else target_gradient[row:],
        ),
    )


def _run(
    name: str,
    call: tuple[Tensor, Tensor, Tensor | None, Tensor, Tensor],
    arguments: Callable[[int], tuple[Tensor | None, ...]],
) -> tuple[Tensor, Tensor]:
    """Share the rows among PyTorch's number of threads. Returns the results for `h` and `E`."""
    hidden, embedding, targets, weight, normalizer = call
    (rows, width), vocabulary = hidden.shape, len(embedding)
    targets, weight = None if targets is None else targets.contiguous(), weight.contiguous()
    threads = max(1, min(torch.get_num_threads(), rows * embedding.numel() // _FEWEST_PRODUCTS))
    share = _rounded(-(-rows // threads), _WHOLE)
    padded, wide = _rounded(vocabulary, _WHOLE), _rounded(width, _COLUMNS)
    for_hidden = hidden.new_zeros(_rounded(rows, _WHOLE), wide)

    def work(row: int) -> Tensor:
        for_embedding = hidden.new_zeros(padded, wide)
        scratch = hidden.new_empty(2 * _BLOCK_ROWS, padded + _COLUMNS)
        own = None if targets is None else targets[row:]
        kinds = (None, own) if own is not None and own.is_floating_point() else (own, None)
        tensors = weight[row:], *kinds, normalizer[row:], for_hidden[row:], for_embedding, scratch
        sizes = min(share, rows - row), wide, vocabulary, padded, _BLOCK_ROWS
        head = _Head(*sizes, *map(_address, tensors))
        getattr(library(), name)(ctypes.byref(head), *map(_address, arguments(row)))
        return for_embedding

    others = [_pool(os.getpid()).submit(work, row) for row in range(share, rows, share)]
    try:
        for_embedding = work(0)
    finally:
        parts = [other.result() for other in others]
    for part in parts:
        for_embedding += part
    return for_hidden[:rows, :width] * weight[:, None], for_embedding[:vocabulary, :width]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, as threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), f"farzi-{process}")


def _address(tensor: Tensor | None) -> Any:
    return ctypes.c_void_p(None if tensor is None else tensor.data_ptr())


def _rounded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _padded(matrix: Tensor) -> Tensor:
    rows, width = matrix.shape
    return torch.nn.functional.pad(matrix, (0, -width % _COLUMNS, 0, -rows % _WHOLE)).contiguous()


def _panels(table: Tensor) -> Tensor:
    return table.view(-1, _COLUMNS, table.shape[1]).mT.contiguous()
