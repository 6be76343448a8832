"""Factoring the teachers' predictions into a summary's `latent` and `decoder`."""

from typing import Literal

import torch
from torch import Tensor

from farzi.losses.head import cross_entropy
from farzi.losses.logits import LinearLogits, Logits
from farzi.runtime.devices import seeded

# Both are mean squared errors of a logit, weighted by each token's probability.
_AUTO_ERROR = 0.02  # what `rank: auto` allows
_NEGLIGIBLE_ERROR = 0.005

_POLISH_STEPS, _POLISH_LR = 60, 0.05
_POLISH_ELEMENTS = 1 << 26  # Polishing holds every probability, so more than these get none.
_DENSE_WIDTH = 256


def as_product(logits: Logits, rank: int | Literal["auto"]) -> tuple[Tensor, Tensor]:
    """Return `hidden` and `embedding` whose product `hidden @ embedding.T` is the logits.

    A linear head's are such a product already. Others are projected on their first few hundred
    singular vectors, or on `rank` of them if that is more.
    """
    if isinstance(logits, LinearLogits):
        return logits.states, logits.weight
    values = logits.states
    share = values[:: max(1, len(values) // 256)].softmax(dim=-1).mean(dim=0)
    centred = values - (values @ share)[:, None]
    width = min(max(_DENSE_WIDTH, 0 if rank == "auto" else rank), *values.shape)
    with seeded(0, values.device):
        basis, _, _ = torch.svd_lowrank(centred * share.sqrt(), width)
    return basis * len(values) ** 0.5, centred.T @ basis / len(values) ** 0.5


def factor(hidden: Tensor, embedding: Tensor, rank: int | Literal["auto"]) -> tuple[Tensor, Tensor]:
    """Return `latent` and `decoder` of this rank, whose product stands for `hidden @ embedding.T`.

    They come from an SVD in which each token's squared error counts by its mean probability, so
    that the rank is spent on likely tokens. `auto` takes the lowest rank at which the singular
    values left out give a small enough error.
    """
    share = _mean_distribution(hidden, embedding).double()
    states, centred = hidden.double(), embedding.double()
    centred = centred - share @ centred  # A shift of all logits changes no distribution.
    triangle = torch.linalg.qr(centred * share.sqrt()[:, None], mode="r").R
    basis, spectrum, _ = torch.linalg.svd(states @ triangle.T, full_matrices=False)
    errors = spectrum.square() / len(states)
    if rank == "auto":
        rank = max(1, int((errors.flip(0).cumsum(0) > _AUTO_ERROR).sum()))
    latent = basis[:, :rank] * len(states) ** 0.5
    decoder = latent.T @ states / len(states) @ centred.T
    # Give both factors one scale, so that one learning rate suits both.
    scale = decoder.std(dim=1).sqrt().clamp_min(1e-3)
    latent, decoder = (latent * scale).float(), (decoder / scale[:, None]).float()
    if errors[rank:].sum() < _NEGLIGIBLE_ERROR or len(hidden) * len(embedding) > _POLISH_ELEMENTS:
        return latent, decoder
    return _polished(latent, decoder, (hidden @ embedding.T).softmax(dim=-1))


def _mean_distribution(hidden: Tensor, embedding: Tensor) -> Tensor:
    """Average the distributions of a few hundred evenly spaced positions."""
    rows = hidden[:: max(1, len(hidden) // 256)]
    totals = [(block @ embedding.T).softmax(dim=-1).sum(dim=0) for block in rows.split(32)]
    return torch.stack(totals).sum(dim=0) / len(rows)


@torch.enable_grad()
def _polished(latent: Tensor, decoder: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Lower the cross-entropy itself, of which the SVD's error is only an estimate."""
    rows, columns = (x.contiguous().clone().requires_grad_() for x in (latent, decoder.T))
    weight = rows.new_full((len(rows),), 1 / len(rows))
    optimizer = torch.optim.Adam([rows, columns], betas=(0.9, 0.99), eps=1e-12)
    for step in range(_POLISH_STEPS):
        optimizer.param_groups[0]["lr"] = _POLISH_LR * min(1, 2 * (1 - step / _POLISH_STEPS))
        optimizer.zero_grad()
        cross_entropy(rows, columns, targets, weight).backward()
        optimizer.step()
    return rows.detach(), columns.detach().T.contiguous()
