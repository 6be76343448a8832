"""Training on new events and on the summary of earlier ones, side by side."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from farzi.data.dataset import Dataset
from farzi.engine.layout import Weights
from farzi.models.dropout import borrowed
from farzi.models.layout import Layout
from farzi.models.model import Model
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

    The summary's softmax runs over its own items alone, so it does not push new ones down. Its
    targets are no noise to regularise, so it has no dropout.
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
        self._tokens = torch.from_numpy(tokens).long().to(device)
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
            past = self._past.loss(model.over(self._tokens), batch["past"], weights)
        return torch.lerp(self._real.loss(model, batch["real"], weights), past, self._weight)
