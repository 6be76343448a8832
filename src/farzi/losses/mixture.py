"""Reading distributions as inputs: `X @ E`, with no dense gradient made for `X` at each step."""

from typing import Any

import torch
from torch import Tensor

from farzi.engine.tape import current_tape
from farzi.native import calls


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


def _narrow_product(left: Tensor, right: Tensor) -> Tensor:
    (rows, depth), columns = left.shape, right.shape[1]
    product = right.new_empty(rows, columns)
    if columns % calls.VECTOR or depth != len(right) or not calls.handles(left, right):
        return torch.mm(left, right, out=product)  # With `out`, autocast leaves its type alone.
    stored, strides = (left.T, (1, rows)) if left.T.is_contiguous() else (left, (depth, 1))
    sizes = rows, columns, depth
    calls.call("narrow_product", rows * right.numel(), *sizes, *strides, stored, right, product)
    return product


class _Product(torch.autograd.Function):
    """`X @ factor`, or `X.T @ factor`. Each is the other's derivative."""

    @staticmethod
    def forward(ctx: Any, factor: Tensor, transposed: bool, call: Any) -> Tensor:
        matrix, memo, _, _ = call
        ctx.save_for_backward(factor)
        ctx.transposed, ctx.call = transposed, call
        product: Tensor = memo(lambda: _narrow_product(matrix.T if transposed else matrix, factor))
        return product.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        (factor,) = ctx.saved_tensors
        matrix, _, sink, tape = ctx.call
        if not tape.reversing:
            return _Product.apply(upstream, not ctx.transposed, ctx.call), None, None
        if sink is not None:
            sink.add_product(*((factor, upstream) if ctx.transposed else (upstream, factor)))
        return _narrow_product(matrix if ctx.transposed else matrix.T, upstream), None, None
