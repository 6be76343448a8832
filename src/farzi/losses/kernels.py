"""Cross-entropy over a vocabulary, and its Hessian-vector product, a block of rows at a time.

With hidden states `h` (rows, width), embeddings `E` (vocabulary, width), targets `X` and row
weights `w`, the loss is `Σ w·(logsumexp(L) - X·L)` for `L = hEᵀ`. No function here holds all `L`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from farzi.losses.precision import plain_training, product

_CPU_ROWS, _CPU_ELEMENTS = (128, 256), 1 << 20  # Fewer rows read E too often, more leave the cache.
_ROUND = 64
_GPU_ELEMENTS = 1 << 26  # A GPU wants few, large launches.


class Factors(NamedTuple):
    """The targets `softmax(latent @ decoder)`. Any further rows of `E` have a target of zero."""

    latent: Tensor
    decoder: Tensor


HeadTargets = Tensor | Factors
"""A tensor holds token indices (rows,) or distributions (rows, vocabulary)."""


class FirstOrder(NamedTuple):
    """A loss, with its gradients for `h` and `E`."""

    loss: Tensor
    hidden: Tensor
    embedding: Tensor


def block_rows(vocabulary: int, device: torch.device) -> int:
    """Return how many rows of logits to hold at once."""
    fewest, most = _CPU_ROWS
    if device.type != "cpu":
        return max(fewest, _GPU_ELEMENTS // vocabulary)
    return torch.get_num_threads() * min(max(fewest, _CPU_ELEMENTS // vocabulary // 64 * 64), most)


def first_order(
    hidden: Tensor, embedding: Tensor, targets: HeadTargets, weight: Tensor
) -> FirstOrder:
    """Compute the loss with both of its gradients, in three products.

    Under `precision.training` the products may be rounded, and the loss itself is left as NaN.
    """
    count, training = len(hidden), plain_training.get()
    if training and hidden.is_cpu and isinstance(targets, Tensor) and targets.dim() == 1:
        spare = -count % _ROUND  # Real batches vary, and oneDNN keeps code for every shape.
        hidden, targets = pad(hidden, (0, 0, 0, spare)), pad(targets, (0, spare))
        weight = pad(weight, (0, spare))
    weight = weight[:, None]
    dtype = training.dtype(embedding) if training else hidden.dtype
    states, weighted, table = (x.to(dtype) for x in (hidden, hidden * weight, embedding))
    losses = torch.full_like(weight, torch.nan)
    for_hidden, for_table = torch.empty_like(hidden), embedding.new_zeros(embedding.T.shape)
    columns, block = table.T.contiguous(), _scratch(states, len(table), len(table))
    for rows, wanted in _blocks(states, len(table), targets):
        logits = product(states[rows], columns, block)
        if not training:
            losses[rows] = logits.logsumexp(dim=1, keepdim=True) - _matched(logits, wanted)
        residual = _subtract(torch.softmax(logits, 1, out=logits), wanted)
        for_hidden[rows] = product(residual, table)
        for_table += product(weighted[rows].T, residual)
    for_hidden = for_hidden.mul_(weight)[:count]
    return FirstOrder((losses * weight).sum(), for_hidden, for_table.T.contiguous())


def second_order(
    hidden: Tensor,
    embedding: Tensor,
    targets: HeadTargets,
    weight: Tensor,
    direction: tuple[Tensor, Tensor],
    target_gradient: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Compute the Hessian times `direction = (dh, dE)`, in seven products.

    With `P = softmax(L)`, `dL = dh·Eᵀ + h·dEᵀ`, `R = P - X` and `Q = P⊙(dL - Σ P⊙dL)`, that is
    `w(QE + R·dE)` for `h` and `Qᵀ(wh) + Rᵀ(w·dh)` for `E`. The part for `X` is `-w·dL`, which is
    added to `target_gradient` in place.
    """
    (hidden_step, embedding_step), weight = direction, weight[:, None]
    left, right = torch.cat([hidden_step, hidden], 1), torch.cat([embedding, embedding_step], 1)
    weighted, weighted_step = hidden * weight, hidden_step * weight
    for_hidden, for_table = torch.empty_like(hidden), embedding.new_zeros(embedding.T.shape)
    for rows, wanted in _blocks(hidden, len(embedding), targets):
        change = product(left[rows], right.T)  # dL
        if target_gradient is not None:
            target_gradient[rows].addcmul_(change, weight[rows], value=-1)
        chances = product(hidden[rows], embedding.T).softmax(dim=1)
        mean = change.mul_(chances).sum(dim=1, keepdim=True)
        change.addcmul_(chances, mean, value=-1)  # Q
        residual = _subtract(chances, wanted)
        for_hidden[rows] = product(change, embedding) + product(residual, embedding_step)
        for_table += product(weighted[rows].T, change) + product(weighted_step[rows].T, residual)
    return for_hidden.mul_(weight), for_table.T


def _blocks(
    hidden: Tensor, vocabulary: int, targets: HeadTargets
) -> Iterator[tuple[slice, Tensor]]:
    """Yield each block's rows, with their targets as indices or as distributions."""
    size = block_rows(vocabulary, hidden.device)
    if isinstance(targets, Factors):
        targets = Factors(*(each.to(hidden.dtype) for each in targets))
        block = _scratch(hidden, vocabulary, targets.decoder.shape[1])
    for rows in (slice(first, first + size) for first in range(0, len(hidden), size)):
        if isinstance(targets, Factors):
            logits = product(targets.latent[rows], targets.decoder, block)
            yield rows, torch.softmax(logits, 1, out=logits)
        else:
            kind = hidden.dtype if targets.is_floating_point() else torch.long
            yield rows, targets[rows].to(kind)


def _scratch(hidden: Tensor, vocabulary: int, columns: int) -> Tensor:
    """Return memory that every block reuses, since fresh pages cost as much as the products."""
    return hidden.new_empty(min(block_rows(vocabulary, hidden.device), len(hidden)), columns)


def _matched(logits: Tensor, targets: Tensor) -> Tensor:
    if targets.is_floating_point():
        return (logits[:, : targets.shape[1]] * targets).sum(dim=1, keepdim=True)
    return logits.gather(1, targets[:, None])


def _subtract(chances: Tensor, targets: Tensor) -> Tensor:
    if targets.is_floating_point():
        chances[:, : targets.shape[1]].sub_(targets)
        return chances
    chances[torch.arange(len(targets), device=targets.device), targets] -= 1
    return chances
