"""The tied form's start in rows of two: one token, and then the distribution of what follows it.

Within a longer row, each distribution is both an input and a target. A sharp one is a noisy target
and a smooth one is a blurred input, and text suffers most from either. Only a row's ends are free
of that conflict, so these rows are all ends.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from farzi.config.distillation import Distillation
from farzi.data.dataset import Dataset, Integers, spans
from farzi.data.samplers import Windows, WindowSampler, training_inputs
from farzi.distillation.inputs import token_quotas
from farzi.distillation.labels import as_product, factor
from farzi.distillation.polishing import descend
from farzi.losses.head import cross_entropy
from farzi.losses.kernels import Factors
from farzi.losses.logits import DenseLogits
from farzi.models.model import Predictor
from farzi.runtime.devices import to_device
from farzi.teachers.ensemble import Ensemble
from farzi.teachers.knowledge import Knowledge

_HISTORY, _OCCURRENCES = 6, 256  # Each label is a mean over so many histories of this length.
_MOST_EVENTS, _RUN = 2_000_000, 50  # Beyond these, occurrences come from a sample of runs.
_FIT_STEPS, _FIT_LR, _FIT_ELEMENTS = 300, 0.05, 1 << 24
_SHARPNESS, _INPUT_WEIGHT = 1.5, 0.1


def paired_factors(
    dataset: Dataset,
    knowledge: Knowledge,
    teachers: Ensemble,
    settings: Distillation,
    rank: int | Literal["auto"],
    most_rank: int | None,
) -> tuple[Tensor, Tensor]:
    """Return the `latent` and `decoder` of a summary whose sequences are such rows, end to end."""
    size, device, useful = settings.shape, teachers.device, knowledge.statistics.usefulness(2)
    random, each = np.random.default_rng([settings.seed, 4]), size.length // 2
    quotas = token_quotas(useful, size.sequences * each, knowledge.is_text)
    used = np.flatnonzero(quotas)
    tokens, shares = to_device(used, device), to_device(quotas[used] / quotas.sum(), device).float()
    followers = Followers(dataset, teachers, _occurrences(dataset, random))
    hidden, embedding = as_product(followers, tokens[:, None], rank)
    labels, decoder = factor(hidden, embedding, rank, most_rank)
    pairs, decoder = _with_inputs(labels, decoder, tokens, shares, hidden, embedding)
    order = to_device(random.permutation(np.repeat(np.arange(len(used)), quotas[used])), device)
    latent = pairs[order].view(size.sequences, 2 * each, -1)
    return torch.nn.functional.pad(latent, (0, 0, 0, size.length % 2)), decoder


@dataclass(frozen=True)
class Followers:
    """Gives for one token the teachers' mean prediction after real histories that end in it.

    Given the token alone, they would take it for the start of a sequence. That is done only for one
    that no history ends in.
    """

    dataset: Dataset
    teachers: Predictor
    histories: Windows
    """These are sorted by their last token."""
    context: int = 1

    @property
    def block_positions(self) -> int:
        """Return how many positions it can score at once in modest memory."""
        return self.teachers.block_positions

    def predict(self, tokens: Tensor, picks: Integers | None = None) -> DenseLogits:
        """Score what follows each of `tokens` (count, 1), or the `picks` of them."""
        tokens = tokens if picks is None else tokens[picks]
        wanted, last = tokens[:, 0].cpu().numpy(), _last_tokens(self.dataset, self.histories)
        first, end = (np.searchsorted(last, wanted, side) for side in ("left", "right"))
        owners, chosen = spans(first, np.minimum(end - first, _OCCURRENCES))
        total = self.teachers.predict(tokens).plain().dense().softmax(dim=-1)
        total[to_device(end > first, tokens.device)] = 0
        step = max(1, _FIT_ELEMENTS // self.dataset.vocabulary_size)
        for start in range(0, len(chosen), step):
            windows = Windows(*(each[chosen[start : start + step]] for each in self.histories))
            rows = to_device(windows.tokens(self.dataset, _HISTORY), tokens.device)
            ends = np.arange(len(rows)) * _HISTORY + windows.counts - 1
            chances = self.teachers.predict(rows, ends).plain().dense().softmax(dim=-1)
            total.index_add_(0, to_device(owners[start : start + step], rows.device), chances)
        return DenseLogits((total / total.sum(dim=1, keepdim=True)).clamp_min(1e-12).log(), None)


def _last_tokens(dataset: Dataset, windows: Windows) -> Integers:
    ends = dataset.corpus.offsets[windows.sequences] + windows.starts + windows.counts
    last: Integers = dataset.corpus.tokens[ends - 1]
    return last


def _occurrences(dataset: Dataset, random: np.random.Generator) -> Windows:
    """Return a history for each training input, by its last token and otherwise at random."""
    pool = training_inputs(dataset)
    if pool.counts.sum() > _MOST_EVENTS:
        sampler = WindowSampler(pool, _RUN)
        pool = sampler.draw(round(_MOST_EVENTS / sampler.mean_length), random)
    owners, places = spans(pool.starts, pool.counts)
    counts = np.minimum(places + 1, _HISTORY)
    histories = Windows(pool.sequences[owners], places + 1 - counts, counts)
    order = np.lexsort((random.random(len(counts)), _last_tokens(dataset, histories)))
    return Windows(*(each[order] for each in histories))


def _with_inputs(
    labels: Tensor,
    decoder: Tensor,
    tokens: Tensor,
    shares: Tensor,
    hidden: Tensor,
    embedding: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return each token's two rows of `latent`, as (tokens, 2, rank), and their decoder.

    An input can single out only a token whose column lies outside all the others, which at a low
    rank few do. So the decoder is fitted to the inputs too, at some cost to the labels.
    """
    centred = decoder.T - decoder.mean(dim=1)
    inputs = centred[tokens] @ torch.linalg.pinv(centred.T @ centred / len(centred))
    inputs /= (inputs * centred[tokens]).sum(dim=1, keepdim=True).clamp_min(1e-6).sqrt()
    sharpness = inputs.new_full((len(tokens), 1), _SHARPNESS)
    parts = [
        x.contiguous().clone().requires_grad_() for x in (inputs, sharpness, labels, decoder.T)
    ]
    inputs, sharpness, labels, columns = parts
    count, generator = max(1, _FIT_ELEMENTS // len(columns)), torch.Generator().manual_seed(0)

    def loss() -> Tensor:
        own = torch.randperm(len(tokens), generator=generator)[:count].to(tokens.device)
        sharp, weight = inputs[own] * sharpness[own].exp(), shares[own]
        return cross_entropy(
            labels[own], columns, Factors(hidden[own], embedding.T), weight
        ) + _INPUT_WEIGHT * cross_entropy(sharp, columns, tokens[own], weight)

    descend(parts, loss, _FIT_STEPS, _FIT_LR)
    pairs = torch.stack([inputs * sharpness.exp(), labels], dim=1)
    return pairs.detach(), columns.detach().T.contiguous()
