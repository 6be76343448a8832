"""`farzi.unroll`: train for some steps, and differentiate through the training."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, overload

import torch
from torch import Tensor, nn

from farzi.engine.adjoints import Adjoint, Checkpointed, Reversed, Unrolled, detached
from farzi.engine.layout import Layout, Weights
from farzi.engine.modes import Autocast, twice_differentiable
from farzi.engine.nesting import map_tensors, tensors_of
from farzi.engine.optimizers import Optimizer, Setting, Vectors, build_optimizer
from farzi.engine.stepper import Batcher, Loss, Stepper, Usage
from farzi.errors import FarziError, require

Schedule = Setting | Sequence[Setting] | Callable[[int], Setting]
Rate = Schedule | Mapping[str, Schedule]


@dataclass(frozen=True)
class OptimizerState:
    """An optimiser's memory: the steps taken, and each moment by PyTorch's name for it."""

    step: int
    moments: dict[str, Weights]
    skipped: dict[str, int] = field(default_factory=dict)
    """This counts the steps that did not use a weight, for each weight that has any."""

    def detach(self) -> "OptimizerState":
        """Return the same state cut from the graph, as the start of a truncated window."""
        moments = {
            kind: {name: tensor.detach() for name, tensor in moment.items()}
            for kind, moment in self.moments.items()
        }
        return OptimizerState(self.step, moments, self.skipped)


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
    max_grad_norm: Setting | None = None,
    **options: Any,
) -> Weights | tuple[Weights, OptimizerState]:
    """Run `steps` optimiser steps on `loss(weights, data, step)` and return the final weights.

    `backward()` through them gives the exact gradient for `data`, the initial `weights`, `state`
    and any setting that is a tensor, in memory that does not grow with `steps`. Steps are run again
    on the way back, with the default generators, autocast and the state of modules as they were.
    A loss that still gives another value then is refused.

    Args:
        loss: returns one number. `step` counts from 0 in each call of `unroll`.
        weights: the tensors to train, all of one type and on one device. As in `torch.optim`, a
            frozen `nn.Parameter` among others stays as it is, and so does a weight in any step
            that does not use it.
        data: tensors, nested in dicts, lists, tuples or dataclasses. Whatever else needs a
            gradient goes here.
        steps: how many steps to take.
        lr: a number, a tensor, one value for each step, or a function of `step`; or a dict that
            has one of those for each weight.
        return_state: return `(weights, state)`.
        state: the optimiser's state from an earlier call, to go on from.
        optimizer: "adam", "adamw" or "sgd", with PyTorch's formulas and defaults.
        adjoint: "checkpointed", "unrolled", "reversed", or an instance from
            `farzi.engine.adjoints`.
        checkpoints: the most steps that the checkpointed adjoint keeps.
        batch: if given, `loss` gets `batch(data, step)` in place of `data`. Do work that does not
            involve the weights here, where it is differentiated once and not twice.
        max_grad_norm: if given, each step's gradient is clipped to this norm.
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
    frozen = _frozen(weights)
    layout = Layout(
        {name: x for name, x in weights.items() if name not in frozen} if frozen else weights
    )
    flat, order = layout.flatten(weights), list(weights)
    settings = _scalars({**options, "max_grad_norm": max_grad_norm}, flat)
    limit = settings.pop("max_grad_norm")
    require(limit is None or limit > 0, "max_grad_norm must be above 0.")
    rule, strategy = build_optimizer(optimizer, **settings), _choose_adjoint(adjoint, checkpoints)
    vectors = (flat, *_moments(state, rule, layout, flat))
    state = state or OptimizerState(0, {})
    usage = Usage(state.step, [state.skipped.get(name, 0) for name in layout.shapes])

    def whole(trained: Weights) -> Weights:
        return {name: frozen[name] if name in frozen else trained[name] for name in order}

    stepper = Stepper(
        lambda trained, *rest: loss(whole(trained), *rest),
        batch,
        layout,
        rule,
        data,
        _rates(lr, steps, flat, layout, frozen),
        None if limit == math.inf else limit,
        usage,
        Autocast(tensor.device for tensor in tensors_of((flat, data))),
    )
    wanted = torch.is_grad_enabled() and (
        isinstance(strategy, Unrolled)
        or any(x.requires_grad for x in (*vectors, *stepper.inputs()))
    )
    with twice_differentiable(), stepper.autocast.applied(False):
        vectors = strategy.train(stepper, vectors) if wanted and steps else _run(stepper, vectors)

    final, *moments = (layout.unflatten(vector) for vector in vectors)
    if not return_state:
        return whole(final)
    named = dict(zip(rule.moments, moments, strict=True))
    skipped = {name: n for name, n in zip(layout.shapes, usage.skipped[-1], strict=True) if n}
    return whole(final), OptimizerState(state.step + steps, named, skipped)


def _frozen(weights: Mapping[str, Tensor]) -> Weights:
    """Return the frozen parameters. If all are, that only says that none needs a gradient."""
    named = weights.items() if isinstance(weights, Mapping) else ()
    frozen: Weights = {
        n: x for n, x in named if isinstance(x, nn.Parameter) and not x.requires_grad
    }
    return frozen if len(frozen) < len(named) else {}


def _scalars(settings: dict[str, Any], like: Tensor) -> dict[str, Any]:
    """Make each tensor among the settings a single number of the weights' type."""
    if isinstance(settings.get("betas"), Tensor):
        settings = {**settings, "betas": settings["betas"].unbind()}
    for name, value in settings.items():
        single = not isinstance(value, Mapping) and all(x.numel() == 1 for x in tensors_of(value))
        require(single, f"{name} must be the same for every weight and every step.")
    dtype = torch.promote_types(like.dtype, torch.float32)
    scalars: dict[str, Any] = map_tensors(lambda x: x.reshape(()).to(like.device, dtype), settings)
    return scalars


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


def _rates(lr: Rate, steps: int, like: Tensor, layout: Layout, frozen: Weights) -> Tensor:
    """Return the learning rates as (steps,), or as (steps, weights) if they are given by name."""
    if not isinstance(lr, Mapping):
        return _schedule("lr", lr, steps, like)
    unknown = [name for name in lr if name not in layout.shapes and name not in frozen]
    require(not unknown, f"lr names {unknown[:3]}, which weights does not have.")
    missing = [name for name in layout.shapes if name not in lr]
    require(not missing, f"lr has no rate for {missing[:3]}: give one for every weight.")
    columns = [_schedule(f"lr[{name!r}]", lr[name], steps, like) for name in layout.shapes]
    return torch.stack(columns, dim=1)


def _schedule(name: str, lr: Schedule, steps: int, like: Tensor) -> Tensor:
    values: Any = [lr(step) for step in range(steps)] if callable(lr) else lr
    if isinstance(values, Sequence):
        require(
            not any(isinstance(value, Mapping) for value in values),
            "For a schedule by weight, lr must be a dict that holds a schedule for each name.",
        )
        if any(isinstance(value, Tensor) for value in values):
            values = torch.cat([_as_vector(value, like) for value in values])
    rates = _as_vector(values, like)
    require(len(rates) in (1, steps), f"{name} has {len(rates)} values for {steps} steps.")
    return rates.expand(steps)


def _as_vector(values: Any, like: Tensor) -> Tensor:
    vector = torch.as_tensor(values, dtype=like.dtype).reshape(-1)
    return vector.to(like.device, non_blocking=vector.is_cpu)
