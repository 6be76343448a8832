"""`farzi.unroll`: train for some steps, and differentiate through the training."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, overload

import torch
from torch import Tensor

from farzi.engine.adjoints import Adjoint, Checkpointed, Reversed, Unrolled, detached
from farzi.engine.layout import Layout, Weights
from farzi.engine.optimizers import Optimizer, Vectors, build_optimizer
from farzi.engine.stepper import Batcher, Loss, Stepper, tensors_of, twice_differentiable
from farzi.errors import FarziError, require

Rate = float | Tensor | Sequence[float] | Callable[[int], float | Tensor]


@dataclass(frozen=True)
class OptimizerState:
    """An optimiser's memory: the steps taken, and each moment by PyTorch's name for it."""

    step: int
    moments: dict[str, Weights]

    def detach(self) -> "OptimizerState":
        """Return the same state cut from the graph, as the start of a truncated window."""
        moments = {
            kind: {name: tensor.detach() for name, tensor in moment.items()}
            for kind, moment in self.moments.items()
        }
        return OptimizerState(self.step, moments)


@overload
def unroll(
    loss: Loss,
    weights: Mapping[str, Tensor],
    data: Any,
    *,
    steps: int,
    lr: Rate,
    return_state: Literal[True],
    **options: Any,
) -> tuple[Weights, OptimizerState]: ...


@overload
def unroll(
    loss: Loss, weights: Mapping[str, Tensor], data: Any, *, steps: int, lr: Rate, **options: Any
) -> Weights: ...


def unroll(
    loss: Loss,
    weights: Mapping[str, Tensor],
    data: Any,
    *,
    steps: int,
    lr: Rate,
    return_state: bool = False,
    state: OptimizerState | None = None,
    optimizer: str = "adam",
    adjoint: str | Adjoint = "checkpointed",
    checkpoints: int | None = None,
    batch: Batcher | None = None,
    **options: Any,
) -> Weights | tuple[Weights, OptimizerState]:
    """Run `steps` optimiser steps on `loss(weights, data, step)` and return the final weights.

    `backward()` through them gives the exact gradient for `data`, the initial `weights`, `lr` and
    `state`, in memory that does not grow with `steps`. Steps are run again on the way back, with
    PyTorch's default generator restored, so `loss` may use dropout but must not keep other state.

    Args:
        loss: returns one number. `step` counts from 0 in each call of `unroll`.
        weights: the tensors to train, all of one type and on one device.
        data: a tensor or a dict of tensors. Whatever else needs a gradient goes here.
        steps: how many steps to take.
        lr: a number, a tensor, one value for each step, or a function of `step`.
        return_state: return `(weights, state)`.
        state: the optimiser's state from an earlier call, to go on from.
        optimizer: "adam", "adamw" or "sgd", with PyTorch's formulas and defaults.
        adjoint: "checkpointed", "unrolled", "reversed", or an instance from
            `farzi.engine.adjoints`.
        checkpoints: the most steps that the checkpointed adjoint keeps.
        batch: if given, `loss` gets `batch(data, step)` in place of `data`. Do work that does not
            involve the weights here, where it is differentiated once and not twice.
        **options: `betas`, `eps`, `eps_root`, `momentum` and `weight_decay`.

    Example:
        >>> x = torch.tensor(2.0, requires_grad=True)
        >>> def loss(weights, x, step):
        ...     return (weights["w"] - x) ** 2 / 2
        >>> final = farzi.unroll(loss, {"w": torch.zeros(())}, x, steps=3, lr=0.5, optimizer="sgd")
        >>> final["w"].backward()
        >>> final["w"].item(), x.grad.item()
        (1.75, 0.875)
    """
    require(isinstance(steps, int) and steps >= 0, f"steps must be 0 or more, not {steps!r}.")
    layout = Layout(weights)
    rule = build_optimizer(optimizer, **options)
    strategy = _choose_adjoint(adjoint, checkpoints)
    flat = layout.flatten(weights)
    vectors = (flat, *_moments(state, rule, layout, flat))
    earlier_steps = state.step if state else 0
    stepper = Stepper(loss, batch, layout, rule, data, _rates(lr, steps, flat), earlier_steps)

    inputs = (*vectors, stepper.rates, *tensors_of(data))
    wanted = torch.is_grad_enabled() and (
        isinstance(strategy, Unrolled) or any(tensor.requires_grad for tensor in inputs)
    )
    with twice_differentiable():
        vectors = strategy.train(stepper, vectors) if wanted and steps else _run(stepper, vectors)

    final, *moments = (layout.unflatten(vector) for vector in vectors)
    if not return_state:
        return final
    named = dict(zip(rule.moments, moments, strict=True))
    return final, OptimizerState(earlier_steps + steps, named)


def _run(stepper: Stepper, vectors: Vectors) -> Vectors:
    """Train with nothing kept, for when no gradient is wanted."""
    stepper = detached(stepper)
    for step in range(stepper.steps):
        vectors = stepper.update(vectors, stepper.run(vectors, step).gradient, step)
    return vectors


def _choose_adjoint(adjoint: str | Adjoint, checkpoints: int | None) -> Adjoint:
    if adjoint == "checkpointed":
        return Checkpointed(checkpoints)
    require(checkpoints is None, "checkpoints applies to adjoint='checkpointed' only.")
    if not isinstance(adjoint, str):
        return adjoint
    if adjoint == "unrolled":
        return Unrolled()
    if adjoint == "reversed":
        return Reversed()
    raise FarziError(f"Unknown adjoint {adjoint!r}: choose checkpointed, unrolled or reversed.")


def _moments(
    state: OptimizerState | None, rule: Optimizer, layout: Layout, flat: Tensor
) -> list[Tensor]:
    if state is None:
        return [torch.zeros_like(flat) for _ in rule.moments]
    require(
        set(state.moments) == set(rule.moments)
        and all(Layout(moment).shapes == layout.shapes for moment in state.moments.values()),
        "state comes from another optimiser or from other weights: pass the matching one.",
    )
    return [layout.flatten(state.moments[kind]) for kind in rule.moments]


def _rates(lr: Rate, steps: int, like: Tensor) -> Tensor:
    """One learning rate for each step, on the weights' device."""
    values: Any = [lr(step) for step in range(steps)] if callable(lr) else lr
    if isinstance(values, Sequence) and any(isinstance(value, Tensor) for value in values):
        values = torch.stack([torch.as_tensor(value, dtype=like.dtype) for value in values])
    rates = torch.as_tensor(values, dtype=like.dtype).reshape(-1).to(like.device, non_blocking=True)
    require(len(rates) in (1, steps), f"lr has {len(rates)} values for {steps} steps.")
    return rates.expand(steps)
