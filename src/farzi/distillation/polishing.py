"""Fitting a summary's factors to its teachers' distributions, which an SVD only comes near.

Under a cap this also takes out what the cap removed, since the SVD is of the teachers' plain mean.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from farzi.losses import precision
from farzi.losses.ensembles import CappedLogits
from farzi.losses.kernels import block_rows
from farzi.losses.logits import LinearLogits, Logits
from farzi.losses.precision import product
from farzi.losses.sampled import Candidates, CandidateSampler
from farzi.runtime.devices import to_device
from farzi.summary.recipe import LARGE_CATALOGUE

DENSE_ELEMENTS = 1 << 26  # No more probabilities than this are held at once.
_STEPS, _LR = 60, 0.05
_BATCH_STEPS, _BATCH_LRS, _BATCH_POSITIONS = 120, (0.01, 0.03), 1024
_ROW_STEPS, _ROW_LR, _ROW_POSITIONS = 16, 0.1, 256
_TOO_MANY_TIMES, _NOTICEABLE = 3, 0.01
_SAMPLED_FROM, _CANDIDATES, _LIKELIEST = 6000, 1024, 8


def polished(
    latent: Tensor, decoder: Tensor, wanted: Logits, shares: Tensor
) -> tuple[Tensor, Tensor]:
    """Lower the cross-entropy of `latent @ decoder` for `wanted`, whose mean is about `shares`."""
    rows, columns = (x.contiguous().clone().requires_grad_() for x in (latent, decoder.T))
    if len(rows) * len(columns) <= DENSE_ELEMENTS:
        descend([rows, columns], _Fit.of(rows, columns, wanted).loss, _STEPS, _LR)
        return rows.detach(), columns.detach().T.contiguous()
    random = np.random.default_rng(0)
    # The positions are too many to visit often. So they all move by one linear map of the teachers'
    # states, through which a batch teaches the others too.
    states = wanted.states / wanted.states.square().mean(dim=0).sqrt().clamp_min(1e-6)
    states /= 2 * states.shape[1] ** 0.5
    change = states.new_zeros(states.shape[1], latent.shape[1]).requires_grad_()

    def batch_loss() -> Tensor:
        batch = to_device(random.integers(len(latent), size=_BATCH_POSITIONS), latent.device)
        return _Fit.of(latent[batch] + states[batch] @ change, columns, wanted.at(batch)).loss()

    # Each token of a large catalogue comes up in few batches, and must move further in those.
    descend(
        [change, columns], batch_loss, _BATCH_STEPS, _BATCH_LRS[len(columns) >= LARGE_CATALOGUE]
    )
    latent, columns = latent + states @ change.detach(), columns.detach()
    if isinstance(wanted, CappedLogits):  # A cap bites at single positions, so those move alone.
        sampler, over = CandidateSampler(shares + 1e-12, _CANDIDATES), []
        for block in (every := torch.arange(len(latent), device=latent.device)).split(
            _ROW_POSITIONS
        ):
            among = None
            if len(columns) >= _SAMPLED_FROM:
                likeliest = product(latent[block], columns.T).topk(_LIKELIEST).indices
                among = sampler.draw(random).including(likeliest.ravel())
            over.append(_Fit.of(latent[block], columns, wanted.at(block), among).overshoots())
        for block in filter(len, every[torch.cat(over)].split(_ROW_POSITIONS)):
            rows = latent[block].requires_grad_()
            descend([rows], _Fit.of(rows, columns, wanted.at(block)).loss, _ROW_STEPS, _ROW_LR)
            latent[block] = rows.detach()
    return latent, columns.T.contiguous()


class _Fit(NamedTuple):
    """Some positions' factors, and the distributions that they are to give."""

    own: LinearLogits
    wanted: Logits
    targets: Tensor

    @classmethod
    def of(
        cls, rows: Tensor, columns: Tensor, wanted: Logits, among: Candidates | None = None
    ) -> "_Fit":
        own = LinearLogits(rows, None, columns)
        own, wanted = (own.among(among), wanted.among(among)) if among else (own, wanted)
        size = block_rows(wanted.width, rows.device)  # A block stays in the processor's cache.
        targets = rows.new_empty(len(rows), wanted.width)
        for block in (slice(first, first + size) for first in range(0, len(rows), size)):
            torch.softmax(wanted.at(block).dense(), 1, out=targets[block])
        return cls(own, wanted, targets)

    def loss(self) -> Tensor:
        count = len(self.targets)
        return self.own.cross_entropy(self.targets, self.targets.new_full((count,), 1 / count))

    @torch.no_grad()
    def overshoots(self) -> Tensor:
        """Tell for each position whether it keeps a noticeable chance that the cap took out."""
        assert isinstance(self.wanted, CappedLogits)
        uncapped = replace(self.wanted, slack=math.inf).dense().softmax(dim=1)
        chances = self.own.dense().softmax(dim=1).clamp_max_(uncapped)
        return chances.sub_(self.targets, alpha=_TOO_MANY_TIMES).amax(dim=1) > _NOTICEABLE


@torch.enable_grad()
def descend(tensors: list[Tensor], loss: Callable[[], Tensor], steps: int, lr: float) -> None:
    """Lower `loss` with Adam, in place, at a rate that falls to zero over the second half."""
    optimizer = torch.optim.Adam(tensors, betas=(0.9, 0.99), eps=1e-12, fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = lr * min(1, 2 * (1 - step / steps))
        optimizer.zero_grad()
        with precision.training(precision.FEWEST_STEPS):  # Rounding is far below a target's error.
            loss().backward()
        optimizer.step()
