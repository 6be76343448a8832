"""A model in training."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from farzi.devices import seeded
from farzi.engine.layout import Weights
from farzi.engine.unrolling import OptimizerState, unroll
from farzi.models.architecture import Architecture
from farzi.models.base import SequenceModel
from farzi.models.registry import build_model
from farzi.training.lessons import Lesson
from farzi.training.recipe import Recipe


@dataclass
class Learner:
    """A model's weights and its optimiser's state.

    Teachers, students and the inner loop of distillation all train through this class. Batches
    and dropout depend only on the seed and the step, so a run can stop and go on.
    """

    model: SequenceModel
    weights: Weights
    recipe: Recipe
    seed: int
    state: OptimizerState | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """Further options for `unroll`."""

    @classmethod
    def fresh(
        cls,
        architecture: Architecture,
        lesson: Lesson,
        recipe: Recipe,
        seed: int,
        device: torch.device,
    ) -> "Learner":
        architecture = replace(architecture, dropout=architecture.dropout * recipe.dropout_scale)
        model = build_model(architecture, lesson.vocabulary_size, lesson.context, seed).to(device)
        weights = {name: tensor.detach() for name, tensor in model.named_parameters()}
        return cls(model, weights, recipe, seed)

    @property
    def step(self) -> int:
        return self.state.step if self.state else 0

    def memory(self) -> dict[str, Any]:
        """All that `restore` needs."""
        moments = self.state.moments if self.state else None
        return {"weights": self.weights, "step": self.step, "moments": moments}

    def restore(self, memory: dict[str, Any]) -> None:
        self.weights = memory["weights"]
        self.state = memory["moments"] and OptimizerState(memory["step"], memory["moments"])

    def train(self, lesson: Lesson, steps: int) -> Weights:
        """Take `steps` steps. The result is differentiable through these steps alone."""
        first = self.step
        options = {"optimizer": "adamw", "weight_decay": self.recipe.weight_decay, **self.options}
        if lesson.batched:
            options["batch"] = lambda data, step: lesson.batch(data, self.seed, first + step)
        with seeded((self.seed * 1_000_003 + first) % 2**63, self.weights["embedding"].device):
            weights, state = unroll(
                lambda weights, batch, _: lesson.loss(self.model.train(), weights, batch),
                self.weights,
                lesson.data,
                steps=steps,
                lr=lambda step: self.recipe.rate(first + step),
                state=self.state,
                return_state=True,
                **options,
            )
        self.weights = {name: tensor.detach() for name, tensor in weights.items()}
        self.state = state.detach()
        return weights
