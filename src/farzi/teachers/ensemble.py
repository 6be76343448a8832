"""Teachers: whatever labels sequences, whether Farzi trained it or the user brought it."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from farzi.data.dataset import Integers
from farzi.losses.logits import Logits, mean_logits
from farzi.models.factory import ModelFactory
from farzi.models.model import Model
from farzi.scoring.evaluator import Evaluator
from farzi.training.fitting import Trajectory

_HISTORIES, _LOST_NATS = (4, 6, 8, 12, 16, 25, 32, 50, 100, 200), 0.025


@dataclass(frozen=True)
class Teacher:
    """A trained model: the way to build it, and its weights."""

    factory: ModelFactory
    trajectory: Trajectory
    weight: float = 1.0
    """This is its say in an ensemble, relative to the others'."""

    @property
    def name(self) -> str:
        return self.factory.name

    @property
    def brought(self) -> bool:
        """Tell whether the user trained it, on data that Farzi cannot know."""
        return not self.trajectory.curve

    def model(self, device: torch.device, checkpoint: int | None = None) -> Model:
        """Return a copy of the model at a checkpoint, by default the best."""
        return self.trajectory.model(self.factory, device, checkpoint)

    @cached_property
    def at_its_best(self) -> "Teacher":
        """Return it without the checkpoints that labelling does not need."""
        return replace(self, trajectory=self.trajectory.keeping(self.trajectory.best))


class Ensemble:
    """Teachers as one predictor, which gives the weighted mean of their log-probabilities."""

    def __init__(self, teachers: Sequence[Teacher], device: torch.device) -> None:
        self.teachers, self.device = teachers, device
        self.models = [teacher.model(device) for teacher in teachers]
        self._weights = [teacher.weight for teacher in teachers]
        self.context = max(model.context for model in self.models)
        """This is the most events that any of the teachers reads at once."""

    def reading(self, context: int) -> "Ensemble":
        """Return the same teachers, to be scored on windows of at most `context` events."""
        shorter = copy.copy(self)
        shorter.context = min(context, self.context)
        return shorter

    @property
    def block_positions(self) -> int:
        """Return how many positions it can score at once in modest memory."""
        return min(model.block_positions for model in self.models)

    @torch.no_grad()
    def predict(self, tokens: Tensor, picks: Integers | None = None) -> Logits:
        """Score what follows each of `tokens` (sequences, length), or the flat `picks` of them."""
        rows = max(1, self.block_positions // tokens.shape[1]) if picks is None else len(tokens)
        blocks = (
            mean_logits([model.predict(block, picks) for model in self.models], self._weights)
            for block in tokens.split(rows)
        )
        first = next(blocks)  # Each block has a table of its own, of which only this one is kept.
        return replace(first, states=torch.cat([first.states, *(each.states for each in blocks)]))


def history_used(ensemble: Ensemble, validation: Evaluator, loss: float) -> int:
    """Return the fewest events from which the teachers predict about as well as from all.

    `loss` is their validation cross-entropy from all, which varies far less than their ranks do.
    """
    enough = loss + _LOST_NATS
    shorter = (length for length in _HISTORIES if length < ensemble.context)
    good = (
        length for length in shorter if validation.check(ensemble.reading(length)).loss <= enough
    )
    return next(good, ensemble.context)
