"""What a model trains on. A lesson supplies `unroll` with its data, its batches and its loss."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from farzi.data.dataset import Dataset, Integers
from farzi.data.samplers import Windows, WindowSampler, all_training_events
from farzi.engine.head import cross_entropy
from farzi.engine.layout import Weights
from farzi.engine.sampled import draw_candidates, sampled_token_loss
from farzi.models.base import SequenceModel
from farzi.training.recipe import Recipe

Batch = dict[str, Tensor]


class Lesson(Protocol):
    data: Batch
    context: int
    vocabulary_size: int
    batched: bool
    """False if every step sees all of `data`."""

    def batch(self, data: Batch, seed: int, step: int) -> Batch:
        """The batch for a step."""

    def loss(self, model: SequenceModel, weights: Weights, batch: Batch) -> Tensor:
        """The mean cross-entropy of the next event."""


def to_device(array: Integers, device: torch.device) -> Tensor:
    """Copy to the device without making the host wait for it."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def encode(model: SequenceModel, weights: Weights, inputs: Tensor) -> Tensor:
    """The hidden states for embedded `inputs`, computed with `weights`."""
    hidden: Tensor = functional_call(model, weights, (inputs,))
    return hidden


def encode_tokens(model: SequenceModel, weights: Weights, tokens: Tensor) -> Tensor:
    embedded = weights["embedding"].index_select(0, tokens.reshape(-1))
    return encode(model, weights, embedded.view(*tokens.shape, -1))


class RealLesson:
    """Random windows of real training events: all of them, or those in `pool`."""

    batched = True

    def __init__(
        self, dataset: Dataset, recipe: Recipe, device: torch.device, pool: Windows | None = None
    ) -> None:
        pool = all_training_events(dataset) if pool is None else pool
        self.context = min(recipe.context, int(pool.counts.max()) - 1)
        self.vocabulary_size = dataset.vocabulary_size
        self.data: Batch = {}
        self._dataset, self._device = dataset, device
        self._sampler = WindowSampler(pool, self.context + 1)
        windows = np.ceil((pool.counts - 1) / self.context)
        filled = np.average(np.minimum(pool.counts - 1, self.context), weights=windows)
        self._windows = int(np.clip(round(recipe.batch_events / filled), 1, windows.sum()))
        self._candidates = recipe.candidates if recipe.candidates < self.vocabulary_size else 0
        if self._candidates:
            self.data["frequency"] = to_device(dataset.train_counts + 1, device).float()

    def batch(self, data: Batch, seed: int, step: int) -> Batch:
        windows = self._sampler.draw(self._windows, np.random.default_rng([seed, step]))
        length = int(windows.counts.max()) - 1
        tokens = windows.tokens(self._dataset, length + 1)
        used = np.flatnonzero(np.arange(length) < windows.counts[:, None] - 1)
        arrays = {"inputs": tokens[:, :-1], "used": used, "targets": tokens[:, 1:].ravel()[used]}
        batch = {name: to_device(array, self._device) for name, array in arrays.items()}
        if self._candidates:
            drawn = draw_candidates(data["frequency"], self._candidates)
            batch["candidates"], batch["correction"] = drawn
        return batch

    def hidden(self, model: SequenceModel, weights: Weights, batch: Batch) -> Tensor:
        """The hidden state before each of the batch's targets."""
        hidden = encode_tokens(model, weights, batch["inputs"])
        return hidden.flatten(0, 1).index_select(0, batch["used"])

    def loss(self, model: SequenceModel, weights: Weights, batch: Batch) -> Tensor:
        hidden = self.hidden(model, weights, batch)
        weight = hidden.new_full((len(hidden),), 1 / len(hidden))
        arguments = hidden, weights["embedding"], batch["targets"], weight
        if "candidates" in batch:
            return sampled_token_loss(*arguments, batch["candidates"], batch["correction"])
        return cross_entropy(*arguments)
