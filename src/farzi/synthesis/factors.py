"""Factoring the teachers' predictions into a summary's `latent` and `decoder`."""

from typing import Literal

import torch
from torch import Tensor

from farzi.engine.head import cross_entropy
from farzi.synthesis.lesson import DENSE_ELEMENTS, mean_distribution

# Both are mean squared errors of a logit, weighted by each token's probability.
_AUTO_ERROR = 0.02  # what `rank: auto` allows
_NEGLIGIBLE_ERROR = 0.005

_POLISH_STEPS, _POLISH_LR = 60, 0.05


def factor(hidden: Tensor, embedding: Tensor, rank: int | Literal["auto"]) -> tuple[Tensor, Tensor]:
    """`latent` and `decoder` of this rank, whose product stands for `hidden @ embedding.T`.

    They come from an SVD in which each token's squared error counts by its mean probability, so
    that the rank is spent on likely tokens. `auto` takes the lowest rank at which the singular
    values left out give a small enough error.
    """
    share = mean_distribution(hidden, embedding.T).double()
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
    if errors[rank:].sum() < _NEGLIGIBLE_ERROR or len(hidden) * len(embedding) > DENSE_ELEMENTS:
        return latent, decoder
    return _polished(latent, decoder, (hidden @ embedding.T).softmax(dim=-1))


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
