"""A summary's first values: the teachers' predictions along real windows, factored; or noise."""

import math

import numpy as np
import torch
from torch import Tensor

from farzi.data.dataset import Dataset
from farzi.data.samplers import WindowSampler, sample_windows, training_events
from farzi.data.sizes import Size
from farzi.summaries.summary import Summary, fold
from farzi.synthesis.factors import as_product, factor
from farzi.synthesis.settings import Distillation
from farzi.training.teachers import Ensemble

_OWN_TOKEN_LOGIT = 1.5  # Added for the real token at each position of a tied start.


def choose_events(dataset: Dataset, settings: Distillation) -> Tensor:
    """Return real tokens, as (sequences, length).

    Each row that a student reads comes from a random sequence of its own, which varies the inputs
    far more than a few long sequences would: a log's latest events, or a sentence's first. Where
    too few sequences fill a row, shorter ones are joined.
    """
    size, length = settings.shape, settings.recipe.row_length(settings.shape)
    rows = Size(size.sequences * math.ceil(size.length / length), length)
    latest = dataset.corpus.kind == "events"
    windows = sample_windows(dataset, "filled", rows.events, length, settings.seed, latest=latest)
    sampler = WindowSampler(training_events(dataset), length)
    random, pieces, missing = np.random.default_rng(settings.seed), [], rows.events
    while missing > 0:  # A summary may be larger than what one window of each sequence gives.
        used = np.arange(length) < windows.counts[:, None]
        pieces.append(windows.tokens(dataset, length)[used])
        missing -= len(pieces[-1])
        windows = sampler.draw(max(1, math.ceil(missing / length)), random)
    tokens = np.concatenate(pieces)[: rows.events].reshape(size.sequences, -1)[:, : size.length]
    return torch.from_numpy(tokens.copy())


def start_summary(dataset: Dataset, ensemble: Ensemble, settings: Distillation) -> Summary:
    """Return the summary that refinement starts from, on the teachers' device."""
    size, device = settings.shape, ensemble.device
    tokens = choose_events(dataset, settings).to(device)
    # The teachers see no more of a sequence than its students will.
    inputs = fold(tokens, settings.recipe.row_length(size))
    hidden, embedding = as_product(ensemble.predict(inputs), settings.rank)
    hidden = hidden.view(*inputs.shape, -1)
    if settings.form == "tied":
        hidden = _tied_states(hidden, embedding[inputs])
    hidden = hidden.view(size.sequences, -1, hidden.shape[-1])[:, : size.length]
    rows, decoder = factor(hidden.flatten(0, 1), embedding, settings.rank)
    latent = rows.reshape(*size, -1) * settings.temperature
    if settings.start == "random":
        rank = len(decoder) if settings.rank == "auto" else settings.rank
        generator = torch.Generator().manual_seed(settings.seed)
        latent = torch.randn(*size, rank, generator=generator).to(device)
        decoder = torch.randn(rank, dataset.vocabulary_size, generator=generator).to(device)
        decoder /= rank**0.5
    return Summary(
        latent,
        decoder,
        torch.full((size.sequences,), size.length, device=device),
        tokens if settings.form == "labelled" else None,
        settings.temperature,
        dataset.corpus.vocabulary,
        dataset.corpus.special_tokens,
        settings.student_recipe(dataset.vocabulary_size),
    )


def _tied_states(hidden: Tensor, own: Tensor) -> Tensor:
    """Return the prediction made before each position, leaning to the token that really came."""
    before = torch.cat([hidden[:, :1], hidden[:, :-1]], dim=1)
    return before + _OWN_TOKEN_LOGIT * own / own.square().sum(dim=-1, keepdim=True)
