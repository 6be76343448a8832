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
from farzi.summary.recipe import FEW_CANDIDATES, SAMPLED_FROM

DENSE_ELEMENTS = 1 << 26  # No more probabilities than this are held at once.
_STEPS, _LR = 60, 0.05
_BATCH_STEPS, _BATCH_LR, _BATCH_POSITIONS = 120, 0.01, 1024
_ROW_STEPS, _ROW_LR, _ROW_POSITIONS = 16, 0.1, 256
_TOO_MANY_TIMES, _NOTICEABLE = 3, 0.01
_BITE, _SMALLEST_BITE, _EXCESS_WEIGHT = 2, 0.001, 0.01
_LIKELIEST, _GROUP = 8, 64


def polished(
    latent: Tensor, decoder: Tensor, wanted: Logits, shares: Tensor, near: bool = False
) -> tuple[Tensor, Tensor]:
    """Lower the cross-entropy of `latent @ decoder` for `wanted`, whose mean is about `shares`.

    A large catalogue's factors that are `near` already would gain too little for the time.
    """
    rows, columns = (x.contiguous().clone().requires_grad_() for x in (latent, decoder.T))
    if len(rows) * len(columns) <= DENSE_ELEMENTS:
        fit = _Fit.of(rows, columns, wanted)
        excess = _excess(rows, columns, fit)
        descend([rows, columns], lambda: fit.loss() + excess(), _STEPS, _LR)
        return rows.detach(), columns.detach().T.contiguous()
    if not near or len(columns) < SAMPLED_FROM:
        latent = _moved_together(latent, columns, wanted)
    if isinstance(wanted, CappedLogits):
        _meet_cap(latent, columns.detach(), wanted, shares)
    return latent, columns.detach().T.contiguous()


def _excess(rows: Tensor, columns: Tensor, fit: "_Fit") -> Callable[[], Tensor | float]:
    """Return a penalty on the logits that stay above the cap, where it at least halved a chance.

    Cross-entropy hardly minds a chance of a hundredth, which is enough to rank a token high.
    """
    if not isinstance(fit.wanted, CappedLogits):
        return lambda: 0.0
    free = fit.wanted.uncapped().dense().softmax(dim=1)
    at, tokens = ((free > _BITE * fit.targets) & (free > _SMALLEST_BITE)).nonzero().T
    most, top = fit.targets.max(dim=1)
    allowed = (_BITE * fit.targets[at, tokens] / most[at]).log()

    def penalty() -> Tensor:
        apart = columns.index_select(0, tokens) - columns.index_select(0, top[at])
        logits = (rows.index_select(0, at) * apart).sum(dim=1)
        return _EXCESS_WEIGHT / len(rows) * (logits - allowed).relu().sum()

    return penalty


def _moved_together(latent: Tensor, columns: Tensor, wanted: Logits) -> Tensor:
    """Fit `columns` in place, and return the latents, which are too many to visit often.

    They all move by one linear map of the teachers' states, so a batch teaches the others too.
    """
    random = np.random.default_rng(0)
    states = wanted.states / wanted.states.square().mean(dim=0).sqrt().clamp_min(1e-6)
    states /= 2 * states.shape[1] ** 0.5
    change = states.new_zeros(states.shape[1], latent.shape[1]).requires_grad_()

    def batch_loss() -> Tensor:
        batch = to_device(random.integers(len(latent), size=_BATCH_POSITIONS), latent.device)
        return _Fit.of(latent[batch] + states[batch] @ change, columns, wanted.at(batch)).loss()

    descend([change, columns], batch_loss, _BATCH_STEPS, _BATCH_LR)
    return latent + states @ change.detach()


def _meet_cap(latent: Tensor, columns: Tensor, wanted: CappedLogits, shares: Tensor) -> None:
    """Fit again, in place, each position that keeps a chance which the cap took out."""
    sampler, random = CandidateSampler(shares + 1e-12, FEW_CANDIDATES), np.random.default_rng(0)

    def fit(rows: Tensor, block: Tensor, likeliest: int) -> _Fit:
        among = None
        if len(columns) >= SAMPLED_FROM:
            sure = _likeliest(product(rows.detach(), columns.T), likeliest)
            among = sampler.draw(random).including(sure.ravel())
        return _Fit.of(rows, columns, wanted.at(block), among)

    every = torch.arange(len(latent), device=latent.device)
    over = [fit(latent[x], x, _LIKELIEST).overshoots() for x in every.split(_ROW_POSITIONS)]
    for block in filter(len, every[torch.cat(over)].split(_ROW_POSITIONS)):
        rows = latent[block].requires_grad_()
        descend([rows], fit(rows, block, 4 * _LIKELIEST).loss, _ROW_STEPS, _ROW_LR)
        latent[block] = rows.detach()


def _likeliest(logits: Tensor, count: int) -> Tensor:
    """Return what `topk` does, but several times as fast: search only the best groups."""
    width = logits.shape[1] // _GROUP
    best = logits[:, : _GROUP * width].unflatten(1, (_GROUP, width)).amax(dim=1)
    groups = best.topk(min(count, width))
    tokens = groups.indices[:, :, None] + width * torch.arange(_GROUP, device=logits.device)
    rest = torch.arange(_GROUP * width, logits.shape[1], device=logits.device)
    tokens = torch.cat([tokens.flatten(1), rest.expand(len(logits), -1)], dim=1)
    return tokens.gather(1, logits.gather(1, tokens).topk(count).indices)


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
