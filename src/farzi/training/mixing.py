"""Training on new events and on the summary of earlier ones, side by side."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from farzi.data.dataset import Dataset
from farzi.engine.layout import Weights
from farzi.losses.logits import Columns
from farzi.models.dropout import borrowed
from farzi.models.layout import Layout
from farzi.models.model import Model
from farzi.runtime.devices import to_device
from farzi.summary.recipe import Recipe
from farzi.summary.summary import Summary
from farzi.summary.targets import Batch
from farzi.training.batches import Batches, RealBatches, SummaryBatches

_LEAST_SHARE = 0.35  # of a batch, for either part


@dataclass(frozen=True)
class Rehearsal:
    """An earlier summary, all of whose ids the new data has, and its share of the loss."""

    summary: Summary
    weight: float


class MixedBatches(Batches):
    """A batch of each kind at each step.

    The summary has no dropout, since its targets are not noisy. Its softmax all but leaves the new
    items out, so it does not push them down. They count more as they take over the new events, or
    they would come first after old items too.
    """

    def __init__(
        self,
        dataset: Dataset,
        past: Rehearsal,
        recipe: Recipe,
        device: torch.device,
        layout: Layout,
    ) -> None:
        summary, self._weight = past.summary.to(device), past.weight
        events = round(recipe.batch_events * min(max(past.weight, _LEAST_SHARE), 1 - _LEAST_SHARE))
        own = replace(recipe, batch_events=max(recipe.batch_events - events, 1))
        self._real = RealBatches(dataset, own, device, layout)
        context = min(summary.recipe.context, recipe.context)
        own = replace(recipe, batch_events=max(events, 1), context=context)
        self._past = SummaryBatches.of(summary, own, layout)
        tokens = dataset.corpus.vocabulary.tokens_for(summary.vocabulary)
        new = np.setdiff1d(np.arange(dataset.vocabulary_size), tokens)
        share = max(dataset.train_counts[new].sum() / dataset.train_events, 1e-3)
        offset = np.pad(np.full(len(new), 2 * math.log(share), "f4"), (len(tokens), 0))
        order = np.append(tokens, new).astype(np.int64)
        self._columns = Columns(to_device(order, device), to_device(offset, device), len(tokens))
        self.data, self.context = {}, max(self._real.context, self._past.context)
        self.positions = self._real.positions + self._past.positions
        self.row_updates = self._real.row_updates and self._past.row_updates

    def batch(self, data: Batch, seed: int, step: int) -> Batch:
        """Return both batches."""
        past = self._past.batch(self._past.data, seed, step)
        return {"real": self._real.batch({}, seed, step), "past": past}

    def loss(self, model: Model, batch: Batch, weights: Weights | None = None) -> Tensor:
        """Return the weighted mean of both losses."""
        with borrowed(model.module, 0.0):
            past = self._past.loss(model.over(self._columns), batch["past"], weights)
        return torch.lerp(self._real.loss(model, batch["real"], weights), past, self._weight)
