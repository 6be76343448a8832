"""The vocabulary head: a twice-differentiable cross-entropy that never holds all its logits."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from farzi.engine.tape import Sink, Tape, current_tape
from farzi.losses import kernels
from farzi.losses.kernels import HeadTargets


def plain_cross_entropy(
    hidden: Tensor, embedding: Tensor, targets: Tensor, weight: Tensor
) -> Tensor:
    """Compute `cross_entropy` in ordinary operations, as the reference for the fast path."""
    logits = hidden @ embedding.T
    if targets.is_floating_point():
        matched = (logits * targets.reshape(logits.shape)).sum(dim=-1)
    else:
        matched = logits.gather(-1, targets[..., None])[..., 0]
    return ((logits.logsumexp(dim=-1) - matched) * weight).sum()


def cross_entropy(
    hidden: Tensor, embedding: Tensor, targets: HeadTargets, weight: Tensor
) -> Tensor:
    """Return the weighted sum of the cross-entropies of `softmax(hidden @ embedding.T)`.

    Args:
        hidden: (..., width).
        embedding: (vocabulary, width).
        targets: token indices (...), distributions (..., vocabulary), or constant `Factors`.
        weight: (...), each position's share of the loss.

    Distributions that need a gradient take the fast path inside `unroll`, when they are one of its
    data tensors, unchanged. Otherwise they, like a weight that needs one, take the plain path.
    """
    tape, sink = current_tape(), None
    memo = tape.next_memo(
        hidden, embedding, weight, *[targets] if isinstance(targets, Tensor) else targets
    )
    if isinstance(targets, Tensor):
        sink = tape.sink_of(targets)
        if weight.requires_grad or (targets.requires_grad and sink is None):
            return plain_cross_entropy(hidden, embedding, targets, weight)
        targets = targets.detach().reshape(-1, *targets.shape[-1:] * targets.is_floating_point())
    hidden, weight = hidden.reshape(-1, hidden.shape[-1]), weight.reshape(-1)
    with torch.no_grad():
        result = memo(lambda: kernels.first_order(hidden, embedding, targets, weight))
    loss: Tensor = _Loss.apply(hidden, embedding, _Call(targets, weight, result, sink, tape))
    return loss


class _Call(NamedTuple):
    targets: HeadTargets
    weight: Tensor
    result: kernels.FirstOrder
    sink: Sink | None
    tape: Tape


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, embedding: Tensor, call: _Call) -> Tensor:
        ctx.save_for_backward(hidden, embedding)
        ctx.call = call
        return call.result.loss.clone()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, Tensor, None]:
        hidden, embedding = ctx.saved_tensors
        _, weight, _, sink, tape = ctx.call
        if sink is not None and tape.reversing:  # Reached if the loss is transformed non-linearly.
            sink.add_product(hidden * (-scale * weight[:, None]), embedding)
        for_hidden, for_embedding = _Gradient.apply(hidden, embedding, ctx.call)
        return scale * for_hidden, scale * for_embedding, None


class _Gradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, embedding: Tensor, call: _Call) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(hidden, embedding)
        ctx.call = call
        return call.result.hidden.detach(), call.result.embedding.detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *direction: Tensor) -> tuple[Tensor, Tensor, None]:
        hidden, embedding = ctx.saved_tensors
        targets, weight, _, sink, _ = ctx.call
        steps, rows = (direction[0], direction[1]), sink and sink.rows()
        return *kernels.second_order(hidden, embedding, targets, weight, steps, rows), None
