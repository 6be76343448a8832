"""A summary's targets: the teachers' predictions, factored into `latent` and `decoder`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from farzi.config.distillation import USUAL_RANK, Distillation
from farzi.losses import precision
from farzi.losses.ensembles import CappedLogits
from farzi.losses.head import cross_entropy
from farzi.losses.kernels import block_rows
from farzi.losses.logits import LinearLogits, Logits
from farzi.models.model import Predictor
from farzi.runtime.devices import seeded
from farzi.summary.summary import fold, unfold
from farzi.summary.targets import FactoredTargets

# Both are mean squared errors of a logit, weighted by each token's probability.
_AUTO_ERROR = 0.02  # what `rank: auto` allows
_NEGLIGIBLE_ERROR = 0.005

_POLISH_STEPS, _POLISH_LR = 60, 0.05
_BATCH_STEPS, _BATCH_LR, _BATCH_POSITIONS = 120, 0.03, 1024
DENSE_ELEMENTS = 1 << 26  # No more probabilities than this are held at once.
DENSE_WIDTH = 256
_SAMPLE_POSITIONS, _BLOCK_POSITIONS = 256, 8192


def label(
    teachers: Predictor, inputs: Tensor, settings: Distillation, most_rank: int | None
) -> FactoredTargets:
    """Return the teachers' predictions along `inputs`, factored.

    They see no more of a sequence than its students will. With `most_rank`, a rank that is not set
    is as with `auto`, but no higher than that.
    """
    rank, most = rank_of(settings, most_rank)
    rows = fold(inputs, settings.recipe.row_length(settings.shape))
    probe = teachers.predict(rows[:1, :1])
    if capped := probe if isinstance(probe, CappedLogits) else None:
        hidden, embedding = teachers.predict(rows).states, capped.uncapped().weight
    else:
        hidden, embedding = as_product(teachers, rows, rank)
    hidden = unfold(hidden.view(*rows.shape, -1), settings.shape)
    latent, decoder = factor(hidden.flatten(0, 1), embedding, rank, most, capped)
    latent = latent.view(*settings.shape, -1) * settings.temperature
    return FactoredTargets(latent, decoder, settings.temperature)


def rank_of(settings: Distillation, most: int | None) -> tuple[int | Literal["auto"], int | None]:
    """Return the rank to ask `factor` for, and its bound."""
    return (settings.rank, None) if settings.rank else ("auto" if most else USUAL_RANK, most)


def as_product(
    teachers: Predictor, rows: Tensor, rank: int | Literal["auto"]
) -> tuple[Tensor, Tensor]:
    """Return `hidden` and `embedding` whose product `hidden @ embedding.T` is the logits of `rows`.

    A linear head's are such a product already. Others are projected on the first few hundred
    singular vectors of a sample of the rows, or on `rank` of them if that is more.
    """
    probe = teachers.predict(rows[:1, :1])
    if isinstance(probe, LinearLogits):
        return teachers.predict(rows).states, probe.weight
    width = max(DENSE_WIDTH, 0 if rank == "auto" else rank)
    count = max(DENSE_ELEMENTS // probe.width, 2 * width) // rows.shape[1] + 1
    values = teachers.predict(rows[:: -(-len(rows) // count)]).dense()
    share = _sample(values).softmax(dim=-1).mean(dim=0)
    values -= (values @ share)[:, None]
    with seeded(0, values.device):
        basis, _, _ = torch.svd_lowrank(values * share.sqrt(), min(width, *values.shape))
    embedding = values.T @ basis / len(values) ** 0.5
    if len(values) == rows.numel():
        return basis * len(values) ** 0.5, embedding
    # The columns of `embedding` have a weighted mean of zero, so this also centres the logits.
    root = share.sqrt()[:, None]
    reader = torch.linalg.pinv((embedding * root).double(), rtol=1e-4).T.float() * root
    blocks = [teachers.predict(block).dense() @ reader for block in rows.split(count)]
    return torch.cat(blocks), embedding


def factor(
    hidden: Tensor,
    embedding: Tensor,
    rank: int | Literal["auto"],
    most: int | None = None,
    capped: CappedLogits | None = None,
) -> tuple[Tensor, Tensor]:
    """Return `latent` and `decoder` of this rank, whose product stands for `hidden @ embedding.T`.

    They come from an SVD in which each token's squared error counts by its mean probability, so
    that the rank is spent on likely tokens. `auto` takes the lowest rank, up to `most`, at which
    the singular values left out give a small enough error. With `capped`, they are then fitted to
    the capped predictions for `hidden`.
    """
    sample = _sample(hidden).split(32)
    share = sum((block @ embedding.T).softmax(dim=-1).sum(dim=0).double() for block in sample)
    assert isinstance(share, Tensor)
    share /= share.sum()
    centred = embedding.double()
    centred = centred - share @ centred  # A shift of all logits changes no distribution.
    triangle = torch.linalg.qr(centred * share.sqrt()[:, None], mode="r").R
    blocks = (block.double() for block in hidden.split(_BLOCK_POSITIONS))
    moments = torch.stack([block.T @ block for block in blocks]).sum(dim=0) / len(hidden)
    directions, errors, _ = torch.linalg.svd((triangle @ moments @ triangle.T).nan_to_num(0, 0, 0))
    if rank == "auto":
        rank = max(1, int((errors.flip(0).cumsum(0) > _AUTO_ERROR).sum()))
        rank = min(rank, most or rank)
    rank = min(rank, len(hidden))
    # `hidden @ reader` has uncorrelated columns whose mean square is one.
    reader = triangle.T @ directions[:, :rank] / errors[:rank].clamp_min(1e-9 * errors[0]).sqrt()
    decoder = reader.T @ moments @ centred.T
    # Give both factors one scale, so that one learning rate suits both.
    scale = decoder.std(dim=1).sqrt().clamp_min(1e-3)
    latent, decoder = hidden @ (reader * scale).float(), (decoder / scale[:, None]).float()
    if errors[rank:].sum() < _NEGLIGIBLE_ERROR and not capped:
        return latent, decoder
    wanted = replace(capped, states=hidden) if capped else LinearLogits(hidden, None, embedding)
    whole = len(hidden) * len(embedding) <= DENSE_ELEMENTS
    return (_polished if whole else _polished_in_batches)(latent, decoder, wanted)


def _sample(positions: Tensor) -> Tensor:
    """Draw a few hundred positions. Even steps could always fall on the same place in a row."""
    order = torch.randperm(len(positions), generator=torch.Generator().manual_seed(0))
    return positions[order[:_SAMPLE_POSITIONS].to(positions.device)]


def _polished(latent: Tensor, decoder: Tensor, wanted: Logits) -> tuple[Tensor, Tensor]:
    """Lower the cross-entropy itself, of which the SVD's error is only an estimate."""
    rows, columns = (x.contiguous().clone().requires_grad_() for x in (latent, decoder.T))
    targets = _chances(wanted)
    weight = rows.new_full((len(rows),), 1 / len(rows))
    descend(
        [rows, columns],
        lambda: cross_entropy(rows, columns, targets, weight),
        _POLISH_STEPS,
        _POLISH_LR,
    )
    return rows.detach(), columns.detach().T.contiguous()


def _polished_in_batches(latent: Tensor, decoder: Tensor, wanted: Logits) -> tuple[Tensor, Tensor]:
    """Polish where the positions are too many to visit often.

    All of `latent` moves by one linear map of `hidden`, so a batch teaches the other positions too.
    """
    hidden, columns = wanted.states, decoder.T.contiguous().clone().requires_grad_()
    change = hidden.new_zeros(hidden.shape[1], latent.shape[1]).requires_grad_()
    inputs = hidden / hidden.square().mean(dim=0).sqrt().clamp_min(1e-6)
    inputs /= 2 * hidden.shape[1] ** 0.5
    weight = hidden.new_full((_BATCH_POSITIONS,), 1 / _BATCH_POSITIONS)
    generator = torch.Generator().manual_seed(0)

    def loss() -> Tensor:
        batch = torch.randint(len(hidden), weight.shape, generator=generator).to(hidden.device)
        rows = latent[batch] + inputs[batch] @ change
        return cross_entropy(rows, columns, _chances(wanted.at(batch)), weight)

    descend([change, columns], loss, _BATCH_STEPS, _BATCH_LR)
    return latent + inputs @ change.detach(), columns.detach().T.contiguous()


def _chances(logits: Logits) -> Tensor:
    """Work in blocks that stay in the processor's cache."""
    count, width = len(logits.states), logits.width
    chances, size = logits.states.new_empty(count, width), block_rows(width, logits.states.device)
    for rows in (slice(first, first + size) for first in range(0, count, size)):
        torch.softmax(logits.at(rows).dense(), 1, out=chances[rows])
    return chances


@torch.enable_grad()
def descend(tensors: list[Tensor], loss: Callable[[], Tensor], steps: int, lr: float) -> None:
    """Lower `loss` with Adam, in place, at a rate that falls to zero over the second half."""
    optimizer = torch.optim.Adam(tensors, betas=(0.9, 0.99), eps=1e-12)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = lr * min(1, 2 * (1 - step / steps))
        optimizer.zero_grad()
        with precision.training(steps):
            loss().backward()
        optimizer.step()
