"""Reading distributions as inputs: `X @ E`, with no dense gradient made for `X` at each step."""

from typing import Any

import torch
from torch import Tensor

from farzi.engine.tape import current_tape
from farzi.losses.precision import product


def mix(distributions: Tensor, embedding: Tensor) -> Tensor:
    """Return `distributions @ embedding`, for shapes (..., vocabulary) and (vocabulary, width).

    The fast path needs `distributions` to be a constant or one of `unroll`'s data tensors.
    """
    tape = current_tape()
    memo, sink = tape.next_memo(distributions, embedding), tape.sink_of(distributions)
    if distributions.requires_grad and sink is None:
        return distributions @ embedding
    matrix = distributions.detach().reshape(-1, len(embedding))
    mixed: Tensor = _Product.apply(embedding, False, (matrix, memo, sink, tape))
    return mixed.view(*distributions.shape[:-1], -1)


def _times(matrix: Tensor, transposed: bool, factor: Tensor) -> Tensor:
    factor = factor.detach()
    return product(factor.T, matrix).T.contiguous() if transposed else product(matrix, factor)


class _Product(torch.autograd.Function):
    """`X @ factor`, or `X.T @ factor`. Each is the other's derivative."""

    @staticmethod
    def forward(ctx: Any, factor: Tensor, transposed: bool, call: Any) -> Tensor:
        matrix, memo, _, _ = call
        ctx.save_for_backward(factor)
        ctx.transposed, ctx.call = transposed, call
        mixed: Tensor = memo(lambda: _times(matrix, transposed, factor))
        return mixed.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        (factor,) = ctx.saved_tensors
        matrix, _, sink, tape = ctx.call
        if not tape.reversing:
            return _Product.apply(upstream, not ctx.transposed, ctx.call), None, None
        if sink is not None:
            sink.add_product(*((factor, upstream) if ctx.transposed else (upstream, factor)))
        return _times(matrix, not ctx.transposed, upstream), None, None
