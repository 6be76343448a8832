"""The vocabulary head: a twice-differentiable cross-entropy that never holds all its logits."""

from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from farzi.engine.tape import Sink, Tape, current_tape
from farzi.losses import kernels, native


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


def cross_entropy(hidden: Tensor, embedding: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
    """Return the weighted sum of the cross-entropies of `softmax(hidden @ embedding.T)`.

    Args:
        hidden: (..., width).
        embedding: (vocabulary, width).
        targets: token indices (...), or distributions (..., vocabulary) that sum to one.
        weight: (...), each position's share of the loss.

    Targets that need a gradient take the fast path inside `unroll`, when they are one of its data
    tensors, unchanged. Otherwise they, like a weight that needs one, take the plain path.
    """
    tape = current_tape()
    memo, sink = tape.next_memo(hidden, embedding, targets, weight), tape.sink_of(targets)
    if weight.requires_grad or (targets.requires_grad and sink is None):
        return plain_cross_entropy(hidden, embedding, targets, weight)
    hidden, weight = hidden.reshape(-1, hidden.shape[-1]), weight.reshape(-1)
    targets = targets.detach()
    targets = (
        targets.reshape(-1, len(embedding)) if targets.is_floating_point() else targets.ravel()
    )
    backend = _backend(hidden, embedding, targets, weight)
    with torch.no_grad():
        result = memo(lambda: backend.first_order(hidden, embedding, targets, weight))
    loss: Tensor = _Loss.apply(
        hidden, embedding, _Call(targets, weight, result, sink, tape, backend)
    )
    return loss


def factored_cross_entropy(
    hidden: Tensor, embedding: Tensor, latent: Tensor, decoder: Tensor, weight: Tensor
) -> Tensor:
    """Return `cross_entropy` for the constant targets `softmax(latent @ decoder)`.

    Neither the logits nor the targets are held whole. The result can be differentiated once only.
    `embedding` may have more rows than `decoder` has columns, and their targets are zero.
    """
    loss: Tensor = _FactoredLoss.apply(hidden, embedding, latent, decoder, weight)
    return loss


def widened(distributions: Tensor, columns: int) -> Tensor:
    """Append columns of zeros. If none is needed, the result is the very tensor that was given."""
    missing = columns - distributions.shape[-1]
    return torch.nn.functional.pad(distributions, (0, missing)) if missing else distributions


def _backend(*arguments: Tensor) -> ModuleType:
    return native if native.handles(*arguments) else kernels


class _Call(NamedTuple):
    targets: Tensor
    weight: Tensor
    result: kernels.FirstOrder
    sink: Sink | None
    tape: Tape
    backend: ModuleType


class _FactoredLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, embedding: Tensor, latent: Tensor, decoder: Tensor, weight: Tensor
    ) -> Tensor:
        arguments = hidden, embedding, latent, decoder, weight
        backend = native if native.handles_factors(*arguments) else kernels
        result: kernels.FirstOrder = backend.factored_first_order(*arguments)
        ctx.save_for_backward(result.hidden, result.embedding)
        return result.loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        for_hidden, for_embedding = ctx.saved_tensors
        return scale * for_hidden, scale * for_embedding, None, None, None


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, embedding: Tensor, call: _Call) -> Tensor:
        ctx.save_for_backward(hidden, embedding)
        ctx.call = call
        return call.result.loss.clone()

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
    def forward(ctx: Any, hidden: Tensor, embedding: Tensor, call: _Call) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(hidden, embedding)
        ctx.call = call
        return call.result.hidden.detach(), call.result.embedding.detach()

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
