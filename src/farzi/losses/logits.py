"""A model's scores for some positions, whether it gave them whole or as a linear head's input."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import embedding, normalize, pad

from farzi.losses import head
from farzi.losses.kernels import Factors
from farzi.losses.precision import product
from farzi.losses.sampled import Candidates

_SPARE_CANDIDATES = 64
_LEAST_LOG_CHANCE = -50.0  # This stands in for a mask, whose huge logits would spoil the factors.


class Columns(NamedTuple):
    """Which of a model's outputs stands for each of Farzi's tokens.

    The model's spare outputs, such as its padding token, come last. They are never targets, but
    they compete in the softmax while the model trains, as they do in its owner's own loop.
    """

    outputs: Tensor  # (tokens + spare,)
    offset: Tensor | None  # (tokens + spare,), added to the logits
    tokens: int

    def of(self, tokens: Tensor | slice) -> "Columns":
        index = self.outputs[tokens]
        return Columns(index, None if self.offset is None else self.offset[tokens], len(index))


@dataclass(frozen=True)
class Logits(ABC):
    """Scores over Farzi's tokens for a flat list of positions.

    The losses and the evaluator use this interface alone, so they serve every kind of model.
    """

    states: Tensor  # (positions, width)
    columns: Columns | None
    """It is None where the model's outputs are Farzi's tokens, in their order."""

    @abstractmethod
    def cross_entropy(self, targets: Tensor, weight: Tensor) -> Tensor:
        """Return the weighted sum of the cross-entropies. It can be differentiated twice.

        `targets` is tokens (positions,), or distributions (..., tokens) for as many positions.
        """

    @abstractmethod
    def plain(self) -> Self:
        """Return the same scores in Farzi's numbering, with no spare column."""

    @abstractmethod
    def dense(self) -> Tensor:
        """Return the logits of every column, as (positions, tokens + spare)."""

    @property
    def width(self) -> int:
        """Return the number of columns, the spare ones included."""
        return self.at(slice(0)).dense().shape[1] if self.columns is None else len(self.columns[0])

    def at(self, positions: Tensor | slice) -> Self:
        """Keep only these positions."""
        if isinstance(positions, slice):
            return replace(self, states=self.states[positions])
        return replace(self, states=self.states.index_select(0, positions))

    def followed_by(self, others: Sequence["Logits"]) -> Self:
        """Append the positions of other calls of the same model."""
        if not others:
            return self
        return replace(self, states=torch.cat([self.states, *(each.states for each in others)]))

    def among(self, candidates: Candidates) -> Self:
        """Keep only the candidates' columns, corrected, and a sample of the spare ones."""
        tokens, correction, _ = candidates
        spare = 0 if self.columns is None else len(self.columns.outputs) - self.columns.tokens
        if self.columns is not None and spare:
            count = min(spare, _SPARE_CANDIDATES)
            turn = torch.randint(spare, (), device=tokens.device)
            places = (torch.arange(count, device=tokens.device) * spare // count + turn) % spare
            tokens = torch.cat([tokens, self.columns.tokens + places])
            correction = pad(correction, (0, count), value=math.log(spare / count))
        index, offset, _ = self.columns.of(tokens) if self.columns else (tokens, None, 0)
        offset = correction if offset is None else offset + correction
        return replace(self, columns=Columns(index, offset, len(candidates.tokens)))

    def factored_cross_entropy(self, latent: Tensor, decoder: Tensor, weight: Tensor) -> Tensor:
        """Return `cross_entropy` for constant targets `softmax(latent @ decoder)`."""
        return self.cross_entropy((latent @ decoder).softmax(dim=-1), weight)

    def _without_spare(self) -> Self:
        columns = self.columns and self.columns.of(slice(self.columns.tokens))
        return replace(self, columns=columns)


@dataclass(frozen=True)
class LinearLogits(Logits):
    """The logits `states @ weight.T + bias`, which are never held whole.

    A model whose last step is such a product gets the blocked kernels, and with candidates the
    cost of a step does not depend on the vocabulary.
    """

    weight: Tensor  # (outputs, width)
    bias: Tensor | None = None
    sparse: bool = False
    """If it is true, the rows that are picked from a parameter give it a sparse gradient."""
    unit_rows: bool = False
    """If it is true, each row of `weight` that is used is first scaled to a length of one."""

    def cross_entropy(self, targets: Tensor, weight: Tensor) -> Tensor:
        """Use the blocked head, with zero targets for the spare columns."""
        states, table = self._factors(self.columns)
        if targets.is_floating_point():
            spare = len(table) - targets.shape[-1]  # With none, `unroll` sees its own tensor.
            targets = (pad(targets, (0, spare)) if spare else targets).to(states.dtype)
        return head.cross_entropy(states, table, targets, weight.to(states.dtype))

    def factored_cross_entropy(self, latent: Tensor, decoder: Tensor, weight: Tensor) -> Tensor:
        """Make the targets a block at a time too."""
        states, table = self._factors(self.columns)
        return head.cross_entropy(states, table, Factors(latent, decoder), weight.to(states.dtype))

    def plain(self) -> Self:
        """Fold the numbering and the bias into `states` and `weight`."""
        bias = self.bias  # A model may rule items out through it.
        bias = bias if bias is None else bias.clamp_min(bias.max() + _LEAST_LOG_CHANCE)
        states, table = replace(self, bias=bias)._factors(self._without_spare().columns)
        return type(self)(states, None, table)

    def dense(self) -> Tensor:
        """Multiply the factors out."""
        states, table = self._factors(self.columns)
        tracked = torch.is_grad_enabled() and (states.requires_grad or table.requires_grad)
        return states @ table.T if tracked else product(states, table.T)

    def _factors(self, columns: Columns | None) -> tuple[Tensor, Tensor]:
        """Return two matrices whose product is the logits of `columns`, with the bias in them."""
        table, bias = self.weight, self.bias
        if columns is not None:
            table = embedding(columns.outputs, table, sparse=self.sparse and table.is_leaf)
            if bias is not None:
                bias = bias.gather(0, columns.outputs, sparse_grad=self.sparse and bias.is_leaf)
            if columns.offset is not None:
                bias = columns.offset if bias is None else bias + columns.offset
        table = (normalize(table, dim=1) if self.unit_rows else table).to(self.states.dtype)
        if bias is None:
            return self.states, table
        table = torch.cat([table, bias.to(table.dtype)[:, None]], dim=1)
        return pad(self.states, (0, 1), value=1.0), table


@dataclass(frozen=True)
class DenseLogits(Logits):
    """Logits that a model computed itself, which `states` holds. Any model can give these."""

    def cross_entropy(self, targets: Tensor, weight: Tensor) -> Tensor:
        """Use ordinary operations. A spare column may hold minus infinity."""
        log_chances = self.dense().log_softmax(dim=-1)
        if targets.is_floating_point():
            targets = targets.flatten(0, -2)
            allowed = log_chances[:, : targets.shape[1]].clamp_min(-1e4)
            return -((allowed * targets).sum(dim=-1) * weight).sum()
        return -(log_chances.gather(1, targets[:, None])[:, 0] * weight).sum()

    def plain(self) -> Self:
        """Hold log-probabilities over Farzi's tokens, with a floor under them."""
        log_chances = self._without_spare().dense().log_softmax(dim=-1)
        return type(self)(log_chances.clamp_min_(_LEAST_LOG_CHANCE), None)

    def dense(self) -> Tensor:
        """Put the model's outputs in Farzi's order."""
        if self.columns is None:
            return self.states
        logits = self.states.index_select(1, self.columns.outputs)
        return logits if self.columns.offset is None else logits + self.columns.offset
