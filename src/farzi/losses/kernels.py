"""Cross-entropy over a vocabulary, and its Hessian-vector product, a block of rows at a time.

With hidden states `h` (rows, width), embeddings `E` (vocabulary, width), targets `X` and row
weights `w`, the loss is `Σ w·(logsumexp(L) - X·L)` for `L = hEᵀ`. No function here holds more
than two blocks of `L`. Targets are token indices (rows,) or distributions (rows, vocabulary).
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

_CPU_BLOCK_ELEMENTS = 1 << 18  # For each thread: 1 MB, which stays in cache.
_GPU_BLOCK_ELEMENTS = 1 << 26  # 256 MB: a GPU wants few, large launches.
_FEWEST_ROWS = 64  # Below this, reading E costs more than the arithmetic.


class FirstOrder(NamedTuple):
    """A loss with its gradients, and what its second derivative reuses."""

    loss: Tensor
    normalizer: Tensor  # (rows, 1): logsumexp(L)
    hidden: Tensor  # the gradient for h
    embedding: Tensor  # the gradient for E


def block_rows(vocabulary: int, device: torch.device) -> int:
    """Return how many rows of logits to hold at once."""
    on_cpu = device.type == "cpu"
    elements = _CPU_BLOCK_ELEMENTS * torch.get_num_threads() if on_cpu else _GPU_BLOCK_ELEMENTS
    return max(_FEWEST_ROWS, elements // vocabulary // 16 * 16)


def _blocks(hidden: Tensor, vocabulary: int) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield each block's rows, with two scratch matrices of its shape."""
    rows = len(hidden)
    size = max(1, min(rows, block_rows(vocabulary, hidden.device)))
    scratch = hidden.new_empty(2, size, vocabulary)
    for start in range(0, rows, size):
        count = min(size, rows - start)
        yield slice(start, start + count), scratch[0, :count], scratch[1, :count]


def _subtract_targets(probabilities: Tensor, targets: Tensor) -> Tensor:
    if targets.is_floating_point():
        return probabilities.sub_(targets)
    index = targets[:, None]
    return probabilities.scatter_add_(1, index, probabilities.new_full(index.shape, -1))


def first_order(hidden: Tensor, embedding: Tensor, targets: Tensor, weight: Tensor) -> FirstOrder:
    """Compute the loss with both of its gradients, in three products."""
    weight = weight[:, None]
    weighted = hidden * weight
    normalizer, matched = hidden.new_empty(2, len(hidden), 1)
    hidden_gradient = hidden.new_empty(hidden.shape)
    embedding_gradient = embedding.new_zeros(embedding.shape)
    for rows, logits, scratch in _blocks(hidden, len(embedding)):
        torch.mm(hidden[rows], embedding.T, out=logits)
        if targets.is_floating_point():
            torch.mul(logits, targets[rows], out=scratch)
            torch.sum(scratch, dim=1, keepdim=True, out=matched[rows])
        else:
            torch.gather(logits, 1, targets[rows, None], out=matched[rows])
        top = logits.amax(dim=1, keepdim=True)
        total = logits.sub_(top).exp_().sum(dim=1, keepdim=True)
        torch.add(top, total.log(), out=normalizer[rows])
        residual = _subtract_targets(logits.mul_(total.reciprocal_()), targets[rows])  # P - X
        torch.mm(residual, embedding, out=hidden_gradient[rows])
        embedding_gradient.addmm_(residual.T, weighted[rows])
    loss = ((normalizer - matched) * weight).sum()
    return FirstOrder(loss, normalizer, hidden_gradient.mul_(weight), embedding_gradient)


def factored_first_order(
    hidden: Tensor, embedding: Tensor, latent: Tensor, decoder: Tensor, weight: Tensor
) -> FirstOrder:
    """Compute `first_order` for the targets `softmax(latent @ decoder)`, a block at a time.

    `embedding` may have more rows than `decoder` has columns, and their targets are zero.
    """
    loss, normalizer = hidden.new_zeros(()), hidden.new_empty(len(hidden), 1)
    for_hidden, for_embedding = torch.empty_like(hidden), torch.zeros_like(embedding)
    size, spare = block_rows(len(embedding), hidden.device), len(embedding) - decoder.shape[1]
    for first in range(0, len(hidden), size):
        rows = slice(first, first + size)
        targets = torch.nn.functional.pad((latent[rows] @ decoder).softmax(dim=-1), (0, spare))
        block = first_order(hidden[rows], embedding, targets, weight[rows])
        normalizer[rows], for_hidden[rows] = block.normalizer, block.hidden
        loss += block.loss
        for_embedding += block.embedding
    return FirstOrder(loss, normalizer, for_hidden, for_embedding)


def second_order(
    hidden: Tensor,
    embedding: Tensor,
    targets: Tensor,
    weight: Tensor,
    normalizer: Tensor,
    direction: tuple[Tensor, Tensor],
    target_gradient: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Compute the Hessian times `direction = (dh, dE)`, in seven products.

    With `dL = dh·Eᵀ + h·dEᵀ`, `R = P - X` and `Q = P⊙(dL - Σ P⊙dL)`, the result is
    `w(QE + R·dE)` for `h` and `Qᵀ(wh) + Rᵀ(w·dh)` for `E`. The part for `X` is `-w·dL`, which is
    added to `target_gradient` in place.
    """
    hidden_step, embedding_step = direction
    weight = weight[:, None]
    left = torch.cat([hidden_step, hidden], dim=1)
    right = torch.cat([embedding, embedding_step], dim=1)
    weighted, weighted_step = hidden * weight, hidden_step * weight
    for_hidden = hidden.new_empty(hidden.shape)
    for_embedding = embedding.new_zeros(embedding.shape)
    for rows, probabilities, change in _blocks(hidden, len(embedding)):
        torch.mm(left[rows], right.T, out=change)  # dL
        if target_gradient is not None:
            target_gradient[rows].addcmul_(change, weight[rows], value=-1)
        torch.mm(hidden[rows], embedding.T, out=probabilities).sub_(normalizer[rows]).exp_()
        mean = change.mul_(probabilities).sum(dim=1, keepdim=True)
        change.addcmul_(probabilities, mean, value=-1)  # Q
        residual = _subtract_targets(probabilities, targets[rows])
        torch.mm(change, embedding, out=for_hidden[rows]).addmm_(residual, embedding_step)
        for_embedding.addmm_(change.T, weighted[rows]).addmm_(residual.T, weighted_step[rows])
    return for_hidden.mul_(weight), for_embedding
