"""A summary's first values: the teachers' predictions along real windows, factored; or noise."""

import numpy as np
import torch
from torch import Tensor

from farzi.data.dataset import Dataset
from farzi.data.samplers import Windows, WindowSampler, all_training_events, sample_baseline
from farzi.synthesis.ensemble import Ensemble
from farzi.synthesis.lesson import mean_distribution
from farzi.synthesis.settings import Distillation
from farzi.synthesis.summary import Summary, fold

_OWN_TOKEN_LOGIT = 1.5  # Added for the real token at each position of a tied start.


def choose_windows(dataset: Dataset, settings: Distillation) -> Windows:
    """From the `random` baseline's sequences: a log's latest events, or a sentence's first."""
    size = settings.shape
    latest = dataset.corpus.kind == "events"
    windows = sample_baseline(dataset, "random", size, settings.seed, latest=latest)
    missing = max(0, size.sequences - len(windows.counts))
    sampler = WindowSampler(all_training_events(dataset), size.length)
    extra = sampler.draw(missing, np.random.default_rng(settings.seed))
    return Windows(
        *(np.concatenate(pair)[: size.sequences] for pair in zip(windows, extra, strict=True))
    )


def factor(hidden: Tensor, embedding: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """The best `latent @ decoder` of this rank for the logits `hidden @ embedding.T`.

    This is an SVD in which each token's squared error counts by its mean probability, so that the
    rank is spent on likely tokens. The logits themselves are never formed.
    """
    share = mean_distribution(hidden, embedding.T).double()
    hidden, embedding = hidden.double(), embedding.double()
    embedding = embedding - share @ embedding  # A shift of all logits changes no distribution.
    triangle = torch.linalg.qr(embedding * share.sqrt()[:, None], mode="r").R
    basis = torch.linalg.svd(hidden @ triangle.T, full_matrices=False).U[:, :rank]
    latent = basis * len(hidden) ** 0.5
    decoder = latent.T @ hidden / len(hidden) @ embedding.T
    # Give both factors one scale, so that one learning rate suits both.
    scale = decoder.std(dim=1).sqrt().clamp_min(1e-3)
    return (latent * scale).float(), (decoder / scale[:, None]).float()


def start_summary(dataset: Dataset, ensemble: Ensemble, settings: Distillation) -> Summary:
    size, device = settings.shape, ensemble.embedding.device
    windows = choose_windows(dataset, settings)
    tokens = torch.from_numpy(windows.tokens(dataset, size.length)).to(device)
    lengths = torch.from_numpy(windows.counts.astype(np.int64)).to(device)
    if settings.start == "random":
        generator = torch.Generator().manual_seed(settings.seed)
        latent = torch.randn(*size, settings.rank, generator=generator).to(device)
        decoder = torch.randn(settings.rank, dataset.vocabulary_size, generator=generator).to(
            device
        )
        decoder /= settings.rank**0.5
        if settings.form == "tied":
            lengths = torch.full_like(lengths, size.length)
    else:
        # The teachers see no more of a sequence than its students will.
        inputs = fold(tokens, settings.recipe.row_length(size))
        hidden = ensemble.hidden(inputs)
        if settings.form == "tied":
            hidden = _tied_states(hidden, ensemble.embedding[inputs])
        hidden = hidden.view(size.sequences, -1, hidden.shape[-1])[:, : size.length]
        used = torch.arange(size.length, device=device) < lengths[:, None]
        rows, decoder = factor(hidden[used], ensemble.embedding, settings.rank)
        latent = rows.new_zeros(*size, len(decoder))
        latent[used] = rows * settings.temperature
    return Summary(
        latent,
        decoder,
        lengths,
        tokens if settings.form == "labelled" else None,
        settings.temperature,
        dataset.corpus.vocabulary,
        dataset.corpus.special_tokens,
        settings.student_recipe,
    )


def _tied_states(hidden: Tensor, own: Tensor) -> Tensor:
    """At each position, the prediction made before it, leaning to the token that really came."""
    before = torch.cat([hidden[:, :1], hidden[:, :-1]], dim=1)
    return before + _OWN_TOKEN_LOGIT * own / own.square().sum(dim=-1, keepdim=True)
