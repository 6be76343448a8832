"""The vocabulary head: a twice-differentiable cross-entropy that never holds all its logits."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from farzi.engine import kernels, native
from farzi.engine.tape import current_tape


def plain_cross_entropy(
    hidden: Tensor, embedding: Tensor, targets: Tensor, weight: Tensor
) -> Tensor:
    """`cross_entropy` in ordinary operations: the reference for tests of the fast path."""
    logits = hidden @ embedding.T
    if targets.is_floating_point():
        matched = (logits * targets).sum(dim=-1)
    else:
        matched = logits.gather(-1, targets[..., None])[..., 0]
    return ((logits.logsumexp(dim=-1) - matched) * weight).sum()


def cross_entropy(hidden: Tensor, embedding: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
    """The weighted sum of the cross-entropies of `softmax(hidden @ embedding.T)`.

    Args:
        hidden: (..., width).
        embedding: (vocabulary, width).
        targets: token indices (...), or distributions (..., vocabulary) that sum to one.
        weight: (...), each position's share of the loss.

    Targets that need a gradient take the fast path inside `unroll`, when they are one of its data
    tensors, unchanged. Otherwise they, like a weight that needs one, take the plain path.
    """
    tape = current_tape()
    memo, sink = tape.next_memo(), tape.sink_of(targets)
    if weight.requires_grad or (targets.requires_grad and sink is None):
        return plain_cross_entropy(hidden, embedding, targets, weight)
    hidden, weight = hidden.reshape(-1, hidden.shape[-1]), weight.reshape(-1)
    targets = targets.detach()
    targets = (
        targets.reshape(-1, len(embedding)) if targets.is_floating_point() else targets.ravel()
    )
    backend = native if native.handles(hidden, embedding, targets, weight) else kernels
    with torch.no_grad():
        result = memo(lambda: backend.first_order(hidden, embedding, targets, weight))
    loss: Tensor = _Loss.apply(hidden, embedding, (targets, weight, result, sink, tape, backend))
    return loss


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, embedding: Tensor, call: Any) -> Tensor:
        ctx.save_for_backward(hidden, embedding)
        ctx.call = call
        result: kernels.FirstOrder = call[2]
        return result.loss.clone()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, Tensor, None]:
        hidden, embedding = ctx.saved_tensors
        _, weight, _, sink, tape, _ = ctx.call
        if sink is not None and tape.reversing:  # Reached if the loss is transformed non-linearly.
            sink.add_product(hidden * (-scale * weight[:, None]), embedding)
        for_hidden, for_embedding = _Gradient.apply(hidden, embedding, ctx.call)
        return scale * for_hidden, scale * for_embedding, None


class _Gradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, embedding: Tensor, call: Any) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(hidden, embedding)
        ctx.call = call
        result: kernels.FirstOrder = call[2]
        return result.hidden.detach(), result.embedding.detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *direction: Tensor) -> tuple[Tensor, Tensor, None]:
        hidden, embedding = ctx.saved_tensors
        targets, weight, result, sink, _, backend = ctx.call
        for_hidden, for_embedding = backend.second_order(
            hidden,
            embedding,
            targets,
            weight,
            result.normalizer,
            (direction[0], direction[1]),
            None if sink is None else sink.rows(),
        )
        return for_hidden, for_embedding, None
