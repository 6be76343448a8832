"""Targets that list the likeliest tokens of each position."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from farzi.errors import require
from farzi.losses.logits import Logits
from farzi.losses.sampled import Candidates
from farzi.losses.top import top_cross_entropies
from farzi.summary.codec import Codec
from farzi.summary.targets import Batch, Targets

_BLOCK_ELEMENTS = 1 << 25
_LEAST_BACKGROUND = 1e-7  # This is a share of the largest value, and float16 still holds it.


@dataclass(frozen=True)
class SparseTargets(Targets):
    """The `top` likeliest tokens of each position with their probabilities, and the rest as one.

    Choose these for a wide teacher of a large vocabulary, whose factors would take a number for
    each token and each of its hundreds of components. They cannot be refined by meta-gradients.
    """

    tokens: Tensor  # (sequences, length, top)
    probabilities: Tensor  # (sequences, length, top)
    background: Tensor  # (vocabulary,)
    """Where a whole distribution is wanted, the rest is shared out in proportion to this."""

    @classmethod
    def of(cls, distributions: Tensor, top: int) -> "SparseTargets":
        """Keep the likeliest tokens of `distributions` (sequences, length, vocabulary)."""
        probabilities, tokens = distributions.topk(min(top, distributions.shape[2] - 1))
        return cls(tokens, probabilities, distributions.scatter(2, tokens, 0).sum(dim=(0, 1)))

    @classmethod
    def joined(cls, parts: Iterable["SparseTargets"], axis: int = 0) -> "SparseTargets":
        """Join parts that `of` made, along the sequences or along their length."""
        tokens, probabilities, background = [], [], torch.zeros(())
        for part in parts:
            tokens.append(part.tokens)
            probabilities.append(part.probabilities)
            background = background + part.background
        return cls(torch.cat(tokens, axis), torch.cat(probabilities, axis), background)

    @property
    def shape(self) -> tuple[int, int]:
        """Return the first two axes of `tokens`."""
        return self.tokens.shape[0], self.tokens.shape[1]

    @property
    def vocabulary_size(self) -> int:
        return len(self.background)

    def tensors(self) -> dict[str, Tensor]:
        """Return the three tensors under their names in a file."""
        names = "top_tokens", "top_probabilities", "background"
        return dict(zip(names, (self.tokens, self.probabilities, self.background), strict=True))

    def check(self) -> None:
        """Refuse tensors that give no distributions."""
        tokens, probabilities = self.tokens, self.probabilities.float()
        require(
            tokens.dim() == 3 and tokens.shape == probabilities.shape and tokens.numel(),
            "its top_tokens do not fit its top_probabilities.",
        )
        require(
            self.background.dim() == 1
            and tokens.shape[2] < self.vocabulary_size
            and (self.background.float().isfinite() & (self.background >= 0)).all(),
            "its background is not a weight for each token.",
        )
        require(
            ((tokens >= 0) & (tokens < self.vocabulary_size)).all()
            and (tokens.sort().values.diff() > 0).all(),
            "its top_tokens are not distinct tokens of its vocabulary.",
        )
        require(
            (probabilities >= 0).all() and (probabilities.sum(dim=2) < 1.01).all(),
            "its top_probabilities are not probabilities.",
        )

    def rearranged(self, arrange: Callable[[Tensor], Tensor]) -> Self:
        """Rearrange the tokens and their probabilities. All positions share the background."""
        return replace(self, tokens=arrange(self.tokens), probabilities=arrange(self.probabilities))

    def to(self, device: torch.device | str, dtype: torch.dtype | None = None) -> Self:
        """Move the tensors, and round the real ones."""
        background = self.background if dtype is None else self._weights()
        real = (each.detach().to(device, dtype) for each in (self.probabilities, background))
        return type(self)(self.tokens.to(device), *real)

    def distributions(self) -> Tensor:
        """Share the rest out among the tokens that are not listed."""
        probabilities = self.probabilities.float()
        others = self._weights().expand(*self.shape, -1).scatter(2, self.tokens, 0)
        rest = (1 - probabilities.sum(dim=2, keepdim=True)).clamp(min=0)
        others *= rest / others.sum(dim=2, keepdim=True)
        return others.scatter_(2, self.tokens, probabilities)

    def draws(self) -> Tensor:
        """Take the listed token at each of as many even quantiles as there are tokens."""
        cumulative, top = self.probabilities.flatten(0, 1).float().cumsum(1), self.tokens.shape[2]
        points = (torch.arange(top, device=cumulative.device) + 0.5) / top * cumulative[:, -1:]
        places = torch.searchsorted(cumulative, points).clamp(max=top - 1)
        return self.tokens.flatten(0, 1).gather(1, places)

    def for_training(self, *, sampled: bool, unrolled: bool) -> Batch:
        """Return the tokens and their probabilities."""
        precision = torch.promote_types(self.probabilities.dtype, torch.float32)
        probabilities = self.probabilities.flatten(0, 1).to(precision)
        return {"top_tokens": self.tokens.flatten(0, 1), "top_probabilities": probabilities}

    def select(
        self, data: Batch, positions: Tensor, candidates: Candidates | None, *, unrolled: bool
    ) -> Batch:
        """Pick the positions' lists."""
        return {name: tensor.index_select(0, positions) for name, tensor in data.items()}

    @staticmethod
    def loss(logits: Logits, batch: Batch, weight: Tensor, candidates: Candidates | None) -> Tensor:
        """Score a block of positions at a time, and again in the backward pass if there are more.

        With candidates, the listed tokens are scored for certain, and the draw estimates the rest.
        """
        tokens, probabilities = batch["top_tokens"], batch["top_probabilities"]
        if candidates is not None:
            candidates = candidates.including(tokens.ravel())
            logits, tokens = logits.among(candidates), candidates.places_of(tokens)

        def block(rows: slice) -> Tensor:
            losses = top_cross_entropies(logits.at(rows).dense(), tokens[rows], probabilities[rows])
            return losses @ weight[rows]

        size = max(1, _BLOCK_ELEMENTS // logits.width)
        if len(tokens) <= size:
            return block(slice(None))
        blocks = (slice(first, first + size) for first in range(0, len(tokens), size))
        return torch.stack([checkpoint(block, rows, use_reentrant=False) for rows in blocks]).sum()

    def _weights(self) -> Tensor:
        background = self.background.float()
        return (background / background.max().clamp(min=1e-30)).clamp(min=_LEAST_BACKGROUND)


def _encode(targets: SparseTargets) -> dict[str, Tensor]:
    narrow = torch.uint16 if targets.vocabulary_size <= 2**16 else torch.int32
    return {**targets.tensors(), "top_tokens": targets.tokens.to(narrow)}


def _decode(tensors: Mapping[str, Tensor], temperature: float) -> SparseTargets:
    tokens = tensors["top_tokens"]
    require(not tokens.is_floating_point(), "its top_tokens are not whole numbers.")
    return SparseTargets(tokens.long(), tensors["top_probabilities"], tensors["background"])


SPARSE = Codec("sparse-targets", SparseTargets, _encode, _decode)
