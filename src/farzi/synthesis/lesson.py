"""Training on a summary."""

import numpy as np
import torch
from torch import Tensor

from farzi.engine.head import cross_entropy
from farzi.engine.layout import Weights
from farzi.engine.mixture import mix
from farzi.engine.sampled import draw_candidates, sampled_distribution_loss
from farzi.models.base import SequenceModel
from farzi.synthesis.summary import Summary
from farzi.training.lessons import Batch, encode, encode_tokens, to_device
from farzi.training.recipe import Recipe

DENSE_ELEMENTS = 1 << 26
"""A summary with more probabilities than this is never expanded whole."""


@torch.no_grad()
def mean_distribution(latent: Tensor, decoder: Tensor) -> Tensor:
    """The mean of `softmax(latent @ decoder)`, over a few hundred evenly spaced positions."""
    rows = latent.flatten(0, -2)
    return (rows[:: max(1, len(rows) // 256)] @ decoder).softmax(dim=-1).mean(dim=0)


class SummaryLesson:
    """A summary as training data. It is differentiable if the summary's factors are."""

    def __init__(self, summary: Summary, recipe: Recipe) -> None:
        summary = summary.in_rows(recipe.context)
        sequences, length = summary.size
        precision = torch.promote_types(summary.latent.dtype, torch.float32)
        latent = summary.latent.to(precision) / summary.temperature
        decoder = summary.decoder.to(precision)
        self.context, self.vocabulary_size = summary.context, decoder.shape[1]
        self._sequences = sequences
        self._batch_size = min(sequences, max(1, recipe.batch_events // length))
        self._candidates = recipe.candidates if recipe.candidates < self.vocabulary_size else 0
        self.batched = self._batch_size < sequences or self._candidates > 0

        position = torch.arange(length, device=latent.device)
        scored = (position < summary.lengths[:, None]) & (position >= length - self.context)
        self.data: Batch = {"scored": scored.to(precision)}
        if summary.tokens is not None:
            self.data["tokens"] = summary.tokens.long()
        if self._candidates:
            # Half uniform, so that every token is sometimes drawn.
            self.data["frequency"] = mean_distribution(latent, decoder) + 1 / self.vocabulary_size
        small = summary.size.events * self.vocabulary_size <= DENSE_ELEMENTS
        if not self.batched or (small and not self._candidates and not latent.requires_grad):
            self.data["distributions"] = (latent @ decoder).softmax(dim=-1)
        else:
            self.data.update(latent=latent, decoder=decoder)

    def batch(self, data: Batch, seed: int, step: int) -> Batch:
        epoch, turn = divmod(step, self._sequences // self._batch_size)
        order = np.random.default_rng([seed, epoch]).permutation(self._sequences)
        rows = to_device(
            order[turn * self._batch_size :][: self._batch_size], data["scored"].device
        )
        names = [name for name in ("scored", "tokens", "distributions", "latent") if name in data]
        batch: Batch = {name: data[name].index_select(0, rows) for name in names}
        if self._candidates:
            candidates, correction = draw_candidates(data["frequency"], self._candidates)
            logits = batch.pop("latent") @ data["decoder"].index_select(1, candidates) + correction
            batch.update(candidates=candidates, correction=correction)
            batch["distributions"] = logits.softmax(dim=-1)
        elif "latent" in batch:
            batch["distributions"] = (batch.pop("latent") @ data["decoder"]).softmax(dim=-1)
        return batch

    def loss(self, model: SequenceModel, weights: Weights, batch: Batch) -> Tensor:
        embedding, distributions = weights["embedding"], batch["distributions"]
        if "candidates" in batch:
            embedding = embedding.index_select(0, batch["candidates"])
        if "tokens" in batch:
            hidden = encode_tokens(model, weights, batch["tokens"])
        else:
            # Shift the states, not the targets: slicing those would copy a dense tensor.
            hidden = encode(model, weights, mix(distributions, embedding)[:, :-1])
            hidden = torch.nn.functional.pad(hidden, (0, 0, 1, 0))
        arguments = (
            hidden,
            embedding,
            distributions,
            batch["scored"] / batch["scored"].sum().clamp_min(1),
        )
        if "candidates" in batch:
            return sampled_distribution_loss(*arguments, batch["correction"])
        return cross_entropy(*arguments)
