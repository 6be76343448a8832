"""Starting teachers' embeddings from what counts, or an old summary, say of each item.

A rare item is drawn too seldom for a short training to find its place from noise. Teachers that
start from the same noise also stay alike, so that their average is one good model.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from farzi.data.dataset import Dataset
from farzi.data.pairs import near_pairs
from farzi.data.samplers import cut_training_data
from farzi.models.builtin import Cosine, SequenceModel
from farzi.models.model import Model
from farzi.summary.summary import Summary

LONG_HISTORY = 30
PLACED_RATE = 0.0035
"""A higher learning rate would soon wipe such a start out."""
_FEWEST_TOKENS, _MANY_TOKENS, _MOST_EVENTS = 256, 10_000, 2_000_000
_FARTHEST, _DAMPING, _HOPS = 8, 3.0, 4
_NOISE, _BIAS = 0.3, 0.3  # The noise that stays tells an item from its neighbours.


def starts_from_counts(dataset: Dataset) -> bool:
    """Tell whether this is a log of short histories, in which what is near is what follows."""
    short = dataset.mean_length < LONG_HISTORY and dataset.corpus.kind == "events"
    return short and dataset.vocabulary_size >= _FEWEST_TOKENS


@torch.no_grad()
def place_items(model: Model, dataset: Dataset, old: Summary | None) -> None:
    """Turn each random embedding towards those of its item's neighbours, in place.

    Items that the old summary has go where it puts them.
    """
    module = model.module
    assert isinstance(module, SequenceModel)
    table, pairs = module.embedding, _damped_pairs(dataset)
    places = noise = normalize(table.cpu(), dim=1)
    tokens = dataset.corpus.vocabulary.tokens_for(old.vocabulary) if old else slice(0)
    known = _in_summary(old, table.shape[1]) if old else noise[:0]
    for _ in range(_HOPS):
        places = places.clone()
        places[tokens] = known
        places = normalize(pairs @ places, dim=1)
        places = places if old else _whitened(places)
    places = normalize(_NOISE * noise + (1 - _NOISE**2) ** 0.5 * places, dim=1)
    places[tokens] = known
    table.copy_(places * table.norm(dim=1).mean().item())
    if isinstance(module, Cosine):  # A likely item must stand out from more of the others.
        module.sharpness.add_(2 * math.log(max(len(table) / _MANY_TOKENS, 1)))
        counts = torch.from_numpy(dataset.train_counts + 1.0)
        if old and old.tokens is not None:
            counts[tokens] += old.tokens.ravel().bincount(minlength=len(known))
        module.bias.copy_(_BIAS * (counts.log() - counts.log().mean()))


def _damped_pairs(dataset: Dataset) -> Tensor:
    """Return the counts of nearby pairs of different items, damped for common ones."""
    sample = cut_training_data(dataset, min(_MOST_EVENTS / dataset.train_events, 1), 0)
    cells, values = [], []
    for _, before, after, weight in near_pairs(sample, _FARTHEST):
        own = np.hstack([[before, after], [after, before]])
        cells.append(torch.from_numpy(own[:, own[0] != own[1]]))
        values.append(torch.full(cells[-1].shape[1:], weight))
    entries, shape = (torch.hstack(cells), torch.cat(values)), (dataset.vocabulary_size,) * 2
    counts = torch.sparse_coo_tensor(*entries, shape, check_invariants=False).coalesce().sqrt()
    scales = (counts @ torch.ones(shape[0]) + _DAMPING).rsqrt()
    counts.values().mul_(scales[counts.indices()].prod(dim=0))
    return counts


def _whitened(places: Tensor) -> Tensor:
    """Spread the places over all directions, without turning them. Hops draw them together."""
    places = places - places.mean(dim=0)
    power, axes = torch.linalg.eigh(places.T @ places)
    return normalize(places @ (axes * power.clamp_min(1e-3).rsqrt()) @ axes.T, dim=1)


def _in_summary(old: Summary, width: int) -> Tensor:
    """Return how each item's logit varies over the old targets."""
    latent, columns = old.latent.flatten(0, 1).float(), old.decoder.T.float()
    power, axes = torch.linalg.eigh(latent.T.cov().view(columns.shape[1], -1))
    vectors, values, _ = torch.linalg.svd(
        (columns - columns.mean(dim=0)) @ (axes * power.clamp_min(0).sqrt()), full_matrices=False
    )
    turn = torch.linalg.qr(torch.randn(width, width, generator=torch.Generator().manual_seed(0))).Q
    return normalize((vectors * values.sqrt())[:, :width] @ turn[: len(values)], dim=1)
