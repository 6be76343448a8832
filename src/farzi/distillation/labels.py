"""A summary's targets: the teachers' predictions, factored into `latent` and `decoder`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from farzi.config.distillation import USUAL_RANK, Distillation
from farzi.distillation.polishing import DENSE_ELEMENTS, polished
from farzi.losses.ensembles import CappedLogits
from farzi.losses.logits import DenseLogits, LinearLogits, Logits
from farzi.models.model import Predictor
from farzi.runtime.devices import seeded
from farzi.summary.summary import fold, unfold
from farzi.summary.targets import FactoredTargets
from farzi.teachers.ensemble import Ensemble

# Both are mean squared errors of a logit, weighted by each token's probability.
_AUTO_ERROR = 0.02  # what `rank: auto` allows
_NEGLIGIBLE_ERROR = 0.005

DENSE_WIDTH = 256
_SAMPLE_POSITIONS, _BLOCK_POSITIONS = 256, 8192


def label(
    teachers: Ensemble, inputs: Tensor, settings: Distillation, most_rank: int | None
) -> FactoredTargets:
    """Return the teachers' predictions along `inputs`, factored.

    They see no more of a sequence than its students will. With `most_rank`, a rank that is not set
    is as with `auto`, but no higher than that.
    """
    rank, most = rank_of(settings, most_rank)
    rows = fold(inputs, settings.recipe.row_length(settings.shape))
    used = unfold(torch.arange(rows.numel()).view(*rows.shape, 1), settings.shape).ravel()
    used = used.to(rows.device)
    if isinstance(teachers.predict(rows[:1, :1]), DenseLogits):
        hidden, embedding = as_product(teachers, rows, rank)
        latent, decoder = factor(hidden[used], embedding, rank, most)
    else:
        wanted, average = teachers.predict(rows).at(used), teachers.average(rows)
        mean = wanted.uncapped() if isinstance(wanted, CappedLogits) else wanted
        assert isinstance(mean, LinearLogits)
        starts = [mean, average.at(used)] if average else [mean]
        latent, decoder = _fitted(starts, wanted, rank, most)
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
    hidden: Tensor, embedding: Tensor, rank: int | Literal["auto"], most: int | None = None
) -> tuple[Tensor, Tensor]:
    """Return `latent` and `decoder` of this rank, that stand for `hidden @ embedding.T`."""
    wanted = LinearLogits(hidden, None, embedding)
    return _fitted([wanted], wanted, rank, most)


class _Truncated(NamedTuple):
    latent: Tensor
    decoder: Tensor
    shares: Tensor
    error: float


def _fitted(
    starts: Sequence[LinearLogits], wanted: Logits, rank: int | Literal["auto"], most: int | None
) -> tuple[Tensor, Tensor]:
    """Truncate each start to the rank, and polish the one that comes nearest to `wanted`."""
    sample = _sample(torch.arange(len(wanted.states), device=wanted.states.device))
    chances = wanted.at(sample).dense().softmax(dim=1)
    found = [_truncated(start.states, start.weight, rank, most) for start in starts]
    best = min(found, key=lambda x: float(cross_entropy(x.latent[sample] @ x.decoder, chances)))
    if wanted is starts[0] and found[0].error < _NEGLIGIBLE_ERROR:
        return found[0].latent, found[0].decoder
    return polished(best.latent, best.decoder, wanted, best.shares, near=best is not found[0])


def _truncated(
    hidden: Tensor, embedding: Tensor, rank: int | Literal["auto"], most: int | None
) -> _Truncated:
    """Take an SVD in which each token's squared error counts by its mean probability.

    The rank is then spent on likely tokens. `auto` takes the lowest rank, up to `most`, at which
    the singular values left out give a small enough error.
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
    return _Truncated(latent, decoder, share.float(), float(errors[rank:].sum()))


def _sample(positions: Tensor) -> Tensor:
    """Draw a few hundred positions. Even steps could always fall on the same place in a row."""
    order = torch.randperm(len(positions), generator=torch.Generator().manual_seed(0))
    return positions[order[:_SAMPLE_POSITIONS].to(positions.device)]
