"""The plain training loop, which teachers, students and `farzi.train` share."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from farzi.engine.layout import Weights
from farzi.errors import FarziError, require
from farzi.losses import precision
from farzi.models.dropout import borrowed
from farzi.models.layout import Padding
from farzi.models.model import Model
from farzi.models.numbering import Numbering
from farzi.models.padding import reserved_number
from farzi.models.trial import try_module
from farzi.runtime.devices import memory_advice, seed_generators, seeded
from farzi.runtime.progress import Progress, silent
from farzi.runtime.settings import checked
from farzi.summary.dataset import check_order
from farzi.summary.lines import layout_for
from farzi.summary.recipe import Recipe
from farzi.summary.storage import SummarySource, as_summary
from farzi.summary.targets import Batch
from farzi.training.batches import Batches, SummaryBatches, check_reads

MEMORY_ADVICE = "the recipe's batch_events or context, or set its candidates"

_STEPS_AT_ONCE, _WEIGHTS_AT_ONCE = 25, 10**8
_EPS = 1e-8  # This is AdamW's default.


def train(
    model: nn.Module,
    summary: SummarySource,
    numbering: Mapping[Any, int] | None = None,
    *,
    padding: Padding | None = None,
    length: int | None = None,
    recipe: Recipe | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> nn.Module:
    """Train a module on a summary, in place and on its own device, and return it.

    Frozen parameters stay as they are. If the module's last step is a linear layer, or a product
    with its embeddings, no target or logit is held for a whole batch by the whole catalogue. If the
    training diverges, the module gets its earlier weights back and `FarziError` is raised.

    Args:
        model: maps token numbers (batch, length) to logits or probabilities (batch, length,
            tokens), without looking ahead. They may be in a tuple, a dictionary or an object with
            `.logits`. It may have more outputs than there are ids.
        summary: a summary, or the path of one.
        numbering: your model's number for each of your ids, as in `SummaryDataset`.
        padding: "left" or "right", if you know how the model's rows are padded when it is served.
            By default it learns to work on either side, and with no padding.
        length: the length to which they are padded, or the longest history. By default it is the
            most that the model takes, or 128 if it has no limit.
        recipe: the steps, learning rate and batches to use in place of `summary.recipe`.
        seed: fixes the order of the batches and the dropout.
        progress: called with the share of the steps that are done.

    Example:
        >>> ids = summary.vocabulary
        >>> numbering = {item: number for number, item in enumerate(ids)}
        >>> model = nn.Sequential(nn.Embedding(len(ids), 16), nn.Linear(16, len(ids)))
        >>> model = farzi.train(model, summary, numbering)
        >>> scores = model(torch.tensor([[numbering["i7"]]]))
        >>> ids[scores.argmax()] in ("i8", "i9", "i10")  # In this log, those follow i7.
        True
    """
    require(
        isinstance(model, nn.Module),
        f"train needs a torch.nn.Module, not {type(model).__name__}. Make your model first.",
    )
    require(checked("seed", seed, int) >= 0, "seed must not be negative.")
    summary = as_summary(summary)
    recipe = checked("recipe", recipe, Recipe | None) or summary.recipe
    numbers, name = Numbering.of(numbering, summary.vocabulary), type(model).__name__
    layout, context = layout_for(summary, padding, length), min(recipe.context, summary.context)
    abilities = try_module(model, name, numbers, layout, context)
    check_reads(summary, abilities, name)
    if numbering is None:
        check_order(summary, name, abilities.outputs, reserved_number(model, numbers.tokens))
    adapted = Model(model, numbers, abilities, context, recipe.dropout_scale)
    recipe, before = replace(recipe, context=adapted.context), adapted.state_dict()
    with borrowed(model, recipe.dropout_scale), memory_advice(MEMORY_ADVICE):
        batches = SummaryBatches.of(summary.to(adapted.device), recipe, abilities.layout)
        trainer = Trainer(adapted, batches, recipe, int(seed))
        while trainer.step < recipe.steps:
            trainer.train(min(trainer.steps_at_once, recipe.steps - trainer.step))
            progress(trainer.step / recipe.steps)
    if not all(weight.isfinite().all() for weight in adapted.trainable().values()):
        adapted.load_state_dict(before)
        raise FarziError(
            f"The model diverged at a learning rate of {recipe.lr:g}, and has its earlier weights "
            "again. Pass a recipe with a lower lr."
        )
    return model


def step_loss(
    model: Model, batches: Batches, batch: Batch, seed: int, step: int, weights: Weights | None
) -> Tensor:
    """Return a step's loss, with dropout that depends on the seed and the step alone."""
    seed_generators(seed * 1_000_003 + step, model.device)
    return batches.loss(model, batch, weights)


class Trainer:
    """A model with its optimisers, at some step of a recipe."""

    def __init__(self, model: Model, batches: Batches, recipe: Recipe, seed: int) -> None:
        self.model, self.step = model, 0
        self._batches, self._recipe, self._seed = batches, recipe, seed
        parameters = list(model.trainable().values())
        require(not model.abilities.untrainable, str(model.abilities.untrainable))
        affordable = _WEIGHTS_AT_ONCE // sum(parameter.numel() for parameter in parameters)
        self.steps_at_once = min(max(affordable, 1), _STEPS_AT_ONCE)
        """This many steps are taken between reports of progress."""
        # The fused kernel ignores strides, so it would write outside a slice.
        plain = all(each.is_contiguous() and not each.is_complex() for each in parameters)
        fused = plain and model.device.type in ("cpu", "cuda")
        decay, betas = recipe.weight_decay, recipe.betas
        self._optimizers = (
            RowAdamW(parameters, decay, betas[1]),
            torch.optim.AdamW(parameters, betas=betas, weight_decay=decay, fused=fused),
        )

    def train(self, steps: int) -> None:
        """Take the next `steps` steps."""
        model, batches = self.model, self._batches
        model.module.train()
        rounding = precision.training(self._recipe.steps)
        with seeded(self._seed, model.device), torch.enable_grad(), rounding:
            for step in range(self.step, self.step + steps):
                model.module.zero_grad()
                batch = batches.batch(batches.data, self._seed, step)
                step_loss(model, batches, batch, self._seed, step, None).backward()
                for weight in () if batches.row_updates else model.module.parameters():
                    weight.grad = None if weight.grad is None else weight.grad.to_dense()
                for optimizer in self._optimizers:
                    optimizer.param_groups[0]["lr"] = self._recipe.rate(step)
                    optimizer.step()
        self.step += steps

    def state_dict(self) -> dict[str, Any]:
        """Return all that a new trainer needs in order to go on from here."""
        states = [list(optimizer.state_dict()["state"].items()) for optimizer in self._optimizers]
        return {"step": self.step, "model": self.model.state_dict(), "optimizers": states}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` returned."""
        self.step = state["step"]
        self.model.load_state_dict(state["model"])
        for optimizer, saved in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict({**optimizer.state_dict(), "state": dict(saved)})


class RowAdamW(torch.optim.Optimizer):
    """AdamW for the parameters whose gradients are sparse, which touches only their rows.

    It takes those gradients, and leaves the dense ones to the next optimiser. When a row comes up,
    it first gets the weight decay and the decay of `v` that it missed. Adam's momentum would then
    spread its move over the next steps, so the whole of that move is made at once:

        v = β₂^(steps since its last) · v + (1-β₂)·g²
        w = w - lr · g / (√(v/(1-β₂ᵗ)) + eps)
    """

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float, beta2: float) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay, "beta2": beta2})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update the rows that have a gradient."""
        (group,) = self.param_groups
        for parameter in group["params"]:
            if parameter.grad is not None and parameter.grad.is_sparse:
                self._update(parameter, parameter.grad.coalesce(), group)
                parameter.grad = None

    def _update(self, weight: Tensor, sparse: Tensor, group: dict[str, Any]) -> None:
        state, lr, beta2 = self.state[weight], group["lr"], group["beta2"]
        if not state:
            # `clocks` holds `count` and `log_decay` as they were at each row's last update.
            clocks = weight.new_zeros(2, len(weight), *[1] * (weight.dim() - 1))
            state.update(count=0, log_decay=0.0, v=torch.zeros_like(weight), clocks=clocks.float())
        state["count"] += 1
        state["log_decay"] += math.log(max(1 - lr * group["weight_decay"], _EPS))
        rows, gradient = sparse.indices()[0], sparse.values()
        then, decayed = state["clocks"].index_select(1, rows)
        v = state["v"].index_select(0, rows).mul_(beta2 ** (state["count"] - then))
        v.addcmul_(gradient, gradient, value=1 - beta2)
        root = (v / (1 - beta2 ** state["count"])).sqrt_().add_(_EPS)
        moved = weight.index_select(0, rows).mul_((state["log_decay"] - decayed).exp())
        weight.index_copy_(0, rows, moved.addcdiv_(gradient, root, value=-lr))
        state["v"].index_copy_(0, rows, v)
        for clock, now in zip(state["clocks"], (state["count"], state["log_decay"]), strict=True):
            clock.index_fill_(0, rows, now)
