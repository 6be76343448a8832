"""Starting a default teacher's embeddings from what counts, or an old summary, say of each item.

A rare item is drawn too seldom for a short training to find its place from noise.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from farzi.data.dataset import Dataset
from farzi.data.pairs import near_pairs
from farzi.models.builtin import Cosine, SequenceModel
from farzi.models.model import Model
from farzi.runtime.devices import CPU, seeded
from farzi.summary.summary import Summary

LONG_HISTORY = 30
_SPARSE_EVENTS_A_TOKEN, _FEWEST_TOKENS = 25, 256
_FARTHEST, _DAMPING = 8, 3.0
_KNOWN, _BIAS = 0.9, 0.3  # The rest of an embedding stays noise, so that the teachers differ.


def is_sparse(dataset: Dataset) -> bool:
    """Tell whether this is a log of short histories, whose many items have few events each."""
    tokens, short = dataset.vocabulary_size, dataset.mean_length < LONG_HISTORY
    few = dataset.train_events < _SPARSE_EVENTS_A_TOKEN * tokens
    return few and short and tokens >= _FEWEST_TOKENS and dataset.corpus.kind == "events"


@torch.no_grad()
def start_from_counts(model: Model, dataset: Dataset, old: Summary | None, seed: int) -> None:
    """Turn each embedding towards its item's place among the others, in place."""
    module = model.module
    assert isinstance(module, SequenceModel)
    table, counts = module.embedding, torch.from_numpy(dataset.train_counts + 1.0).log()
    with seeded(seed, CPU):
        width = table.shape[1]
        places = _in_summary(old, dataset, width) if old else _among_pairs(dataset, width)
        turn = torch.linalg.qr(torch.randn(width, width)).Q[: places.shape[1]]
    known = normalize(places @ turn, dim=1).to(table.device) * table.std() * width**0.5
    table.mul_((1 - _KNOWN**2) ** 0.5).add_(known, alpha=_KNOWN)
    if isinstance(module, Cosine) and not old:
        module.bias.copy_(_BIAS * (counts - counts.mean()))


def _among_pairs(dataset: Dataset, width: int) -> Tensor:
    """Return the leading singular vectors of the damped counts of nearby pairs, but the first."""
    shape, counts = (dataset.vocabulary_size,) * 2, None
    for _, before, after, weight in near_pairs(dataset, _FARTHEST):
        cells = torch.from_numpy(np.hstack([[before, after], [after, before]]))
        values = torch.full(cells.shape[1:], weight)
        own = torch.sparse_coo_tensor(cells, values, shape, check_invariants=False).coalesce()
        counts = own if counts is None else counts + own
    assert counts is not None
    counts = counts.coalesce().sqrt()
    scales = (counts.sum(dim=1).to_dense() + _DAMPING).rsqrt()
    counts.values().mul_(scales[counts.indices()].prod(dim=0))
    vectors, values, _ = torch.svd_lowrank(counts, min(width + 1, shape[0]), niter=4)
    places: Tensor = (counts @ vectors * values.sqrt())[:, 1:]
    return places


def _in_summary(old: Summary, dataset: Dataset, width: int) -> Tensor:
    """Return how each item's logit varies over the old targets. New items have zeros."""
    latent, columns = old.latent.flatten(0, 1).float(), old.decoder.T.float()
    power, axes = torch.linalg.eigh(latent.T.cov().view(columns.shape[1], -1))
    vectors, values, _ = torch.linalg.svd(
        (columns - columns.mean(dim=0)) @ (axes * power.clamp_min(0).sqrt()), full_matrices=False
    )
    places = torch.zeros(dataset.vocabulary_size, min(width, len(values)))
    tokens = dataset.corpus.vocabulary.tokens_for(old.vocabulary)
    places[tokens] = (vectors * values.sqrt())[:, :width]
    return places
