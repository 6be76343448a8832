"""Refusing a training run whose gradient would be wrong."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.autograd.graph import Node, get_gradient_edge
from torch.nn.modules.module import register_module_forward_pre_hook

from farzi.errors import FarziError, require

_ONCE = once_differentiable(print).__code__
# A loss is computed alike each time. Its gradient is not, as keeping a graph changes the formulas,
# and steps that are run again may drift on a GPU, where the order of a sum varies.
_LOSS_TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-4}
_HALF_TOLERANCE, _GRADIENT_TOLERANCE, _DRIFT_ALLOWED = 1e-2, 5e-2, 10


def inspect_graph(loss: Tensor, weights: Tensor, *, closures_allowed: bool) -> None:
    """Raise if `loss` has a part that would be left out of the meta-gradient with no word."""
    own = get_gradient_edge(weights).node
    for node in _nodes(loss.grad_fn, own):
        if node is not own and not closures_allowed and hasattr(node, "variable"):
            raise closure_error(node.variable)
        function = getattr(node, "_forward_cls", None)
        once = function and getattr(function.backward, "__code__", None) is _ONCE
        if function and once and own in _nodes(node, own):
            raise _no_second_derivative(function.__name__)


def _nodes(root: Node | None, last: Node) -> Iterator[Node]:
    pending, seen = [root], set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            if node is not last:
                pending.extend(parent for parent, _ in node.next_functions)


def closure_error(tensor: Tensor) -> FarziError:
    """Return the error for a tensor whose gradient the engine cannot give."""
    return FarziError(
        f"A tensor of shape {tuple(tensor.shape)} needs a gradient but reaches the loss by "
        "closure, so it would get none. Pass it in weights, or in data (by itself, or in dicts, "
        "lists, tuples or dataclasses), or detach it."
    )


def _no_second_derivative(name: str) -> FarziError:
    return FarziError(
        f"The loss uses {name}, which has no second derivative, and a meta-gradient needs one. "
        "Write that part in ordinary operations."
    )


@contextmanager
def naming_missing_derivatives() -> Iterator[None]:
    """Explain PyTorch's error for an operation that it can differentiate only once."""
    try:
        yield
    except RuntimeError as error:
        if found := re.search(r"derivative for '?([\w:]+)'? is not implemented", str(error)):
            raise _no_second_derivative(found[1].removesuffix("_backward")) from error
        raise


@contextmanager
def unchanged(weights: Tensor) -> Iterator[None]:
    """Refuse a block that changes the weights in place, even if PyTorch raises first."""
    version = weights._version
    try:
        yield
    finally:
        require(
            weights._version == version,
            "The loss changed a weight in place, as nn.Embedding's max_norm does, and that has no "
            "derivative. Compute a new tensor instead, and keep buffers out of weights.",
        )


@contextmanager
def watching_recomputation() -> Iterator[None]:
    """Refuse a module that a backward pass runs again with its own weights, not the lent ones.

    `torch.utils.checkpoint` does so inside `functional_call`, which has by then put them back.
    """
    lent: dict[int, int] = {}

    def note(module: nn.Module, _: Any) -> None:
        count = sum(not isinstance(weight, nn.Parameter) for weight in module.parameters())
        if torch._C._current_graph_task_id() == -1:  # No backward pass is running.
            lent[id(module)] = min(count, lent.get(id(module), count))
        require(
            count >= lent.get(id(module), 0),
            f"Gradient checkpointing runs {type(module).__name__} again after functional_call has "
            "put its own weights back, so its gradient would be wrong. Turn checkpointing off.",
        )

    with register_module_forward_pre_hook(note):
        yield


class FirstOrderOnly(torch.autograd.Function):
    """Ties a meta-gradient to what it depends on, so that differentiating it is an error.

    `once_differentiable` would not do: `torch.autograd.grad` skips its error, and gives zero.
    """

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *inputs: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> None:
        raise FarziError("A meta-gradient can be differentiated only with adjoint='unrolled'.")


class ReplayCheck:
    """Compares steps with their replays. It reads one value from the device, at the end.

    Each kind of difference is measured against the largest size of that kind in the run, so that a
    loss or a gradient which passes near zero raises no false alarm.
    """

    def __init__(self, dtype: torch.dtype | None) -> None:
        self._tolerance = _LOSS_TOLERANCES.get(dtype or torch.half, _HALF_TOLERANCE)
        self._worst: dict[Any, tuple[float, Tensor]] = {}

    def of_step(self, first: tuple[Tensor, Tensor], again: tuple[Tensor, Tensor]) -> None:
        """Compare two results of one step, each a loss with its gradient."""
        self._compare("loss", self._tolerance, first[0], again[0], 1e-2)
        self._compare("gradient", _GRADIENT_TOLERANCE, first[1], again[1], 1e-3 * first[0].abs())

    def of_arguments(self, place: int, first: Tensor, again: Tensor) -> None:
        """Compare what a kernel was given, as its replay just returns the remembered result."""
        self._compare(place, self._tolerance, first, again, 0)

    def of_recomputed(self, first: Tensor, again: Tensor) -> None:
        """Compare the first pass's loss with that of a pass from a checkpoint."""
        self._compare("recomputed", _DRIFT_ALLOWED * self._tolerance, first, again, 1e-2)

    def enforce(self) -> None:
        """Raise if any replay differed by more than rounding explains."""
        failures = [gap > limit * size for limit, (gap, size) in self._worst.values()]
        if failures and not failures[0].is_meta:
            _require_alike(not torch.stack([x.to(failures[0].device) for x in failures]).any())

    def _compare(self, kind: Any, limit: float, first: Tensor, again: Tensor, floor: Any) -> None:
        _require_alike(first.shape == again.shape)
        with torch.no_grad():
            found = torch.stack([torch.dist(first, again), (first.norm() + floor).sum()])
            self._worst[kind] = limit, found.fmax(self._worst.get(kind, (limit, found))[1])


def _require_alike(condition: Any) -> None:
    require(
        condition,
        "The loss gave another value when a step was run again, so its gradient would be wrong. "
        "Choose batches from step, draw random numbers from PyTorch's default generator, and keep "
        "state in a module's buffers; or pass adjoint='unrolled'.",
    )
