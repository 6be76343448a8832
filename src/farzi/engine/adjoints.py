"""Three ways to differentiate a training run, behind one interface."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from farzi.engine.optimizers import Vectors
from farzi.engine.schedule import steps_to_skip
from farzi.engine.stepper import (
    RandomState,
    Record,
    Reversal,
    Stepper,
    get_random_state,
    set_random_state,
    tensors_of,
    twice_differentiable,
    with_tensors,
)
from farzi.errors import require

_MOST_CHECKPOINTS = 100
_CHECKPOINT_BYTES = 1 << 29


class Adjoint(Protocol):
    """A way to differentiate a training run."""

    def train(self, stepper: Stepper, vectors: Vectors) -> Vectors:
        """Run every step, and return the final vectors ready for `backward()`."""


@dataclass
class Checkpointed:
    """Exact, in fixed memory. The default.

    Keeps at most `checkpoints` steps and recomputes the others. With 100, a run of up to 100 steps
    repeats nothing, and one of up to 5,150 repeats each step at most once. None means 100, or as
    many as fit in about 512 MB if that is fewer.
    """

    checkpoints: int | None = None

    def __post_init__(self) -> None:
        require(self.checkpoints is None or self.checkpoints >= 1, "checkpoints must be 1 or more.")

    def train(self, stepper: Stepper, vectors: Vectors) -> Vectors:
        """Run every step, keeping the checkpoints that the backward pass starts from."""
        # A checkpoint holds the vectors, a gradient, and about two more for the kernels' results.
        fitting = _CHECKPOINT_BYTES // ((len(vectors) + 3) * vectors[0].nbytes)
        budget = self.checkpoints or max(2, min(_MOST_CHECKPOINTS, fitting))
        return _attach(_Checkpoints(budget), stepper, vectors)


@dataclass
class Unrolled:
    """Exact, by ordinary autograd through every step. Memory grows with the steps.

    Choose it for a few steps, or for a loss that cannot be run twice with the same result.
    """

    def train(self, stepper: Stepper, vectors: Vectors) -> Vectors:
        """Run every step, keeping its graph."""
        if not vectors[0].requires_grad:
            vectors = (vectors[0].detach().requires_grad_(), *vectors[1:])
        for step in range(stepper.steps):
            batch = stepper.batch_at(step)
            # A fresh node, so that data computed from the initial weights counts as data.
            weights = vectors[0].view_as(vectors[0])
            _, gradient = stepper.differentiate(weights, batch, step, keep_graph=True)
            vectors = stepper.update(vectors, gradient, step)
        return vectors


@dataclass
class Reversed:
    """Approximate: the paper's method, which runs the optimiser backwards and keeps no checkpoint.

    Undoing a step divides by β₁, so rounding errors grow tenfold every 22 steps or faster. After
    `backward()`, `drift` is the distance from the recovered initial weights to the true ones, as a
    share of the distance trained. A drift above `tolerance` gives a warning.
    """

    tolerance: float = 1e-3
    drift: float | None = field(default=None, init=False)

    def train(self, stepper: Stepper, vectors: Vectors) -> Vectors:
        """Run every step, keeping only what is needed to undo it."""
        return _attach(_Undoing(self), stepper, vectors)


class _History(Protocol):
    """Runs the steps forwards, then gives their records back from the last to the first."""

    def forwards(self, stepper: Stepper, vectors: Vectors) -> Vectors: ...

    def backwards(self, stepper: Stepper) -> Iterator[Record]: ...


class _Checkpoints:
    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._kept: list[Record] = []

    def forwards(self, stepper: Stepper, vectors: Vectors) -> Vectors:
        self._start = vectors, get_random_state(stepper.device)
        return self._advance(stepper, stepper.steps)

    def backwards(self, stepper: Stepper) -> Iterator[Record]:
        for step in reversed(range(stepper.steps)):
            if not self._kept or self._kept[-1].step != step:
                self._advance(stepper, step + 1)
            yield self._kept.pop()

    def _advance(self, stepper: Stepper, end: int) -> Vectors:
        """Run from the latest checkpoint to `end`, keeping the steps that the schedule names."""
        step, (vectors, random) = 0, self._start
        if self._kept:
            last = self._kept[-1]
            step, random = last.step + 1, last.random_after
            vectors = stepper.update(last.vectors, last.gradient, last.step)
        set_random_state(random, stepper.device)
        while step < end:
            for _ in range(steps_to_skip(end - step, self._budget - len(self._kept)) + 1):
                record = stepper.run(vectors, step)
                vectors = stepper.update(vectors, record.gradient, step)
                step += 1
            self._kept.append(record)
        return vectors


class _Undoing:
    def __init__(self, report: Reversed) -> None:
        self._report = report
        self._random: list[RandomState] = []

    def forwards(self, stepper: Stepper, vectors: Vectors) -> Vectors:
        self._first = vectors
        for step in range(stepper.steps):
            record = stepper.run(vectors, step)
            self._random.append(record.random_before)
            vectors = stepper.update(vectors, record.gradient, step)
        self._last = vectors
        return vectors

    def backwards(self, stepper: Stepper) -> Iterator[Record]:
        vectors, optimizer = self._last, stepper.optimizer
        for step in reversed(range(stepper.steps)):
            weights = optimizer.earlier_weights(vectors, stepper.rates[step], stepper.count(step))
            set_random_state(self._random[step], stepper.device)
            record = stepper.run((weights,), step)
            moments = optimizer.earlier_moments(vectors, weights, record.gradient)
            vectors = (weights, *(moments if step else self._first[1:]))
            yield record._replace(vectors=vectors)
        trained = (self._last[0] - self._first[0]).norm().clamp_min(1e-30)
        drift = self._report.drift = float((vectors[0] - self._first[0]).norm() / trained)
        if not drift <= self._report.tolerance:
            warnings.warn(
                f"Running the optimiser backwards drifted by {drift:.2g} of the distance trained, "
                "so this gradient is unreliable. Use the checkpointed adjoint, or fewer steps.",
                RuntimeWarning,
                stacklevel=1,
            )


def detached(stepper: Stepper) -> Stepper:
    """Return the stepper with its data and rates cut from the graph."""
    data = with_tensors(stepper.data, [tensor.detach() for tensor in tensors_of(stepper.data)])
    return replace(stepper, data=data, rates=stepper.rates.detach())


def _attach(history: _History, stepper: Stepper, vectors: Vectors) -> Vectors:
    inputs = (stepper.rates, *vectors, *tensors_of(stepper.data))
    return tuple(_Training.apply(history, detached(stepper), len(vectors), *inputs))


class _Training(torch.autograd.Function):
    """A whole training run as one node of the caller's graph."""

    @staticmethod
    def forward(
        ctx: Any, history: _History, stepper: Stepper, count: int, rates: Tensor, *inputs: Tensor
    ) -> Vectors:
        ctx.history, ctx.stepper, ctx.count = history, stepper, count
        ctx.save_for_backward(rates, *inputs)
        final = history.forwards(stepper, tuple(vector.detach() for vector in inputs[:count]))
        return tuple(vector.clone() for vector in final)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *adjoints: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # Raises if an input has been changed in place since the run.
        stepper: Stepper = ctx.stepper
        reversal = Reversal(stepper, adjoints, ctx.needs_input_grad[4 + ctx.count :])
        random = get_random_state(stepper.device)
        try:
            with twice_differentiable():
                for record in ctx.history.backwards(stepper):
                    reversal.reverse(record)
        finally:
            set_random_state(random, stepper.device)
        # Reading the error would make a GPU wait, so the check is the CPU's alone.
        require(
            stepper.device.type != "cpu" or reversal.replay_error < 1e-3,
            "The loss gave another value when a step was run again, so its gradient would be "
            "wrong. Choose batches from step, and draw random numbers from PyTorch's default "
            "generator; or pass adjoint='unrolled'.",
        )
        gradients = (reversal.rate_gradient, *reversal.adjoints, *reversal.data_gradients())
        return None, None, None, *gradients
