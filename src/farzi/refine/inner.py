"""The inner loop of refinement: a student whose training can be differentiated."""

from dataclasses import dataclass
from typing import Any

from torch.utils._pytree import tree_map

from farzi.engine.layout import Weights
from farzi.engine.unrolling import OptimizerState, unroll
from farzi.models.model import Model
from farzi.runtime.devices import seeded
from farzi.summary.recipe import Recipe
from farzi.training.batches import Batches
from farzi.training.loop import step_loss


@dataclass
class InnerStudent:
    """The steps of `Trainer`, taken by `unroll` on weights that are held beside the model.

    Use it only where a gradient through the training is wanted, as the plain loop is faster.
    """

    model: Model
    recipe: Recipe
    seed: int
    options: dict[str, Any]
    """These are further options for `unroll`."""

    def __post_init__(self) -> None:
        self.weights = {name: tensor.detach() for name, tensor in self.model.trainable().items()}
        self.state: OptimizerState | None = None

    @property
    def step(self) -> int:
        return self.state.step if self.state else 0

    def train(self, batches: Batches, steps: int) -> Weights:
        """Take `steps` steps, and return weights that are differentiable through these alone."""
        model, seed, first = self.model, self.seed, self.step
        options = {"optimizer": "adamw", "weight_decay": self.recipe.weight_decay, **self.options}
        if options["optimizer"] == "adamw":
            options["betas"] = self.recipe.betas
        if not batches.constant:
            options["batch"] = lambda data, step: batches.batch(data, seed, first + step)

        def loss(weights: Weights, batch: Any, step: int) -> Any:
            model.module.train()  # Steps are replayed after the real loss, which has no dropout.
            return step_loss(model, batches, batch, seed, first + step, weights)

        with seeded(seed, model.device):
            weights, state = unroll(
                loss,
                self.weights,
                batches.data,
                steps=steps,
                lr=lambda step: self.recipe.rate(first + step),
                state=self.state,
                return_state=True,
                **options,
            )
        self.weights = {name: tensor.detach() for name, tensor in weights.items()}
        self.state = state.detach()
        return weights

    def state_dict(self) -> dict[str, Any]:
        """Return all that a new student of the same seed needs in order to go on from here."""
        moments = self.state.moments if self.state else {}
        tensors = {"weights": self.weights, "moments": moments, "buffers": self.model.buffers()}
        skipped = self.state.skipped if self.state else {}
        return {"seed": self.seed, "step": self.step, "skipped": skipped, "tensors": tensors}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from what `state_dict` returned."""
        tensors = tree_map(lambda tensor: tensor.to(self.model.device), state["tensors"])
        self.weights = tensors["weights"]
        optimizer = OptimizerState(state["step"], tensors["moments"], state.get("skipped", {}))
        self.state = optimizer if optimizer.step else None
        self.model.load_state_dict(tensors["buffers"])
