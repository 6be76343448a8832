"""A summary's first values: the teachers' predictions along its inputs, factored; or noise."""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from farzi.data.dataset import Dataset
from farzi.data.samplers import WindowSampler, sample_windows, training_events
from farzi.data.sizes import Size
from farzi.runtime.progress import Progress, silent
from farzi.summaries.summary import Summary, fold
from farzi.synthesis.factors import as_product, factor
from farzi.synthesis.generation import generate_inputs
from farzi.synthesis.pairs import paired_factors
from farzi.synthesis.settings import USUAL_RANK, Distillation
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


def start_summary(
    dataset: Dataset,
    ensemble: Ensemble,
    settings: Distillation,
    most_rank: int | None = None,
    progress: Progress = silent,
) -> Summary:
    """Return the summary that refinement starts from, on the teachers' device.

    With `most_rank`, a rank that is not set is as with `auto`, but no higher than that.
    """
    size, device = settings.shape, ensemble.device
    rank = settings.rank or ("auto" if most_rank else USUAL_RANK)
    most, tokens = None if settings.rank else most_rank, None
    if settings.in_pairs:
        latent, decoder = paired_factors(dataset, ensemble, size, rank, most, settings.seed, device)
    else:
        tokens = _inputs(dataset, ensemble, settings, progress)
        latent, decoder = _factors_along(tokens, ensemble, settings, rank, most)
    latent = latent * settings.temperature
    if settings.start == "random":
        rank = len(decoder) if rank == "auto" else rank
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
        dataset.corpus.vocabulary.special,
        settings.student_recipe(dataset.vocabulary_size),
    )


def _inputs(
    dataset: Dataset, ensemble: Ensemble, settings: Distillation, progress: Progress
) -> Tensor:
    size, seed, device = settings.shape, settings.seed, ensemble.device
    if settings.inputs == "real":
        return choose_events(dataset, settings).to(device)
    length = settings.recipe.row_length(size)
    drawn = generate_inputs(dataset, ensemble, size, length, seed, device, progress)
    return torch.from_numpy(drawn).to(device)


def _factors_along(
    tokens: Tensor,
    ensemble: Ensemble,
    settings: Distillation,
    rank: int | Literal["auto"],
    most_rank: int | None,
) -> tuple[Tensor, Tensor]:
    """Factor the teachers' predictions. They see no more of a sequence than its students will."""
    size = settings.shape
    inputs = fold(tokens, settings.recipe.row_length(size))
    hidden, embedding = as_product(ensemble, inputs, rank)
    hidden = hidden.view(*inputs.shape, -1)
    if settings.form == "tied":
        hidden = _tied_states(hidden, embedding[inputs])
    hidden = hidden.view(size.sequences, -1, hidden.shape[-1])[:, : size.length]
    rows, decoder = factor(hidden.flatten(0, 1), embedding, rank, most_rank)
    return rows.reshape(*size, -1), decoder


def _tied_states(hidden: Tensor, own: Tensor) -> Tensor:
    """Return the prediction made before each position, leaning to the token that really came."""
    before = torch.cat([hidden[:, :1], hidden[:, :-1]], dim=1)
    return before + _OWN_TOKEN_LOGIT * own / own.square().sum(dim=-1, keepdim=True)
