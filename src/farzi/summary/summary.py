"""The summary: a few sequences of inputs and targets, with the recipe for training on them."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor

from farzi.data.sizes import Size
from farzi.data.vocabulary import Vocabulary
from farzi.errors import FarziError, require
from farzi.runtime.tensorfiles import tensors_digest
from farzi.summary.coded import Code
from farzi.summary.manifest import Manifest
from farzi.summary.quantized import Int8Targets
from farzi.summary.recipe import Recipe
from farzi.summary.sparse import SparseTargets
from farzi.summary.targets import FactoredTargets, Targets

_BLOCK_POSITIONS = 256


def fold(tensor: Tensor, length: int) -> Tensor:
    """Cut (sequences, positions, ...) into (rows, length, ...), padding the last row of each."""
    padding = [0, 0] * (tensor.dim() - 2) + [0, -tensor.shape[1] % length]
    return torch.nn.functional.pad(tensor, padding).reshape(-1, length, *tensor.shape[2:])


def unfold(rows: Tensor, size: Size) -> Tensor:
    """Undo `fold`."""
    return rows.reshape(size.sequences, -1, *rows.shape[2:])[:, : size.length]


@dataclass(frozen=True, init=False)
class Summary:
    """A small training set that stands in for a large one.

    In the labelled form, `tokens` holds the inputs, and each position's distribution is its target.
    In the tied form there are no tokens: each distribution is an input, and the next its target.
    The distributions are `softmax(latent @ decoder / temperature)`, unless the targets are sparse.

    Args:
        latent: the factor for the positions, as (sequences, length, rank).
        decoder: the factor for the tokens, as (rank, vocabulary).
        lengths: the positions in use in each sequence.
        tokens: the inputs, as (sequences, length), or None for the tied form.
        temperature: what the logits are divided by.
        vocabulary: the user's id for each token, or None for a special token.
        special_tokens: the token of each special name, such as `boundary`.
        recipe: how to train on it.
        provenance: what it was made from, and how.
        targets: targets of any kind, in place of `latent`, `decoder` and `temperature`.
        code: its tensors as a coded file holds them, which `farzi.compress` makes.
    """

    targets: Targets
    lengths: Tensor
    tokens: Tensor | None
    vocabulary: Vocabulary = field(repr=False)
    special_tokens: dict[str, int]
    recipe: Recipe
    provenance: dict[str, Any] = field(repr=False)
    code: Code | None = field(repr=False, compare=False)

    def __init__(
        self,
        latent: Tensor | None = None,
        decoder: Tensor | None = None,
        lengths: Tensor | None = None,
        tokens: Tensor | None = None,
        temperature: float | None = None,
        vocabulary: list[str | None] | None = None,
        special_tokens: dict[str, int] | None = None,
        recipe: Recipe | None = None,
        provenance: dict[str, Any] | None = None,
        *,
        targets: Targets | None = None,
        code: Code | None = None,
    ) -> None:
        if latent is not None and decoder is not None:
            targets = FactoredTargets(latent, decoder, 1.0 if temperature is None else temperature)
        elif targets is None or any(x is not None for x in (latent, decoder, temperature)):
            raise FarziError("A summary needs its latent and its decoder, or its targets alone.")
        require(lengths is not None, "A summary needs its lengths.")
        vars(self).update(
            targets=targets,
            lengths=lengths,
            tokens=tokens,
            vocabulary=Vocabulary(vocabulary or [], special_tokens),
            special_tokens=special_tokens or {},
            recipe=recipe or Recipe(),
            provenance=provenance or {},
            code=code,
        )

    @classmethod
    def of(
        cls, inputs: Tensor | None, targets: Targets, vocabulary: Vocabulary, recipe: Recipe
    ) -> "Summary":
        """Return a summary on the CPU, all of whose positions are in use."""
        lengths = torch.full(targets.shape[:1], targets.shape[1])
        named: dict[str, Any] = {"vocabulary": vocabulary, "special_tokens": vocabulary.special}
        return cls(lengths=lengths, tokens=inputs, recipe=recipe, targets=targets, **named).to(
            "cpu"
        )

    @property
    def factors(self) -> FactoredTargets:
        """Return the targets, which must be factored."""
        if not isinstance(self.targets, FactoredTargets):
            held = (
                f"lists {self.top} tokens a position" if self.top else "is a sample of real events"
            )
            raise FarziError(f"This summary {held}, and has no factors.")
        return self.targets

    @property
    def latent(self) -> Tensor:
        """Return the factor for the positions, as (sequences, length, rank)."""
        return self.factors.latent

    @property
    def decoder(self) -> Tensor:
        """Return the factor for the tokens, as (rank, vocabulary)."""
        return self.factors.decoder

    @property
    def temperature(self) -> float:
        """Return what the logits are divided by."""
        return self.factors.temperature

    @property
    def rank(self) -> int:
        """Return the inner size of the factors."""
        return len(self.decoder)

    @property
    def top(self) -> int | None:
        """Return how many tokens each position lists, or None unless the targets are sparse."""
        return self.targets.tokens.shape[2] if isinstance(self.targets, SparseTargets) else None

    @property
    def encoding(self) -> dict[str, int | None]:
        """Return its `rank` and its `top`, of which one is None."""
        return {"rank": None if self.top else self.rank, "top": self.top}

    @property
    def form(self) -> Literal["tied", "labelled"]:
        """Return `labelled` if the inputs are tokens, and `tied` if they are distributions."""
        return "tied" if self.tokens is None else "labelled"

    @property
    def size(self) -> Size:
        """Return the number of sequences and their length."""
        return Size(*self.targets.shape)

    @property
    def events(self) -> int:
        """Return the number of positions in use."""
        return int(self.lengths.sum())

    @property
    def context(self) -> int:
        """Return the number of inputs in a whole sequence."""
        return self.size.length - (self.tokens is None)

    @property
    def source(self) -> dict[str, Any]:
        """Return what it records of its training data, if anything, such as its `events`."""
        stored = self.provenance.get("source")
        return stored if isinstance(stored, dict) else {}

    @property
    def manifest(self) -> Manifest:
        """Return its provenance, checked and with types."""
        return Manifest.of(self.provenance)

    def digest(self) -> str:
        """Return a hash of what a student sees."""
        tensors = [*self.targets.tensors().values(), self.lengths]
        if isinstance(self.targets, FactoredTargets):
            tensors.append(torch.tensor(float(self.temperature)))
        return tensors_digest(tensors if self.tokens is None else [*tensors, self.tokens])

    def token_names(self) -> list[str]:
        """Return the user's id for each token, with special tokens written like `<boundary>`."""
        return self.vocabulary.names()

    def in_rows(self, context: int) -> "Summary":
        """Return the same positions, with each sequence cut into rows that fit `context`."""
        if context >= self.context:
            return self
        length = context + (self.tokens is None)
        starts = torch.arange(0, self.size.length, length, device=self.lengths.device)
        return replace(
            self,
            targets=self.targets.rearranged(lambda tensor: fold(tensor, length)),
            lengths=(self.lengths[:, None] - starts).clamp(0, length).ravel(),
            tokens=None if self.tokens is None else fold(self.tokens, length),
        )

    def distributions(self) -> Tensor:
        """Return all the distributions, as one dense tensor (sequences, length, vocabulary)."""
        return self.targets.distributions()

    def distributions_of(self, sequence: int) -> Tensor:
        """Return one sequence's distributions, as (length, vocabulary)."""
        return self.targets.rearranged(lambda tensor: tensor[sequence, None]).distributions()[0]

    def sparse(self, top: int) -> "Summary":
        """Return it with only the `top` likeliest tokens of each target, and the rest as one."""
        require(self.tokens is not None, "Only a labelled summary can have sparse targets.")
        rows = (self.distributions_of(row)[None] for row in range(self.size.sequences))
        return replace(self, targets=SparseTargets.joined(SparseTargets.of(x, top) for x in rows))

    def inputs(self) -> Tensor:
        """Return the input at each position: in the tied form, its likeliest token."""
        if self.tokens is not None:
            return self.tokens
        rows, decoder = self.latent.float().flatten(0, 1), self.decoder.float()
        tokens = torch.empty(len(rows), dtype=torch.long, device=rows.device)
        for block, out in zip(*(x.split(_BLOCK_POSITIONS) for x in (rows, tokens)), strict=True):
            torch.argmax(block @ decoder, dim=1, out=out)
        return tokens.view(*self.size)

    def input_tokens(self) -> Tensor:
        """Return the distinct tokens that a student reads.

        In the tied form, those are the tokens whose probabilities add up to a half or more.
        """
        if self.tokens is not None:
            used = torch.arange(self.size.length, device=self.tokens.device) < self.lengths[:, None]
            distinct: Tensor = self.tokens[used].unique()
            return distinct
        rows = self.in_rows(self.recipe.context)
        total = self.latent.new_zeros(self.targets.vocabulary_size, dtype=torch.float32)
        for row, length in enumerate(rows.lengths.tolist()):
            total += rows.distributions_of(row)[: max(length - 1, 0)].sum(dim=0)
        return torch.nonzero(total >= 0.5)[:, 0]

    def to(self, device: torch.device | str, dtype: torch.dtype | None = None) -> "Summary":
        """Return a detached copy on `device`, with its factors in `dtype`.

        With `torch.int8` they are rounded to what a file of eight-bit factors holds.
        """
        rounded = dtype == torch.int8
        targets = Int8Targets.rounded(self.factors) if rounded else self.targets
        return replace(
            self,
            targets=targets.to(device, None if rounded else dtype),
            lengths=self.lengths.to(device),
            tokens=None if self.tokens is None else self.tokens.to(device),
            code=self.code if dtype is None else None,
        )
