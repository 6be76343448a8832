"""One training step: forwards, and in reverse."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from farzi.engine.layout import Layout, Weights
from farzi.engine.optimizers import Optimizer, Vectors
from farzi.engine.tape import Sink, Tape
from farzi.errors import FarziError, require

Loss = Callable[[Weights, Any, int], Tensor]
Batcher = Callable[[Any, int], Any]
RandomState = tuple[Tensor, ...]


class Record(NamedTuple):
    """A step that has been run: enough to reverse it, or to go on from it."""

    step: int
    vectors: Vectors  # before the step
    loss: Tensor
    gradient: Tensor
    tape: Tape
    random_before: RandomState
    random_after: RandomState


def tensors_of(data: Any) -> list[Tensor]:
    """Return the tensors in `data`, which is a tensor or a dict."""
    values = data.values() if isinstance(data, Mapping) else [data]
    return [value for value in values if isinstance(value, Tensor)]


def with_tensors(data: Any, tensors: Iterable[Tensor]) -> Any:
    """Return `data` with its tensors replaced, in the order of `tensors_of`."""
    supply = iter(tensors)
    if isinstance(data, Mapping):
        return {k: next(supply) if isinstance(v, Tensor) else v for k, v in data.items()}
    return next(supply) if isinstance(data, Tensor) else data


def get_random_state(device: torch.device) -> RandomState:
    """Return the state of the generators that a step on `device` may use."""
    if device.type == "cuda":
        return torch.get_rng_state(), torch.cuda.get_rng_state(device)
    return (torch.get_rng_state(),)


def set_random_state(state: RandomState, device: torch.device) -> None:
    """Restore what `get_random_state` returned."""
    torch.set_rng_state(state[0])
    if device.type == "cuda":
        torch.cuda.set_rng_state(state[1], device)


@contextmanager
def twice_differentiable() -> Iterator[None]:
    """Turn off fused attention and cuDNN, whose kernels have no second derivative."""
    was_enabled = torch.backends.cudnn.enabled
    torch.backends.cudnn.enabled = False
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.cudnn.enabled = was_enabled


def _refuse_closures(loss: Tensor, weights: Tensor) -> None:
    """Raise if `loss` depends on a tensor that needs a gradient, other than `weights`."""
    pending, seen = [loss.grad_fn], set()
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        leaf = getattr(node, "variable", weights)
        if leaf is not weights:
            raise _closure_error(leaf)
        pending.extend(parent for parent, _ in node.next_functions)


def _closure_error(tensor: Tensor) -> FarziError:
    return FarziError(
        f"A tensor of shape {tuple(tensor.shape)} needs a gradient but reaches the loss by "
        "closure, so it would get none. Pass it in data or in weights, or detach it."
    )


@dataclass
class Stepper:
    """A training run's fixed parts."""

    loss: Loss
    batch: Batcher | None
    layout: Layout
    optimizer: Optimizer
    data: Any
    rates: Tensor  # (steps,)
    earlier_steps: int  # taken by the optimiser before this run

    @property
    def steps(self) -> int:
        """Return the number of steps in this run."""
        return len(self.rates)

    @property
    def device(self) -> torch.device:
        """Return the device of the weights."""
        return self.rates.device

    def count(self, step: int) -> int:
        """Return the optimiser's own number for a step, counting from 1 over all its runs."""
        return self.earlier_steps + step + 1

    def update(self, vectors: Vectors, gradient: Tensor, step: int) -> Vectors:
        """Apply a step's gradient at that step's rate."""
        return self.optimizer.update(vectors, gradient, self.rates[step], self.count(step))

    def batch_at(self, step: int) -> Any:
        """Return the data that the loss gets at a step."""
        return self.data if self.batch is None else self.batch(self.data, step)

    def differentiate(
        self, weights: Tensor, batch: Any, step: int, *, keep_graph: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the loss, and its gradient for the flat `weights`."""
        loss = self.loss(self.layout.unflatten(weights), batch, step)
        require(
            isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad,
            "loss must return one number, as a tensor computed from the weights that it is given.",
        )
        if not keep_graph:
            _refuse_closures(loss, weights)
        (gradient,) = torch.autograd.grad(loss, weights, create_graph=keep_graph)
        return loss.detach(), gradient

    def run(self, vectors: Vectors, step: int) -> Record:
        """Compute a step's gradient. `self.data` must be detached."""
        tape, random_before = Tape(), get_random_state(self.device)
        with torch.enable_grad(), tape.playing():
            batch = self.batch_at(step)
            for tensor in tensors_of(batch):
                if tensor.requires_grad:
                    raise _closure_error(tensor)
            weights = vectors[0].detach().requires_grad_()
            loss, gradient = self.differentiate(weights, batch, step, keep_graph=False)
        random_after = get_random_state(self.device)
        return Record(step, vectors, loss, gradient, tape, random_before, random_after)


class Reversal:
    """The gradients of one backward pass, gathered from the last step to the first."""

    def __init__(
        self, stepper: Stepper, adjoints: Vectors, data_needs_gradient: Iterable[bool]
    ) -> None:
        self.stepper = stepper
        self.adjoints = adjoints
        self.rate_gradient = torch.zeros_like(stepper.rates)
        self.replay_error = stepper.rates.new_zeros(())
        needs = zip(tensors_of(stepper.data), data_needs_gradient, strict=True)
        self._leaves = [tensor.detach().requires_grad_(need) for tensor, need in needs]
        self._sinks = _sinks_for(self._leaves)

    def reverse(self, record: Record) -> None:
        """Carry the adjoints back over one step: one Hessian-vector product."""
        stepper, step = self.stepper, record.step
        set_random_state(record.random_before, stepper.device)
        with torch.enable_grad():
            data = with_tensors(stepper.data, self._leaves)
            if stepper.batch is None:
                self._reverse_on(record, data, self._sinks)
                return
            batch = stepper.batch(data, step)
            derived = tensors_of(batch)
            leaves = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in derived]
            sinks = _sinks_for(leaves)
            self._reverse_on(record, with_tensors(batch, leaves), sinks)
        flows = zip(derived, _totals(leaves, sinks), strict=True)
        reached = [(tensor, total) for tensor, total in flows if total is not None]
        if reached:
            outputs, totals = zip(*reached, strict=True)
            _pull_back(outputs, totals, [], self._leaves, self._sinks)

    def data_gradients(self) -> list[Tensor | None]:
        """Return the gradient so far for each tensor of the data, or None if it has none."""
        return _totals(self._leaves, self._sinks)

    def _reverse_on(self, record: Record, batch: Any, sinks: dict[int, Sink]) -> None:
        stepper, step = self.stepper, record.step
        vectors = tuple(vector.detach().requires_grad_() for vector in record.vectors)
        rate = stepper.rates[step].detach().requires_grad_()
        with record.tape.playing(sinks):
            loss, gradient = stepper.differentiate(vectors[0], batch, step, keep_graph=True)
        error = ((loss - record.loss).abs() / (record.loss.abs() + 1e-6)).reshape(())
        self.replay_error = torch.fmax(self.replay_error, error)
        following = stepper.optimizer.update(vectors, gradient, rate, stepper.count(step))
        record.tape.reversing = True
        *adjoints, self.rate_gradient[step] = _pull_back(
            following, self.adjoints, [*vectors, rate], tensors_of(batch), sinks
        )
        self.adjoints = tuple(adjoints)


def _sinks_for(leaves: list[Tensor]) -> dict[int, Sink]:
    return {id(leaf): Sink(leaf.detach()) for leaf in leaves if leaf.requires_grad}


def _totals(leaves: list[Tensor], sinks: dict[int, Sink]) -> list[Tensor | None]:
    return [sinks[id(leaf)].total() if leaf.requires_grad else None for leaf in leaves]


def _pull_back(
    outputs: Vectors,
    adjoints: Vectors,
    inputs: list[Tensor],
    leaves: list[Tensor],
    sinks: dict[int, Sink],
) -> Vectors:
    """Return the gradients for `inputs`, and add those for `leaves` to their sinks."""
    leaves = [leaf for leaf in leaves if leaf.requires_grad]
    gradients = torch.autograd.grad(outputs, inputs + leaves, adjoints, allow_unused=True)
    for leaf, gradient in zip(leaves, gradients[len(inputs) :], strict=True):
        if gradient is not None:
            sinks[id(leaf)].add(gradient)
    return gradients[: len(inputs)]
