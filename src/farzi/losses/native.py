"""The functions of `kernels.py` in C (`native/head.c`), for float32 on a CPU."""

import torch
from torch import Tensor

from farzi.losses import bfloat16
from farzi.losses.kernels import FirstOrder
from farzi.native import calls

_WIDEST = 288  # Beyond this the products dominate, and PyTorch's are as fast.


def handles(hidden: Tensor, embedding: Tensor, targets: Tensor, weight: Tensor) -> bool:
    """Tell whether these are sound arguments for the C code, which checks nothing."""
    if targets.is_floating_point():
        return targets.shape == (len(hidden), len(embedding)) and _fit(
            hidden, embedding, weight, targets
        )
    if not (targets.is_cpu and targets.dtype == torch.int64 and targets.shape == weight.shape):
        return False
    if not _fit(hidden, embedding, weight):
        return False
    lowest, highest = torch.aminmax(targets)
    return int(lowest) >= 0 and int(highest) < len(embedding)


def handles_factors(
    hidden: Tensor, embedding: Tensor, latent: Tensor, decoder: Tensor, weight: Tensor
) -> bool:
    """Tell the same as `handles`, for factored targets."""
    shaped = latent.shape == (len(hidden), len(decoder)) and decoder.shape[1] <= len(embedding)
    return shaped and _fit(hidden, embedding, weight, latent, decoder)


def first_order(hidden: Tensor, embedding: Tensor, targets: Tensor, weight: Tensor) -> FirstOrder:
    """Compute `kernels.first_order` in C."""
    return _first_order(hidden, embedding, weight, _whole(targets))


def factored_first_order(
    hidden: Tensor, embedding: Tensor, latent: Tensor, decoder: Tensor, weight: Tensor
) -> FirstOrder:
    """Compute `kernels.factored_first_order` in C."""
    return _first_order(hidden, embedding, weight, (None, None, latent, decoder, *decoder.shape))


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
    gradients = hidden.new_empty(hidden.shape), embedding.new_empty(embedding.shape)
    rest = *_whole(targets), *direction, normalizer, None, *gradients, target_gradient
    _run("cross_entropy", hidden, embedding, weight, *rest)
    return gradients


def _fit(hidden: Tensor, embedding: Tensor, weight: Tensor, *others: Tensor) -> bool:
    rows, width = hidden.shape
    shaped = width <= _WIDEST and embedding.shape[1] == width and weight.shape == (rows,)
    return shaped and calls.handles(hidden, embedding, weight, *others)


def _whole(targets: Tensor) -> tuple[calls.Argument, ...]:
    """Return the arguments that describe targets with no factors."""
    return *((None, targets) if targets.is_floating_point() else (targets, None)), None, None, 0, 0


def _first_order(
    hidden: Tensor, embedding: Tensor, weight: Tensor, targets: tuple[calls.Argument, ...]
) -> FirstOrder:
    normalizer, matched = hidden.new_empty(len(hidden), 1), hidden.new_empty(len(hidden))
    gradients = hidden.new_empty(hidden.shape), embedding.new_empty(embedding.shape)
    results = normalizer, matched, *gradients
    tokens, distributions, *factors = targets
    if distributions is None and bfloat16.suits(embedding):
        _run("bfloat16_cross_entropy", hidden, embedding, weight, tokens, *factors, *results)
    else:
        _run("cross_entropy", hidden, embedding, weight, *targets, None, None, *results, None)
    return FirstOrder(((normalizer[:, 0] - matched) * weight).sum(), normalizer, *gradients)


def _run(
    kernel: str, hidden: Tensor, embedding: Tensor, weight: Tensor, *rest: calls.Argument
) -> None:
    # Each thread sums a gradient of its own for the whole table, so it needs many rows.
    operations = len(hidden) * min(embedding.numel(), 1 << 12)
    sizes = *hidden.shape, len(embedding)
    calls.call(kernel, operations, *sizes, hidden, embedding, weight, *rest)
