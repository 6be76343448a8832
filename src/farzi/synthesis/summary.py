"""The summary: a few sequences of distributions over the vocabulary, in factored form."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from farzi.sizes import Size
from farzi.synthesis.settings import Form
from farzi.training.recipe import Recipe


def fold(tensor: Tensor, length: int) -> Tensor:
    """Cut (sequences, positions, ...) into (rows, length, ...), padding the last row of each."""
    padding = [0, 0] * (tensor.dim() - 2) + [0, -tensor.shape[1] % length]
    return torch.nn.functional.pad(tensor, padding).view(-1, length, *tensor.shape[2:])


@dataclass(frozen=True)
class Summary:
    """The distributions `softmax(latent @ decoder / temperature)`, and how to train on them.

    In the tied form each distribution is an input, and the next one is its target. In the labelled
    form `tokens` holds the inputs, which are real events, and each position's distribution is its
    target.
    """

    latent: Tensor  # (sequences, length, rank)
    decoder: Tensor  # (rank, vocabulary)
    lengths: Tensor  # (sequences,): the positions in use
    tokens: Tensor | None = None  # (sequences, length)
    temperature: float = 1.0
    vocabulary: list[str | None] = field(default_factory=list, repr=False)
    special_tokens: dict[str, int] = field(default_factory=dict)
    recipe: Recipe = field(default_factory=Recipe)
    provenance: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def form(self) -> Form:
        return "tied" if self.tokens is None else "labelled"

    @property
    def size(self) -> Size:
        return Size(*self.latent.shape[:2])

    @property
    def rank(self) -> int:
        return len(self.decoder)

    @property
    def events(self) -> int:
        return int(self.lengths.sum())

    @property
    def context(self) -> int:
        """The inputs in a whole sequence."""
        return self.size.length - (self.tokens is None)

    def token_names(self) -> list[str]:
        """The user's id for each column, with special tokens written like `<boundary>`."""
        special = {token: f"<{name}>" for name, token in self.special_tokens.items()}
        return [special.get(token) or own or "" for token, own in enumerate(self.vocabulary)]

    def in_rows(self, context: int) -> "Summary":
        """The same positions, with each sequence cut into rows that fit `context`."""
        if context >= self.context:
            return self
        length = context + (self.tokens is None)
        starts = torch.arange(0, self.size.length, length, device=self.lengths.device)
        return replace(
            self,
            latent=fold(self.latent, length),
            lengths=(self.lengths[:, None] - starts).clamp(0, length).ravel(),
            tokens=None if self.tokens is None else fold(self.tokens, length),
        )

    def distributions(self) -> Tensor:
        """All of them, as one dense tensor (sequences, length, vocabulary)."""
        return (self.latent.float() / self.temperature @ self.decoder.float()).softmax(dim=-1)

    def to(self, device: torch.device | str, dtype: torch.dtype | None = None) -> "Summary":
        return replace(
            self,
            latent=self.latent.detach().to(device, dtype),
            decoder=self.decoder.detach().to(device, dtype),
            lengths=self.lengths.to(device),
            tokens=None if self.tokens is None else self.tokens.to(device),
        )
