"""The one interface through which Farzi runs every teacher and student."""

import copy
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from farzi.data.dataset import Integers
from farzi.engine.layout import Weights
from farzi.errors import require
from farzi.losses.logits import Columns, DenseLogits, LinearLogits, Logits
from farzi.losses.mixture import mix
from farzi.models.builtin import Cosine, SequenceModel
from farzi.models.interception import Head, HeadReached, Interception
from farzi.models.layout import AS_TRAINED, PAD, Layout
from farzi.models.numbering import Numbering
from farzi.models.outputs import Output
from farzi.runtime.devices import to_device

_POSITIONS = 8192  # `predict` runs this many at once,
_DENSE_ELEMENTS = 1 << 24  # and fewer if their logits would be more than this,
_STATE_ELEMENTS = 1 << 21  # or their states more than this.
_GPU_SCALE = 8  # A GPU takes this many times as many.
_MIXED_WIDTH = 256  # A narrower model waits for its kernels to start, and not for their products.


class Abilities(NamedTuple):
    """What a trial on a tiny batch showed a module to do."""

    outputs: int
    head: int | None = None
    """If its logits are a linear head's output, this tells `Interception` which product that is."""
    reads_distributions: bool = False
    """It is true if the module looks its tokens up in a table, and so can learn the tied form."""
    longest: int | None = None
    """This is the most positions that it takes, if it failed on more."""
    width: int = 0
    """This is the size of the states that its head reads, or its outputs if it has no head."""
    first_token: int | None = None
    """This is the BOS that a pretrained model needs before each row."""
    output: Output = Output()
    layout: Layout = AS_TRAINED
    tied: bool = False
    """It is true if its head's weights are its embeddings."""
    dropout: float = 0.0
    """This is the highest rate among its layers."""
    untrainable: str | None = None
    """This says why no training can change what it predicts."""


class Predictor(Protocol):
    """Whatever gives the next token's scores along sequences: a model, or an ensemble."""

    @property
    def context(self) -> int:
        """Return the most events that it reads at once."""

    @property
    def block_positions(self) -> int:
        """Return how many positions it can score at once in modest memory."""

    def predict(self, tokens: Tensor, picks: Integers | None = None) -> Logits:
        """Score what follows each of `tokens` (sequences, length), with the positions flattened.

        With `picks`, only those positions are scored.
        """


class Model:
    """A PyTorch module that reads and scores Farzi's tokens, whatever its own numbering.

    The module maps token numbers (batch, length) to scores (batch, length, outputs), or it is a
    `SequenceModel`. It gets no mask, and must not look ahead.
    """

    def __init__(
        self,
        module: nn.Module,
        numbering: Numbering,
        abilities: Abilities,
        context: int,
        dropout_scale: float = 1.0,
    ) -> None:
        self.module, self.abilities, self._dropout_scale = module, abilities, dropout_scale
        self.context = min(context, abilities.longest or context)
        self.device = device_of(module)
        self._columns = _columns_of(numbering.numbers, abilities.outputs, self.device)
        self._last_number, pad = int(numbering.numbers[-1]), abilities.layout.pad
        self._numbers = to_device(
            np.append(numbering.numbers, PAD if pad is None else pad), self.device
        )
        """This is the module's number for each token, with its padding's last."""
        wide = abilities.head is not None and abilities.width >= _MIXED_WIDTH
        self.mixed = wide and self.device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        """If it is true, the plain loop runs all but the head in bfloat16."""

    @property
    def block_positions(self) -> int:
        """Return how many positions it can score at once in modest memory."""
        scale = _GPU_SCALE if self.device.type == "cuda" else 1
        if self.abilities.head is None:
            return scale * min(_POSITIONS, _DENSE_ELEMENTS // self.abilities.outputs)
        return scale * min(_POSITIONS, _STATE_ELEMENTS // max(self.abilities.width, 1))

    def over(self, columns: Columns) -> "Model":
        """Return the same module, with its tokens ordered and offset as in `columns`."""
        other, numbers = copy.copy(self), self._numbers[columns.outputs]
        other._numbers = torch.cat([numbers, self._numbers[-1:]])
        other._columns = columns._replace(outputs=numbers)
        return other

    def trainable(self) -> Weights:
        """Return the parameters that are not frozen."""
        return {name: p for name, p in self.module.named_parameters() if p.requires_grad}

    def buffers(self) -> Weights:
        """Return the buffers that belong to the module's state, such as running statistics."""
        stored = self.module.state_dict()
        return {name: tensor for name, tensor in self.module.named_buffers() if name in stored}

    def state_dict(self) -> Weights:
        """Return a copy, on the CPU, of all that training changes."""
        state = self.trainable() | self.buffers()
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in state.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Copy values from `state_dict` into the module."""
        unknown = self.module.load_state_dict(state, strict=False).unexpected_keys
        require(not unknown, f"The model has no {unknown[:3]}, which its stored weights have.")

    def logits(
        self, tokens: Tensor, weights: Weights | None = None, *, sparse: bool = False
    ) -> Logits:
        """Run the module on `tokens` (batch, length), and flatten the positions.

        `weights` stand in for the module's own parameters. With `sparse`, its tables get
        gradients for the rows in use alone. A token may be `PAD`.
        """
        tokens, (padding, length, pad, fixed, _) = self._numbers[tokens], self.abilities.layout
        if fixed and length and (missing := length - tokens.shape[1]):
            sides = (missing, 0) if padding == "left" else (0, missing)
            rows = nn.functional.pad(tokens, sides, value=self._last_number if pad is None else pad)
            places = torch.arange(rows.numel(), device=self.device).view_as(rows)
            used = places.narrow(1, sides[0], tokens.shape[1])
            return self._run(rows, weights, None, sparse).at(used.ravel())
        if (first := self.abilities.first_token) is None:
            return self._run(tokens, weights, None, sparse)
        # A row that has its BOS already is padded on the right instead.
        has, column = tokens[:, :1] == first, torch.full_like(tokens[:, :1], first)
        rows = torch.where(has, torch.cat([tokens, column], 1), torch.cat([column, tokens], 1))
        places = torch.arange(rows.numel(), device=self.device).view_as(rows)[:, :-1] + ~has
        return self._run(rows, weights, None, sparse).at(places.ravel())

    def logits_of_mixtures(
        self, distributions: Tensor, over: Tensor | None, weights: Weights | None = None
    ) -> Logits:
        """Run the module on all positions but the last of `distributions` (batch, length, tokens).

        Each is read as the mean of its tokens' embeddings. `over` names the tokens of its columns,
        if they are not the whole vocabulary.
        """
        if self._columns is not None:
            over = self._columns.outputs[slice(self._columns.tokens) if over is None else over]

        tables = []

        def read(table: Tensor) -> Tensor:
            tables.append(table)
            rows = table if over is None else table.index_select(0, over)
            # Slicing the distributions would copy a dense tensor, so the result is sliced instead.
            return mix(distributions.to(rows.dtype), rows)[:, :-1]

        batch, length, _ = distributions.shape
        stand_ins = torch.full((batch, length - 1), self._last_number, device=self.device)
        logits = self._run(stand_ins, weights, read, False)
        require(tables, "The model looks no token up in a table.")
        return logits

    @torch.no_grad()
    def predict(self, tokens: Tensor, picks: Integers | None = None) -> Logits:
        """Score what follows each of `tokens` (sequences, length), or the flat `picks` of them.

        It uses no dropout. Sequences that are longer than the context are read in overlapping
        windows. A model that is padded on the left has a window for each position, at its end.
        """
        self.module.eval()
        length, layout = tokens.shape[1], self.abilities.layout
        context = min(self.context, length)
        picks = np.arange(tokens.numel()) if picks is None else picks
        row, known = picks // length, picks % length + 1
        start = (
            known - context if layout.padding == "left" else window_starts(known, length, context)
        )
        tokens = nn.functional.pad(tokens, (context, 0), value=PAD)
        firsts, window = np.unique(row * tokens.shape[1] + context + start, return_inverse=True)
        places, size = window * context + known - 1 - start, max(1, self._rows_at_once(context))
        order, parts = np.argsort(window, kind="stable"), []
        for first in range(0, len(firsts), size):
            cells = to_device(firsts[first : first + size, None] + np.arange(context), self.device)
            own = order[slice(*np.searchsorted(window[order], [first, first + size]))]
            logits = self.logits(tokens.ravel()[cells])
            parts.append(logits.at(to_device(places[own] - first * context, self.device)))
        return parts[0].followed_by(parts[1:]).at(to_device(np.argsort(order), self.device))

    def _rows_at_once(self, context: int) -> int:
        _, length, _, fixed, _ = self.abilities.layout
        return self.block_positions // (length if fixed and length else context)

    def _run(self, tokens: Tensor, weights: Weights | None, read: Any, sparse: bool) -> Logits:
        outputs, head, *_ = self.abilities
        if isinstance(self.module, SequenceModel):
            table = (weights or {}).get("embedding", self.module.embedding)
            inputs = read(table) if read else nn.functional.embedding(tokens, table, sparse=sparse)
            if isinstance(self.module, Cosine):
                bias = (weights or {}).get("bias", self.module.bias)
                states = _flat(self._call(inputs, weights))
                return LinearLogits(states, self._columns, table, bias, sparse, unit_rows=True)
            found = Head(self._call(inputs, weights), table, None)
        else:
            try:
                watch = Interception(tokens, head, outputs, read, sparse, self._dropout_scale)
                with uncompiled(), watch:
                    returned = self._call(tokens, weights)
            except HeadReached as reached:
                found = reached.head
            else:
                logits = self.abilities.output.logits(returned, self.module.training)
                return DenseLogits(_flat(logits), self._columns)
        return LinearLogits(_flat(found.states), self._columns, found.weight, found.bias, sparse)

    def _call(self, inputs: Tensor, weights: Weights | None) -> Any:
        if weights:
            return functional_call(self.module, weights, (inputs,))
        if self.mixed and self.module.training:
            with torch.autocast(self.device.type, torch.bfloat16):
                return self.module(inputs)
        return self.module(inputs)


def device_of(module: nn.Module) -> torch.device:
    """Return the device of the module's first tensor, or the CPU if it has none."""
    tensors = (*module.parameters(), *module.buffers())
    return tensors[0].device if tensors else torch.device("cpu")


def window_starts(known: Integers, most_known: Integers | int, context: int) -> Integers:
    """Return where to start reading in order to predict after `known` events.

    Neighbours share a window and see at least half a context. The last prediction of a sequence,
    made after `most_known` events, sees a whole one.
    """
    stride = max(1, context // 2)
    start = -((context - known) // stride) * stride
    return np.clip(start, 0, np.maximum(most_known - context, 0))


def uncompiled() -> AbstractContextManager[Any]:
    """Run compiled modules as they were written: rows vary in shape, and their head is caught."""
    loaded = "torch._dynamo" in sys.modules  # Loading it takes a second.
    return torch.compiler.set_stance("force_eager") if loaded else nullcontext()


def _flat(values: Tensor) -> Tensor:
    """Flatten the positions, and leave half precision, in which the loss would be too coarse."""
    return values.flatten(0, 1).to(torch.promote_types(values.dtype, torch.float32))


def _columns_of(numbers: Integers, outputs: int, device: torch.device) -> Columns | None:
    """Tokens that share a number share its probability equally."""
    if len(numbers) == outputs and np.array_equal(numbers, np.arange(outputs)):
        return None
    uses = np.bincount(numbers, minlength=outputs)
    index = np.concatenate([numbers, np.flatnonzero(uses == 0)])
    offset = -np.log(np.maximum(uses[index], 1), dtype=np.float32)
    shared = to_device(offset, device) if uses.max() > 1 else None
    return Columns(to_device(index, device), shared, len(numbers))
