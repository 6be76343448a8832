"""One training step, forwards."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from farzi.engine.guards import closure_error, inspect_graph, unchanged, watching_recomputation
from farzi.engine.layout import Layout, Weights
from farzi.engine.modes import Autocast, SoundSecondDerivatives
from farzi.engine.nesting import tensors_of, with_tensors
from farzi.engine.optimizers import Optimizer, Setting, Vectors, clipped
from farzi.engine.tape import Tape
from farzi.errors import require

Loss = Callable[[Weights, Any, int], Tensor]
Batcher = Callable[[Any, int], Any]


class Record(NamedTuple):
    """A step that has been run: enough to reverse it, or to go on from it."""

    step: int
    vectors: Vectors  # before the step
    loss: Tensor
    gradient: Tensor
    tape: Tape


class Usage:
    """How often each weight has been skipped. As in `torch.optim`, one with no gradient rests."""

    def __init__(self, steps: int, skipped: Sequence[int]) -> None:
        self.earlier_steps = steps
        self.skipped = [tuple(skipped)]
        """This holds each weight's count before the run, and after each of its steps."""

    def note(self, step: int, unused: Sequence[bool]) -> None:
        """Record which weights a step left out, if it is being run for the first time."""
        if step + 1 == len(self.skipped):
            before = self.skipped[-1]
            after = tuple(map(sum, zip(before, unused, strict=True)))
            self.skipped.append(after if any(unused) else before)


@dataclass
class Stepper:
    """A training run's fixed parts."""

    loss: Loss
    batch: Batcher | None
    layout: Layout
    optimizer: Optimizer
    data: Any
    rates: Tensor  # (steps,), or (steps, weights)
    max_grad_norm: Setting | None
    usage: Usage
    autocast: Autocast

    @property
    def steps(self) -> int:
        return len(self.rates)

    def inputs(self) -> list[Tensor]:
        """Return the tensors of the data and of the settings, any of which may need a gradient."""
        return tensors_of((self.rates, self.optimizer, self.max_grad_norm, self.data))

    def with_inputs(self, tensors: Iterable[Tensor]) -> "Stepper":
        """Return the same run on other tensors, in the order of `inputs`."""
        own = self.rates, self.optimizer, self.max_grad_norm, self.data
        rates, optimizer, norm, data = with_tensors(own, tensors)
        return replace(self, rates=rates, optimizer=optimizer, max_grad_norm=norm, data=data)

    def batch_at(self, step: int) -> Any:
        """Return the data that the loss gets at a step."""
        with self.autocast.applied(True):
            return self.data if self.batch is None else self.batch(self.data, step)

    def differentiate(
        self, weights: Tensor, batch: Any, step: int, *, keep_graph: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the loss, and its gradient for the flat `weights`, after any clipping."""
        named, first_time = self.layout.unflatten(weights), step + 1 == len(self.usage.skipped)
        pieces = list(named.values())
        with watching_recomputation() if first_time and not step else nullcontext():
            with unchanged(weights), SoundSecondDerivatives() if keep_graph else nullcontext():
                loss = self._loss_at(named, batch, step)
            if first_time:
                inspect_graph(loss, weights, closures_allowed=keep_graph)
            found = torch.autograd.grad(loss, pieces, create_graph=keep_graph, allow_unused=True)
        self.usage.note(step, [part is None for part in found])
        parts = [
            piece.new_zeros(piece.numel()) if part is None else part.to_dense().reshape(-1)
            for piece, part in zip(pieces, found, strict=True)
        ]
        return loss.detach(), clipped(torch.cat(parts), self.max_grad_norm)

    def run(self, vectors: Vectors, step: int) -> Record:
        """Compute a step's gradient. The stepper's inputs must be detached."""
        tape = Tape()
        with torch.enable_grad(), tape.playing():
            batch = self.batch_at(step)
            for tensor in tensors_of(batch) if self.batch else ():
                if tensor.requires_grad:
                    raise closure_error(tensor)
            weights = vectors[0].detach().requires_grad_()
            loss, gradient = self.differentiate(weights, batch, step, keep_graph=False)
        return Record(step, vectors, loss, gradient, tape)

    def update(self, vectors: Vectors, gradient: Tensor, step: int) -> Vectors:
        """Apply a step's gradient at that step's rate."""
        following = self.optimizer.update(vectors, gradient, self._rate(step), self._count(step))
        return self._where_used(step, following, vectors)

    def earlier_weights(self, vectors: Vectors, step: int) -> Tensor:
        weights = self.optimizer.earlier_weights(vectors, self._rate(step), self._count(step))
        return self._where_used(step, (weights,), vectors[:1])[0]

    def earlier_moments(self, vectors: Vectors, record: Record) -> Vectors:
        """Undo a step on the moments, given the weights and the gradient that it started from."""
        moments = self.optimizer.earlier_moments(vectors, record.vectors[0], record.gradient)
        return self._where_used(record.step, moments, vectors[1:])

    def _loss_at(self, weights: Weights, batch: Any, step: int) -> Tensor:
        with self.autocast.applied(True):
            loss = self.loss(weights, batch, step)
        require(
            isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad,
            "loss must return one number, as a tensor computed from the weights that it is given.",
        )
        return loss

    def _rate(self, step: int) -> Tensor:
        return self.rates[step] if self.rates.dim() == 1 else self.layout.spread(self.rates[step])

    def _count(self, step: int) -> int | Tensor:
        """Return the optimiser's own number for a step, counting from 1 over all its runs."""
        count, skipped = self.usage.earlier_steps + step + 1, self.usage.skipped[step]
        if not any(skipped):
            return count
        return self._for_each_element([count - each for each in skipped], torch.float32)

    def _where_used(self, step: int, changed: Vectors, earlier: Vectors) -> Vectors:
        before, after = self.usage.skipped[step : step + 2]
        if before == after:
            return changed
        same = [a == b for a, b in zip(before, after, strict=True)]
        used = self._for_each_element(same, torch.bool)
        return tuple(torch.where(used, *pair) for pair in zip(changed, earlier, strict=True))

    def _for_each_element(self, values: Sequence[int], dtype: torch.dtype) -> Tensor:
        if dtype.is_floating_point:
            dtype = torch.promote_types(dtype, self.rates.dtype)
        tensor = torch.tensor(values, dtype=dtype).to(self.rates.device, non_blocking=True)
        return self.layout.spread(tensor)
