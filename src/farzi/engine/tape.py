"""What the vocabulary kernels share with the checkpointed adjoint.

A kernel's inputs are large (positions by vocabulary) and its results are small (positions by
width). A `Tape` keeps the small results of one training step, so that reversing the step repeats
none of its large products. A `Sink` is the one buffer into which every step adds its gradient for
a large data tensor.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import zip_longest
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

_FLUSH_RANK = 256  # One product of this rank is faster than eight of rank 32.


class Sink:
    """Accumulates the gradient of one data tensor."""

    def __init__(self, like: Tensor) -> None:
        self._like = like
        self._buffer: Tensor | None = None
        self._pending: list[tuple[Tensor, Tensor]] = []

    def rows(self) -> Tensor:
        """Return the buffer as a matrix, to be added to in place."""
        if self._buffer is None:
            self._buffer = self._like.new_zeros(self._like.shape)
        return self._buffer.view(-1, self._like.shape[-1])

    def add(self, gradient: Tensor) -> None:
        """Add a dense gradient."""
        if self._buffer is None:
            self._buffer = gradient.clone(memory_format=torch.contiguous_format)
        else:
            self._buffer += gradient

    def add_product(self, left: Tensor, right: Tensor) -> None:
        """Add `left @ right.T`."""
        self._pending.append((left.detach(), right.detach()))
        if sum(factor.shape[1] for factor, _ in self._pending) >= _FLUSH_RANK:
            self._flush()

    def total(self) -> Tensor | None:
        """Return all that was added, or None if nothing was."""
        self._flush()
        return self._buffer

    def _flush(self) -> None:
        if self._pending:
            left, right = (torch.cat(side, dim=1) for side in zip(*self._pending, strict=True))
            self._pending.clear()
            self.rows().addmm_(left, right.T)


class Memo:
    """The results of one kernel call and of its gradient, in the order that they were computed."""

    def __init__(self) -> None:
        self._results: list[Any] = []
        self._cursor = 0

    def rewind(self) -> "Memo":
        """Go back to the first result, and return this memo."""
        self._cursor = 0
        return self

    def __call__(self, compute: Callable[[], T]) -> T:
        """Return the next result, computing it only the first time."""
        if self._cursor == len(self._results):
            self._results.append(compute())
        self._cursor += 1
        result: T = self._results[self._cursor - 1]
        return result


class Tape:
    """The kernel results of one training step."""

    def __init__(self) -> None:
        self.reversing = False
        """True while the adjoint differentiates the step's gradient."""
        self._memos: list[Memo] = []
        self._cursor = 0
        self._sinks: dict[int, Sink] = {}
        self._samples: list[list[Tensor]] = []  # for the first play and for the latest

    @contextmanager
    def playing(self, sinks: dict[int, Sink] | None = None) -> Iterator[None]:
        """Record the kernel calls in this block, or replay those already recorded.

        `sinks` maps the `id` of each data tensor that needs a gradient to its sink.
        """
        self.reversing, self._cursor, self._sinks = False, 0, sinks or {}
        self._samples[1:] = [[]]
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def next_memo(self, *arguments: Tensor) -> Memo:
        """Return the memo of the step's next kernel call, and note a sample of its arguments."""
        if self._samples:
            self._samples[-1].extend(map(_sample, arguments))
        if self._cursor == len(self._memos):
            self._memos.append(Memo())
        self._cursor += 1
        return self._memos[self._cursor - 1].rewind()

    def arguments(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield samples of each argument of the kernels, as recorded and as last replayed."""
        return zip_longest(self._samples[0], self._samples[-1], fillvalue=torch.empty(0))

    def sink_of(self, tensor: Tensor) -> Sink | None:
        """Return the sink of a data tensor, or None if it has none."""
        return self._sinks.get(id(tensor))


def _sample(tensor: Tensor) -> Tensor:
    """Copy the first element of each row, or the whole of a vector."""
    column = tensor.detach()[..., 0] if tensor.dim() > 1 else tensor.detach()
    return column.to(torch.promote_types(column.dtype, torch.float32), copy=True)


_current: ContextVar[Tape | None] = ContextVar("tape", default=None)


def current_tape() -> Tape:
    """Return the tape of the step in progress, or outside one a tape that nothing replays."""
    return _current.get() or Tape()
