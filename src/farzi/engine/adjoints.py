"""Three ways to differentiate a training run, behind one interface."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from farzi.engine.guards import FirstOrderOnly, ReplayCheck, naming_missing_derivatives
from farzi.engine.modes import twice_differentiable
from farzi.engine.optimizers import Vectors
from farzi.engine.reversal import Reversal
from farzi.engine.schedule import steps_to_skip
from farzi.engine.side_effects import Moment, SideEffects
from farzi.engine.stepper import Record, Stepper
from farzi.errors import require

_MOST_CHECKPOINTS = 100
_CHECKPOINT_BYTES = 1 << 29
_VECTORS_EVERY = 8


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
        return _attach(_Checkpoints(detached(stepper), budget), stepper, vectors)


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
        return _attach(_Undoing(detached(stepper), self), stepper, vectors)


class _History(ABC):
    """Runs the steps forwards, then gives their records back from the last to the first."""

    def __init__(self, stepper: Stepper) -> None:
        self.stepper = stepper
        self.effects = SideEffects({tensor.device for tensor in stepper.inputs()})

    @abstractmethod
    def forwards(self, vectors: Vectors) -> Vectors:
        """Return the final vectors."""

    @abstractmethod
    def backwards(self, check: ReplayCheck) -> Iterator[Record]:
        """Yield each record, with the generators and the modules as its step found them."""


class _Checkpoint(NamedTuple):
    record: Record
    before: Moment
    after: Moment


class _Checkpoints(_History):
    """Of neighbouring checkpoints, few hold their vectors: the gradients give the others' back."""

    def __init__(self, stepper: Stepper, budget: int) -> None:
        super().__init__(stepper)
        self._budget = budget
        self._kept: list[_Checkpoint] = []

    def forwards(self, vectors: Vectors) -> Vectors:
        self._start = vectors, self.effects.save()
        self._losses = vectors[0].new_empty(self.stepper.steps)
        return self._advance(self.stepper.steps, None)

    def backwards(self, check: ReplayCheck) -> Iterator[Record]:
        for step in reversed(range(self.stepper.steps)):
            if not self._kept or self._kept[-1].record.step != step:
                self._advance(step + 1, check)
            self._restore_vectors()
            record, before, _ = self._kept.pop()
            self.effects.restore(before)
            yield record

    def _advance(self, end: int, check: ReplayCheck | None) -> Vectors:
        """Run from the latest checkpoint to `end`, keeping the steps that the schedule names."""
        stepper, step, (vectors, moment) = self.stepper, 0, self._start
        if self._kept:
            self._restore_vectors()
            last, _, moment = self._kept[-1]
            step, vectors = last.step + 1, stepper.update(last.vectors, last.gradient, last.step)
        self.effects.restore(moment)
        while step < end:
            skipped = steps_to_skip(end - step, self._budget - len(self._kept))
            for turn in range(skipped + 1):
                if skipped and turn == skipped:
                    moment = self.effects.save()
                record = stepper.run(vectors, step)
                if check is None:
                    self._losses[step] = record.loss.reshape(())
                else:
                    check.of_recomputed(self._losses[step], record.loss.reshape(()).to(vectors[0]))
                vectors = stepper.update(vectors, record.gradient, step)
                step += 1
            if not skipped and record.step % _VECTORS_EVERY:
                record = record._replace(vectors=())
            self._kept.append(_Checkpoint(record, moment, self.effects.save()))
            moment = self._kept[-1].after
        return vectors

    def _restore_vectors(self) -> None:
        """Give the latest checkpoint its vectors, and so each one since the last that has any."""
        kept = self._kept
        held = next(place for place in reversed(range(len(kept))) if kept[place].record.vectors)
        for place in range(held + 1, len(kept)):
            last, own = kept[place - 1].record, kept[place]
            vectors = self.stepper.update(last.vectors, last.gradient, last.step)
            kept[place] = own._replace(record=own.record._replace(vectors=vectors))


class _Undoing(_History):
    def __init__(self, stepper: Stepper, report: Reversed) -> None:
        super().__init__(stepper)
        self._report = report
        self._moments: list[Moment] = []

    def forwards(self, vectors: Vectors) -> Vectors:
        self._first = vectors
        for step in range(self.stepper.steps):
            self._moments.append(self.effects.save())
            vectors = self.stepper.update(vectors, self.stepper.run(vectors, step).gradient, step)
        self._last = vectors
        return vectors

    def backwards(self, check: ReplayCheck) -> Iterator[Record]:
        stepper, vectors = self.stepper, self._last
        for step in reversed(range(stepper.steps)):
            weights = stepper.earlier_weights(vectors, step)
            self.effects.restore(self._moments[step])
            record = stepper.run((weights,), step)
            moments = stepper.earlier_moments(vectors, record)
            vectors = (weights, *(moments if step else self._first[1:]))
            self.effects.restore(self._moments[step])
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
    """Return the stepper with its data and settings cut from the graph."""
    return stepper.with_inputs(x.detach() if x.requires_grad else x for x in stepper.inputs())


def _attach(history: _History, stepper: Stepper, vectors: Vectors) -> Vectors:
    return tuple(_Training.apply(history, len(vectors), *vectors, *stepper.inputs()))


class _Training(torch.autograd.Function):
    """A whole training run as one node of the caller's graph."""

    @staticmethod
    def forward(ctx: Any, history: _History, count: int, *inputs: Tensor) -> Vectors:
        ctx.history, ctx.count = history, count
        ctx.save_for_backward(*inputs)
        with history.effects.watching():
            final = history.forwards(tuple(vector.detach() for vector in inputs[:count]))
        return tuple(vector.clone() for vector in final)

    @staticmethod
    def backward(ctx: Any, *adjoints: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors  # This raises if one has been changed in place since the run.
        gradients = _reverse(ctx.history, adjoints, ctx.needs_input_grad[2 + ctx.count :])
        if torch.is_grad_enabled():
            tied = (*inputs, *adjoints)
            gradients = [x if x is None else FirstOrderOnly.apply(x, *tied) for x in gradients]
        return None, None, *gradients


@torch.no_grad()
def _reverse(history: _History, adjoints: Vectors, needs: tuple[bool, ...]) -> list[Tensor | None]:
    stepper = history.stepper
    check = ReplayCheck(None if stepper.autocast.enabled else stepper.rates.dtype)
    reversal = Reversal(stepper, tuple(each.detach() for each in adjoints), needs, check)
    present = history.effects.save()
    try:
        with twice_differentiable(), stepper.autocast.applied(False), naming_missing_derivatives():
            for record in history.backwards(check):
                reversal.reverse(record)
            gradients = [*reversal.adjoints, *reversal.input_gradients()]
    finally:
        history.effects.restore(present)
    check.enforce()
    return gradients
