"""A summary as a PyTorch dataset, with its loss."""

from collections.abc import Mapping, Sequence
from typing import Any
from warnings import warn

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, RandomSampler, get_worker_info

from farzi.data.dataset import Integers
from farzi.errors import require
from farzi.losses.top import top_cross_entropies
from farzi.models.layout import AS_TRAINED, PAD, Layout, Padding
from farzi.models.numbering import Numbering, own_numbering_message
from farzi.models.packing import Rectangle, rectangle
from farzi.summary.lines import Kind, kinds_for, layout_for, lines_of
from farzi.summary.recipe import Recipe
from farzi.summary.sparse import SparseTargets
from farzi.summary.storage import SummarySource, as_summary
from farzi.summary.summary import Summary
from farzi.summary.targets import Targets

_PADDED_CELLS = 4  # Padding makes a batch at most about this many times as large.
_NO_LENGTH = (
    "No length was given, so batches hold histories of up to 50 events. Give length if your model "
    "takes fewer, or is served with more."
)
_NO_NUMBERING = (
    "No numbering was given, so the model's token n is summary.vocabulary[n]. If it has numbers of "
    "its own for your ids, give them as numbering."
)


class SummaryDataset(Dataset[tuple[Tensor, Any]]):
    """Pairs `(inputs, targets)` for a model that predicts the next token at every position.

    `targets` is (length, tokens): one distribution a position, and zeros where there is nothing to
    learn. `inputs` is (length,) token numbers for a labelled summary. For a tied one it is (length,
    tokens) distributions, to be read as `inputs @ embedding.weight`.

    Read it through `loader()`, or any `DataLoader`. Its batches take turns at being the summary's
    short rows, and those rows joined or padded, so that the model learns every position at which
    it is served. They therefore vary in shape.

    Args:
        summary: a summary, or the path of one.
        numbering: your model's number for each of your ids, and for each special token by its
            name, as `boundary` or `<boundary>`. By default, a token's number is its place in
            `summary.vocabulary`.
        tokens: your model's number of outputs; by default, one more than the highest number.
        sparse: for a summary with sparse targets, give `targets` as a pair of (length, top)
            tensors: the likeliest tokens and their probabilities. `summary_loss` then takes the
            other tokens as one class, which teaches better than any sharing out of their mass.
        padding: "left" or "right", if you know how the model's rows are padded when it is served.
            With `length`, every row then has that length. The padding token is the number of
            `<pad>` in `numbering`, or else 0 if no id has that, or else the next after the ids'.
        length: the length to which rows are padded, or the longest history; by default 50.

    Example:
        >>> numbering = {item: number for number, item in enumerate(summary.vocabulary, 1)}
        >>> inputs, targets = farzi.SummaryDataset(summary, numbering, padding="left", length=30)[0]
        >>> inputs.shape, targets.shape
        (torch.Size([30]), torch.Size([30, 61]))
    """

    def __init__(
        self,
        summary: SummarySource,
        numbering: Mapping[Any, int] | None = None,
        tokens: int | None = None,
        sparse: bool = False,
        *,
        padding: Padding | None = None,
        length: int | None = None,
    ) -> None:
        self.summary = summary = as_summary(summary)
        layout = layout_for(summary, padding, length)
        own = Numbering.of(numbering, summary.vocabulary)
        self.tokens, numbers = tokens or own.tokens, own.numbers
        require(
            numbers.max() < self.tokens,
            f"numbering must lie from 0 to {self.tokens - 1}, the model's last output.",
        )
        require(
            not sparse or (summary.top and len(set(numbers)) == len(numbers)),
            "sparse needs a summary with sparse targets, and a number of its own for each id.",
        )
        require(length or padding != "left", "With padding on the left, give its length too.")
        if numbering is None:
            check_order(summary, "of this loop", self.tokens, None)
        rows = summary.in_rows(min(summary.recipe.context, length or summary.recipe.context))
        if layout != AS_TRAINED:
            if not length:
                warn(_NO_LENGTH, stacklevel=2)
            pad = own.pad if own.pad < self.tokens or padding == "left" else None
            width = length or max(Recipe.context, rows.context)
            fixed = bool(padding and length and rows.tokens is not None)
            layout = Layout(padding, width, pad, fixed)
        self._rows, self._layout, self._sparse = rows.to("cpu", torch.float32), layout, sparse
        self._kinds, self._batches, self._sized = kinds_for(rows, layout), 0, bool(length)
        self._numbers = torch.from_numpy(numbers)
        self._used = np.flatnonzero(self._rows.lengths > (rows.tokens is None))

    def __len__(self) -> int:
        return len(self._used)

    def __getitem__(self, index: int) -> tuple[Tensor, Any]:
        """Return a row as it is stored; or if `length` was given, a line of that length."""
        return self._items([index], self._next_kind() if self._sized else "rows", self._sized)[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Tensor, Any]]:
        """Return a batch of about as many positions as these rows have."""
        return self._items(indices, self._next_kind(), self._layout.fixed)

    def loader(self) -> DataLoader[tuple[Tensor, Any]]:
        """Return the batches of one whole training by the summary's recipe, in a random order."""
        recipe = self.summary.recipe
        rows = min(max(recipe.batch_events // self._rows.size.length, 1), len(self))
        return DataLoader(self, rows, sampler=RandomSampler(self, num_samples=recipe.steps * rows))

    def _next_kind(self) -> Kind:
        """A worker starts anew in each epoch, and so at a turn of its own."""
        worker, self._batches = get_worker_info(), self._batches + 1
        turn = self._batches - 1 + (worker.seed if worker else 0)
        return self._kinds[turn % len(self._kinds)]

    def _cells(self, indices: Sequence[int], kind: Kind, whole: bool) -> Rectangle:
        rows, chosen, lengths = self._rows, self._used[[*indices]], self._rows.lengths.numpy()
        positions, width = lengths[chosen].sum(), rows.size.length
        if whole or kind != "rows":
            width = (self._layout.length or 0) + (rows.tokens is None)
        if kind == "rows":
            chosen = chosen[: max(1, _PADDED_CELLS * positions // width)]
            return rectangle(chosen * rows.size.length, lengths[chosen], width=width)
        random = np.random.default_rng(int(torch.randint(1 << 62, ())))
        if positions < width:  # A line needs more rows than these.
            chosen = np.append(chosen, random.choice(self._used, width))
        return lines_of(kind, chosen * rows.size.length, lengths[chosen], positions, width, random)

    def _items(self, indices: Sequence[int], kind: Kind, whole: bool) -> list[tuple[Tensor, Any]]:
        rows, (_, _, pad, fixed, _) = self._rows, self._layout
        cells, used = self._cells(indices, kind, whole)
        if rows.tokens is None:
            chances, scored = self._chances(cells), used & (cells % rows.size.length > 0)
            following = (chances * torch.from_numpy(scored)[..., None])[:, 1:]
            return [*zip(chances[:, :-1], following, strict=True)]
        inputs, mask = self._numbers[rows.tokens.ravel()[cells]], torch.from_numpy(used)
        if pad is not None and (fixed or kind == "padded"):
            inputs[~mask if kind == "rows" else torch.from_numpy(cells == PAD)] = pad
        if self._sparse and isinstance(top := self._targets(cells), SparseTargets):
            pairs = zip(self._numbers[top.tokens], top.probabilities * mask[..., None], strict=True)
            return [*zip(inputs, pairs, strict=True)]
        targets = torch.zeros(*cells.shape, self.tokens)
        targets[mask] = self._chances(cells[used][None])[0]
        return [*zip(inputs, targets, strict=True)]

    def _targets(self, cells: Integers) -> Targets:
        return self._rows.targets.rearranged(lambda tensor: tensor.flatten(0, 1)[cells])

    def _chances(self, cells: Integers) -> Tensor:
        chances = self._targets(cells).distributions()
        return torch.zeros(*cells.shape, self.tokens).index_add_(2, self._numbers, chances)


def check_order(summary: Summary, name: str, outputs: int, reserved: int | None) -> None:
    """Say that a model gets Farzi's order of the ids, or refuse that if it shows one of its own."""
    ids = summary.token_names()
    if "tokenizer" in summary.provenance or ids == [*map(str, range(len(ids)))]:
        return
    require(reserved is None or reserved >= len(ids), own_numbering_message(name, reserved))
    fit = outputs > len(ids) and all(each.isdecimal() and int(each) < outputs for each in ids)
    require(not fit, own_numbering_message(name, None))
    warn(_NO_NUMBERING, stacklevel=3)


def summary_loss(logits: Tensor, targets: Tensor | Sequence[Tensor]) -> Tensor:
    """Return the mean cross-entropy over the positions in use.

    Args:
        logits: your model's output, as (batch, length, tokens).
        targets: a batch of `SummaryDataset`'s targets, of the same shape; or its sparse pair.

    Example:
        >>> loader = torch.utils.data.DataLoader(farzi.SummaryDataset(summary), batch_size=4)
        >>> inputs, targets = next(iter(loader))
        >>> guesses = torch.zeros(4, 10, 60)
        >>> round(farzi.summary_loss(guesses, targets).exp().item())
        60
    """
    if not isinstance(targets, Tensor):
        tokens, probabilities = targets
        return top_cross_entropies(logits.float(), tokens, probabilities)[
            probabilities.any(dim=-1)
        ].mean()
    require(
        logits.shape == targets.shape,
        f"logits are {tuple(logits.shape)} but targets are {tuple(targets.shape)}: score every "
        "position, and give SummaryDataset your model's number of tokens.",
    )
    # A model may rule out its padding token with a logit of minus infinity.
    log_chances = logits.log_softmax(dim=-1).masked_fill(targets == 0, 0)
    return -(log_chances * targets).sum() / targets.sum()
