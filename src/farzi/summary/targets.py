"""What a model is to predict at each position of a summary, in each way of holding that."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from farzi.errors import FarziError, require
from farzi.losses.kernels import block_rows
from farzi.losses.logits import Logits
from farzi.losses.precision import product
from farzi.losses.sampled import Candidates, at_quantiles

Batch = dict[str, Any]
"""A batch is tensors by name, which is the form in which `unroll` differentiates its data."""

_DRAWS, _GOLDEN_RATIO = 32, 0.6180339887
_EXPANDED_ELEMENTS = 1 << 24  # Up to this many probabilities are computed once for a training.
_BATCH_ELEMENTS = 1 << 22  # Above this many, a batch's targets are made a block at a time.


class Targets(ABC):
    """A target for each of (sequences, length) positions.

    Training, the dataset and the export know targets through this interface alone, so a new kind
    brings its own tensors, distributions and loss.
    """

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """Return the number of sequences and their length."""

    @property
    @abstractmethod
    def vocabulary_size(self) -> int:
        """Return the number of tokens that can be a target."""

    @abstractmethod
    def tensors(self) -> dict[str, Tensor]:
        """Return the tensors that hold the targets, by name."""

    @abstractmethod
    def check(self) -> None:
        """Refuse targets that a summary file cannot hold."""

    @abstractmethod
    def rearranged(self, arrange: Callable[[Tensor], Tensor]) -> Self:
        """Apply `arrange` to each tensor whose first two axes are (sequences, length)."""

    @abstractmethod
    def to(self, device: torch.device | str, dtype: torch.dtype | None = None) -> Self:
        """Return a detached copy on `device`, with its real numbers in `dtype`."""

    @abstractmethod
    def distributions(self) -> Tensor:
        """Return the targets as one dense tensor (sequences, length, vocabulary)."""

    @abstractmethod
    def draws(self) -> Tensor:
        """Return a few tokens drawn from each position's target, as (positions, draws)."""

    @abstractmethod
    def for_training(self, *, sampled: bool, unrolled: bool) -> Batch:
        """Return what `select` needs, with the positions flattened."""

    @abstractmethod
    def select(
        self, data: Batch, positions: Tensor, candidates: Candidates | None, *, unrolled: bool
    ) -> Batch:
        """Return what `loss` needs for these positions. `unrolled` allows second derivatives."""

    @staticmethod
    @abstractmethod
    def loss(logits: Logits, batch: Batch, weight: Tensor, candidates: Candidates | None) -> Tensor:
        """Return the weighted sum of the positions' cross-entropies."""


@dataclass(frozen=True)
class FactoredTargets(Targets):
    """The distributions `softmax(latent @ decoder / temperature)`.

    Choose these for labels from teachers: a position costs `rank` numbers, however many tokens its
    distribution covers, and both factors can be refined by meta-gradients.
    """

    latent: Tensor  # (sequences, length, rank)
    decoder: Tensor  # (rank, vocabulary)
    temperature: float = 1.0

    @property
    def shape(self) -> tuple[int, int]:
        """Return the first two axes of `latent`."""
        return self.latent.shape[0], self.latent.shape[1]

    @property
    def vocabulary_size(self) -> int:
        """Return the number of the decoder's columns."""
        return self.decoder.shape[1]

    def tensors(self) -> dict[str, Tensor]:
        return {"latent": self.latent, "decoder": self.decoder}

    def check(self) -> None:
        """Refuse factors that give no distributions."""
        latent, decoder = self.latent.detach(), self.decoder.detach()
        require(
            latent.dim() == 3 and decoder.dim() == 2 and latent.shape[2] == len(decoder),
            f"latent {tuple(latent.shape)} does not fit decoder {tuple(decoder.shape)}.",
        )
        for name, factor in self.tensors().items():
            require(
                factor.is_floating_point() and factor.numel() and factor.float().isfinite().all(),
                f"its {name} holds values that are not finite numbers.",
            )
        require(
            isinstance(self.temperature, int | float) and 0 < self.temperature < torch.inf,
            "its temperature is not above 0.",
        )
        largest = latent.float().abs().amax(dim=(0, 1)) / self.temperature @ decoder.float().abs()
        require(largest.isfinite().all(), "the product of its latent and its decoder overflows.")

    def rearranged(self, arrange: Callable[[Tensor], Tensor]) -> Self:
        """Rearrange `latent`. All positions share the decoder."""
        return replace(self, latent=arrange(self.latent))

    def to(self, device: torch.device | str, dtype: torch.dtype | None = None) -> Self:
        """Move and round both factors."""
        latent, decoder = (x.detach().to(device, dtype) for x in (self.latent, self.decoder))
        return replace(self, latent=latent, decoder=decoder)

    def distributions(self) -> Tensor:
        """Multiply the factors out, in float32."""
        return (self.latent.float() / self.temperature @ self.decoder.float()).softmax(dim=-1)

    @torch.no_grad()
    def draws(self) -> Tensor:
        """Take the token at each of some quantiles, which are shifted from position to position."""
        latent, decoder = self._factors()
        shifts = torch.arange(len(latent), device=latent.device)[:, None] * _GOLDEN_RATIO % 1
        points = (torch.arange(_DRAWS, device=latent.device) + shifts) / _DRAWS
        size = block_rows(self.vocabulary_size, latent.device)
        # Small results between large temporaries would keep the allocator from reusing those.
        drawn = torch.empty_like(points, dtype=torch.long)
        block = latent.new_empty(min(size, len(latent)), self.vocabulary_size)
        for rows, own, out in zip(*(x.split(size) for x in (latent, points, drawn)), strict=True):
            logits = product(rows, decoder, block)
            out.copy_(at_quantiles(torch.softmax(logits, 1, out=logits), own.to(rows.dtype)))
        return drawn

    def for_training(self, *, sampled: bool, unrolled: bool) -> Batch:
        """Return the factors, or the distributions themselves where those are few and constant."""
        latent, decoder = self._factors()
        if sampled or unrolled or len(latent) * self.vocabulary_size > _EXPANDED_ELEMENTS:
            return {"latent": latent, "decoder": decoder}
        return {"distributions": (latent @ decoder).softmax(dim=-1)}

    def select(
        self, data: Batch, positions: Tensor, candidates: Candidates | None, *, unrolled: bool
    ) -> Batch:
        """Expand the positions' targets, over the candidates alone if there are any."""
        if "distributions" in data:
            return {"distributions": data["distributions"].index_select(0, positions)}
        latent, decoder = data["latent"].index_select(0, positions), data["decoder"]
        if candidates is not None:
            correction = candidates.correction.to(decoder.dtype)[None]
            decoder = torch.cat([decoder.index_select(1, candidates.tokens), correction])
            latent = pad(latent, (0, 1), value=1.0)
        if unrolled or len(latent) * decoder.shape[1] <= _BATCH_ELEMENTS:
            return {"distributions": (latent @ decoder).softmax(dim=-1)}
        return {"latent": latent, "decoder": decoder}

    @staticmethod
    def loss(logits: Logits, batch: Batch, weight: Tensor, candidates: Candidates | None) -> Tensor:
        """Return the cross-entropy against each whole distribution."""
        if candidates is not None:
            logits = logits.among(candidates)
        if "latent" in batch:
            return logits.factored_cross_entropy(batch["latent"], batch["decoder"], weight)
        return logits.cross_entropy(batch["distributions"], weight)

    def _factors(self) -> tuple[Tensor, Tensor]:
        precision = torch.promote_types(self.latent.dtype, torch.float32)
        latent = self.latent.flatten(0, 1).to(precision) / self.temperature
        return latent, self.decoder.to(precision)


@dataclass(frozen=True)
class HardTargets(Targets):
    """One token at each position. Real data has these, so a sample of it is a summary too."""

    tokens: Tensor  # (sequences, length)
    vocabulary: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.tokens.shape[0], self.tokens.shape[1]

    @property
    def vocabulary_size(self) -> int:
        """Return the number of tokens in the data that these come from."""
        return self.vocabulary

    def tensors(self) -> dict[str, Tensor]:
        return {"targets": self.tokens}

    def check(self) -> None:
        """Refuse them all, since a file holds no real events as targets."""
        raise FarziError("it is a sample of real events, and has no factors.")

    def rearranged(self, arrange: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, tokens=arrange(self.tokens))

    def to(self, device: torch.device | str, dtype: torch.dtype | None = None) -> Self:
        """Move the tokens, which have no precision to change."""
        return replace(self, tokens=self.tokens.to(device))

    def distributions(self) -> Tensor:
        """Give each target all the probability."""
        return torch.nn.functional.one_hot(self.tokens, self.vocabulary).float()

    def draws(self) -> Tensor:
        """Return each position's one token."""
        return self.tokens.reshape(-1, 1)

    def for_training(self, *, sampled: bool, unrolled: bool) -> Batch:
        return {"targets": self.tokens.ravel()}

    def select(
        self, data: Batch, positions: Tensor, candidates: Candidates | None, *, unrolled: bool
    ) -> Batch:
        """Pick the positions' tokens."""
        return {"targets": data["targets"].index_select(0, positions)}

    @staticmethod
    def loss(logits: Logits, batch: Batch, weight: Tensor, candidates: Candidates | None) -> Tensor:
        """Return the usual cross-entropy of the next token, which the candidates must include."""
        if candidates is None:
            return logits.cross_entropy(batch["targets"], weight)
        return logits.among(candidates).cross_entropy(
            candidates.places_of(batch["targets"]), weight
        )
