"""Trying a module on a tiny batch, to refuse a wrong one at once and to learn what it can do."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from farzi.errors import FarziError, require
from farzi.models.builtin import SequenceModel
from farzi.models.interception import Interception
from farzi.models.model import Abilities, Model, borrowed, device_of
from farzi.models.numbering import Numbering
from farzi.runtime.devices import seeded
from farzi.runtime.tensorfiles import tensors_digest

_ROWS, _LENGTH = 3, 7  # They differ, so that swapped axes show.
_TOLERANCE = 1e-4  # This is relative to the largest output.


def try_module(module: nn.Module, name: str, numbering: Numbering, context: int) -> Abilities:
    """Check that a module can be a teacher or a student, and leave it as it was.

    It must give a row of logits for each position, with an output for each number of `numbering`,
    and a position's logits must depend on that row's tokens up to there alone. If it cannot read
    `context` positions, the result says how many it can.
    """
    trial = _Trial(module, name, numbering)
    with _untouched(module), torch.no_grad(), trial.explaining():
        module.eval()
        longest = trial.longest(context)
        tokens = trial.tokens(min(_LENGTH, longest or context))
        outputs = trial.outputs(tokens)
        trial.outputs(tokens[:1, :1])  # A stray `squeeze` shows only here.
        if isinstance(module, SequenceModel):
            abilities = Abilities(outputs, 0, True, longest)
        else:
            abilities = Abilities(outputs, trial.head(tokens, outputs), False, longest)
        model = Model(module, numbering, abilities, context)
        trial.check_causal(model, tokens)
        reads, width = (
            trial.reads_distributions(model, tokens),
            trial.states(model, tokens).shape[2],
        )
        return abilities._replace(reads_distributions=reads, width=width)


def behaviour_digest(model: Model, numbering: Numbering) -> str:
    """Hash a model's logits and gradients on a tiny batch, with and without dropout.

    That tells models apart which differ in what their code reads from files or the environment.
    """
    module, results = model.module, list[Tensor]()
    tokens = _Trial(module, "", numbering).tokens(min(model.context, _LENGTH))
    for training in (False, True):
        with _untouched(module), torch.set_grad_enabled(training):
            module.train(training)
            results.append(logits := model.logits(tokens[:2]).at(slice(-2, None)).dense())
            if logits.requires_grad:
                loss = logits.nan_to_num(0, 0, 0).sin().sum()
                weights = [*model.trainable().values()]
                results += torch.autograd.grad(loss, weights, materialize_grads=True)
    return tensors_digest(results)


@contextmanager
def _untouched(module: nn.Module) -> Iterator[None]:
    """Give back the module's running statistics and modes, and the caller's random state."""
    buffers = [(b, b.clone()) for b in module.buffers() if not nn.parameter.is_lazy(b)]
    with borrowed(module), seeded(0, device_of(module)):
        try:
            yield
        finally:
            for buffer, value in buffers:
                buffer.data.copy_(value)


class _CheckedLookUps(TorchFunctionMode):
    """Raises for an index past its table, which on a GPU would make the device unusable."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.embedding and (highest := int(args[0].max())) >= len(args[1]):
            raise IndexError(f"it looks up row {highest} in a table of {len(args[1])} rows")
        return func(*args, **(kwargs or {}))


class _Trial:
    def __init__(self, module: nn.Module, name: str, numbering: Numbering) -> None:
        self._module, self._name, self._device = module, f"The model {name}", device_of(module)
        self._numbers = torch.from_numpy(numbering.numbers).to(self._device)

    def tokens(self, length: int) -> Tensor:
        """Return Farzi's tokens for a tiny batch, with the one of the highest number first."""
        drawn = np.random.default_rng(0).integers(len(self._numbers), size=(_ROWS, length))
        drawn[0, 0] = int(self._numbers.argmax())
        return torch.from_numpy(drawn).to(self._device)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn a failure of the module's own code into a message."""
        try:
            yield
        except FarziError:
            raise
        except Exception as error:  # The user's code can fail in any way.
            raise FarziError(
                f"{self._name} fails on token numbers (batch, length) from "
                f"{int(self._numbers.min())} to {int(self._numbers.max())}: "
                f"{type(error).__name__}: {str(error).rstrip('.')}. It must take those, in rows of "
                "any length; give numbering if it has numbers of its own."
            ) from error

    def longest(self, context: int) -> int | None:
        """Return the most positions that the module takes, or None if it takes `context`."""

        def run(length: int) -> None:
            with _CheckedLookUps():
                self._output(self._numbers[self.tokens(length)[:2]])

        def fails(length: int) -> bool:
            with suppress(Exception):
                run(length)
                return False
            return True

        if not fails(context):
            return None
        run(min(2, context))
        return 1 + bisect_left(range(2, context), True, key=fails)

    def outputs(self, tokens: Tensor) -> int:
        """Return the module's number of outputs, or refuse what it returns."""
        output, (batch, length) = self._output(self._numbers[tokens]), tokens.shape
        module, highest = self._module, int(self._numbers.max())
        tied = isinstance(module, SequenceModel)
        wanted = (
            "hidden states (batch, length, width)" if tied else "logits (batch, length, tokens)"
        )
        require(
            isinstance(output, Tensor) and output.is_floating_point(),
            f"{self._name} returns {getattr(output, 'dtype', type(output).__name__)}. It must "
            f"return {wanted} as a tensor of floats, or an object with .logits.",
        )
        require(
            output.dim() == 3 and output.shape[:2] == (batch, length),
            f"{self._name} returns the shape {tuple(output.shape)} for a batch of {batch} and a "
            f"length of {length}. It must return {wanted}, with a row for every position.",
        )
        outputs, width = output.shape[2], output.shape[2]
        if isinstance(module, SequenceModel):
            outputs, width = module.embedding.shape
        require(
            output.shape[2] == width,
            f"{self._name} returns the shape {tuple(output.shape)}, but its width is {width}.",
        )
        require(
            outputs > highest,
            f"{self._name} returns the shape {tuple(output.shape)}: {outputs:,} logits a position, "
            f"where token numbers run up to {highest:,}. Give it {highest + 1:,} outputs or more, "
            "or give its numbering.",
        )
        require(not output.isnan().any(), f"{self._name} returns NaN. Check its weights and masks.")
        return int(outputs)

    def head(self, tokens: Tensor, outputs: int) -> int | None:
        """Find the product that the module returns unchanged, both in training and out of it."""
        found, numbers = set(), self._numbers[tokens]
        for training in (True, False):
            self._module.train(training)
            with Interception(numbers, None, outputs) as watch:
                output = self._output(numbers)
            same = [made is output and then == made._version for made, then in watch.products]
            found.add(same.index(True) if any(same) else None)
        return found.pop() if len(found) == 1 else None

    def check_causal(self, model: Model, tokens: Tensor) -> None:
        """Refuse a model whose scores depend on later tokens, on other rows or on earlier calls."""
        before, other = self.states(model, tokens), (tokens + 1) % len(self._numbers)
        require(
            _close(self.states(model, tokens), before),
            f"{self._name} gives other logits for the same tokens the second time. It must keep "
            "no hidden state from one call to the next.",
        )
        for cut in range(1, tokens.shape[1]):
            after = self.states(model, torch.cat([tokens[:, :cut], other[:, cut:]], dim=1))
            require(
                _close(after[:, :cut], before[:, :cut]),
                f"{self._name} looks ahead: its logits at a position change with later tokens, so "
                "it would see its own targets. Make it causal, with a mask on its attention and "
                "no bidirectional layer.",
            )
        require(
            _close(self.states(model, torch.cat([other[:1], tokens[1:]]))[1:], before[1:]),
            f"{self._name} mixes the rows of a batch. It must read (batch, length): check that "
            "its layers have batch_first=True.",
        )

    def reads_distributions(self, model: Model, tokens: Tensor) -> bool:
        """Tell whether a certain distribution gives the same scores as its token."""
        over, places = torch.cat([tokens, tokens[:, :1]], dim=1).unique(return_inverse=True)
        with suppress(Exception), seeded(0, self._device):
            mixed = model.logits_of_mixtures(nn.functional.one_hot(places).float(), over).states
            return _close(mixed.view(*tokens.shape, -1), self.states(model, tokens))
        return False

    def states(self, model: Model, tokens: Tensor) -> Tensor:
        """Return what decides the logits, as (batch, length, width), with the same random draws."""
        with seeded(0, self._device):
            return model.logits(tokens).states.view(*tokens.shape, -1)

    def _output(self, numbers: Tensor) -> Any:
        module = self._module
        if isinstance(module, SequenceModel):
            return module(nn.functional.embedding(numbers, module.embedding))
        output = module(numbers)
        return getattr(output, "logits", output)


def _close(found: Tensor, wanted: Tensor) -> bool:
    """Compare two results, but for the large negative logits with which a model masks tokens."""
    found, wanted = (x.nan_to_num(0, 0, 0).masked_fill(x < -1e3, 0) for x in (found, wanted))
    return bool((found - wanted).abs().max() <= _TOLERANCE * wanted.abs().max())
