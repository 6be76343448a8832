"""Teachers: whatever labels sequences, whether Farzi trained it or the user brought it."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from farzi.data.dataset import Integers
from farzi.jobs.environment import Environment
from farzi.losses.ensembles import average, mean_logits
from farzi.losses.logits import LinearLogits, Logits
from farzi.models.factory import ModelFactory
from farzi.models.model import Model
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import Check, share_of
from farzi.teachers.folds import Fold
from farzi.training.fitting import Trajectory

_SLACKS, _CAP_TARGETS = (0.0, 0.5, 1.0, 2.0, 3.0), 4000
_HISTORIES, _LOST_NATS, _LOST_SHARE = (4, 6, 8, 12, 16, 25, 32, 50, 100, 200), 0.025, 0.01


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
    """Teachers as one predictor, which gives the weighted mean of their log-probabilities.

    With `slack`, that is capped at so many nats above the least of them.
    """

    def __init__(
        self, teachers: Sequence[Teacher], device: torch.device, slack: float | None = None
    ) -> None:
        self.teachers, self.device, self._slack = teachers, device, slack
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
            mean_logits(
                [model.predict(block, picks) for model in self.models], self._weights, self._slack
            )
            for block in tokens.split(rows)
        )
        first = next(blocks)  # Each block has a table of its own, of which only this one is kept.
        return replace(first, states=torch.cat([first.states, *(each.states for each in blocks)]))

    @torch.no_grad()
    def average(self, tokens: Tensor) -> LinearLogits | None:
        """Score as one model of the teachers' own width would, if they can be averaged."""
        return average([model.predict(tokens) for model in self.models])


def history_used(ensemble: Ensemble, validation: Evaluator, whole: Check) -> int:
    """Return the fewest events from which the teachers predict about as well as from all."""

    def enough(length: int) -> bool:
        value, loss = validation.check(ensemble.reading(length))
        lost = 1 - share_of(validation.metric, value, whole.value)
        ranks_well = validation.metric == "perplexity" or not lost > _LOST_SHARE
        return loss <= whole.loss + _LOST_NATS and ranks_well

    return next(filter(enough, (x for x in _HISTORIES if x < ensemble.context)), ensemble.context)


def covers_every_user(teachers: Sequence[Teacher]) -> bool:
    """Tell whether each user was left out by one of the teachers."""
    folds = {Fold(*each.trajectory.fold) for each in teachers if each.trajectory.fold}
    return bool(folds) and len(folds) == min(folds).folds


def least_slack(teachers: Sequence[Teacher], env: Environment, allowed: float) -> float:
    """Return the tightest cap that costs at most this share of the validation score."""
    sample = Evaluator(env.dataset, "validation", env.masked, env.device, _CAP_TARGETS, env.metric)
    free = sample.check(Ensemble(teachers, env.device)).value

    def affordable(slack: float) -> bool:
        capped = sample.check(Ensemble(teachers, env.device, slack)).value
        return not share_of(sample.metric, capped, free) < 1 - allowed

    return next(filter(affordable, _SLACKS[:-1]), _SLACKS[-1])
