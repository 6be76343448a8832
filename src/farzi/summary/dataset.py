"""A summary as a PyTorch dataset, with its loss."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from farzi.errors import require
from farzi.losses.top import top_cross_entropies
from farzi.models.numbering import Numbering
from farzi.summary.sparse import SparseTargets
from farzi.summary.storage import SummarySource, as_summary


class SummaryDataset(Dataset[tuple[Tensor, Any]]):
    """Pairs `(inputs, targets)` for a model that predicts the next token at every position.

    `targets` is (length, tokens): one distribution a position, and zeros where the position is
    padding, which is on the right. `inputs` is (length,) token numbers for a labelled summary. For
    a tied one it is (length, tokens) distributions, to be read as `inputs @ embedding.weight`.

    Rows may be short, so take `recipe.batch_events // recipe.context` of them for a batch, and give
    the trained model no more than a user's last `recipe.context` events.

    Args:
        summary: a summary, or the path of one.
        numbering: your model's number for each of your ids, and for each special token by its
            name, as `boundary` or `<boundary>`. By default, a token's number is its place in
            `summary.vocabulary`.
        tokens: your model's number of outputs; by default, one more than the highest number.
        sparse: for a summary with sparse targets, give `targets` as a pair of (length, top)
            tensors: the likeliest tokens and their probabilities. `summary_loss` then takes the
            other tokens as one class, which teaches better than any sharing out of their mass.

    Example:
        >>> inputs, targets = farzi.SummaryDataset("summary.safetensors")[0]
        >>> inputs.shape, targets.shape
        (torch.Size([10]), torch.Size([10, 60]))
    """

    def __init__(
        self,
        summary: SummarySource,
        numbering: Mapping[Any, int] | None = None,
        tokens: int | None = None,
        sparse: bool = False,
    ) -> None:
        self.summary = summary = as_summary(summary)
        self._rows = summary.in_rows(summary.recipe.context).to("cpu", torch.float32)
        self._used = torch.nonzero(self._rows.lengths > (self._rows.tokens is None))[:, 0]
        numbers, most = Numbering.of(numbering, summary.vocabulary)
        self._numbers, self.tokens = torch.from_numpy(numbers), tokens or most
        require(
            numbers.max() < self.tokens,
            f"numbering must lie from 0 to {self.tokens - 1}, the model's last output.",
        )
        require(
            not sparse or (summary.top and len(set(numbers)) == len(numbers)),
            "sparse needs a summary with sparse targets, and a number of its own for each id.",
        )
        self._sparse = sparse

    def __len__(self) -> int:
        return len(self._used)

    def __getitem__(self, index: int) -> tuple[Tensor, Any]:
        rows, row = self._rows, int(self._used[index])
        if self._sparse and isinstance(rows.targets, SparseTargets):
            used = torch.arange(rows.size.length)[:, None] < rows.lengths[row]
            top = self._numbers[rows.targets.tokens[row]], rows.targets.probabilities[row] * used
            return self._numbers[rows.inputs()[row]], top
        chances = rows.distributions_of(row)
        chances[rows.lengths[row] :] = 0
        chances = chances.new_zeros(len(chances), self.tokens).index_add_(1, self._numbers, chances)
        if rows.tokens is None:
            return chances[:-1], chances[1:]
        return self._numbers[rows.tokens[row]], chances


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
