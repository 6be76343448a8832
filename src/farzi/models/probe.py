"""Running a user's module on a few made-up rows, with no trace left on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from farzi.errors import FarziError
from farzi.models.builtin import SequenceModel
from farzi.models.dropout import borrowed
from farzi.models.model import Model, device_of
from farzi.models.numbering import Numbering
from farzi.runtime.devices import seeded

_ROWS, LENGTH = 3, 7  # They differ, so that swapped axes show.
_TOLERANCE = 1e-4  # This is relative to the largest output.
_CLOSED = 1e-3  # A gate whose weights are all smaller hides what lies behind it.


class Probe:
    """A module, with tiny batches to try it on."""

    def __init__(self, module: nn.Module, name: str, numbering: Numbering) -> None:
        self.module, self.name, self.device = module, f"The model {name}", device_of(module)
        self.numbering = numbering
        self.numbers = torch.from_numpy(numbering.numbers).to(self.device)

    def tokens(self, length: int) -> Tensor:
        """Return Farzi's tokens for a tiny batch, with those of the highest and lowest number."""
        drawn = np.random.default_rng(0).integers(len(self.numbers), size=(_ROWS, length))
        drawn[:2, 0] = int(self.numbers.argmax()), int(self.numbers.argmin())
        return torch.from_numpy(drawn).to(self.device)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn a failure of the module's own code into a message."""
        try:
            yield
        except FarziError:
            raise
        except Exception as error:  # The user's code can fail in any way.
            raise FarziError(
                f"{self.name} fails on token numbers (batch, length) from "
                f"{int(self.numbers.min())} to {int(self.numbers.max())}: "
                f"{type(error).__name__}: {str(error).rstrip('.')}. It must take those, in rows of "
                "any length. Give numbering if it has numbers of its own, or one for padding; and "
                "padding and length if its rows have one length."
            ) from error

    def states(self, model: Model, tokens: Tensor) -> Tensor:
        """Return what decides the logits, as (batch, length, width), with the same random draws."""
        with seeded(0, self.device):
            return model.logits(tokens).states.view(*tokens.shape, -1)

    def call(self, numbers: Tensor) -> Any:
        """Return what the module makes of its own numbers."""
        module = self.module
        with CheckedLookUps():
            if isinstance(module, SequenceModel):
                return module(nn.functional.embedding(numbers, module.embedding))
            return module(numbers)


@contextmanager
def untouched(module: nn.Module) -> Iterator[None]:
    """Give back the module's running statistics and modes, and the caller's random state."""
    buffers = [(b, b.clone()) for b in module.buffers() if not nn.parameter.is_lazy(b)]
    with borrowed(module), seeded(0, device_of(module)):
        try:
            yield
        finally:
            for buffer, value in buffers:
                buffer.data.copy_(value)


@contextmanager
def opened(module: nn.Module) -> Iterator[None]:
    """Give random values to weights that start at zero, as training will."""
    weights = (each.data for each in module.parameters() if each.requires_grad and each.numel())
    closed = [(each, each.clone()) for each in weights if each.abs().max() < _CLOSED]
    try:
        for weight, _ in closed:
            weight.copy_(torch.randn_like(weight) / weight.shape[-1:].numel() ** 0.5)
        yield
    finally:
        for weight, value in closed:
            weight.copy_(value)


class CheckedLookUps(TorchFunctionMode):
    """Raises for an index past its table, which on a GPU would make the device unusable."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.embedding and (highest := int(args[0].max())) >= len(args[1]):
            raise IndexError(f"it looks up row {highest} in a table of {len(args[1])} rows")
        return func(*args, **(kwargs or {}))


def close(found: Tensor, wanted: Tensor) -> bool:
    """Compare two results, but for the large negative logits with which a model masks tokens."""
    found, wanted = (x.nan_to_num(0, 0, 0).masked_fill(x < -1e3, 0) for x in (found, wanted))
    return bool((found - wanted).abs().max() <= _TOLERANCE * wanted.abs().max())
