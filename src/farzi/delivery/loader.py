"""A summary as a PyTorch dataset, with its loss."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from farzi.errors import require
from farzi.synthesis.storage import load_summary
from farzi.synthesis.summary import Summary


class SummaryDataset(Dataset[tuple[Tensor, Tensor]]):
    """Pairs `(inputs, targets)` for a model that predicts the next token at every position.

    `targets` is (length, tokens): one distribution a position, and zeros where the position is
    padding, which is on the right. `inputs` is (length,) token numbers for a labelled summary. For
    a tied one it is (length, tokens) distributions, to be read as `inputs @ embedding.weight`.

    Args:
        summary: a summary, or the path of one.
        numbering: your model's number for each of your ids, and for each special token by its
            name. By default, a token's number is its place in `summary.vocabulary`.
        tokens: your model's number of outputs; by default, one more than the highest number.
    """

    def __init__(
        self,
        summary: Summary | str | PathLike[str],
        numbering: Mapping[Any, int] | None = None,
        tokens: int | None = None,
    ) -> None:
        self.summary = summary if isinstance(summary, Summary) else load_summary(summary)
        self._rows = self.summary.in_rows(self.summary.recipe.context).to("cpu", torch.float32)
        self._used = torch.nonzero(self._rows.lengths > (self._rows.tokens is None))[:, 0]
        names = self.summary.token_names()
        known = {str(key): int(number) for key, number in (numbering or {}).items()}
        known = known or {name: number for number, name in enumerate(names)}
        missing = [name for name in names if name not in known]
        require(not missing, f"numbering lacks {len(missing):,} ids, such as {missing[:3]}.")
        self._numbers = torch.tensor([known[name] for name in names])
        self.tokens = tokens or max(known.values()) + 1
        require(
            0 <= self._numbers.min() <= self._numbers.max() < self.tokens,
            f"numbering must lie from 0 to {self.tokens - 1}, the model's last output.",
        )

    def __len__(self) -> int:
        return len(self._used)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        rows, row = self._rows, self._used[index]
        chances = (rows.latent[row] @ rows.decoder / rows.temperature).softmax(dim=-1)
        chances[rows.lengths[row] :] = 0
        chances = chances.new_zeros(len(chances), self.tokens).index_add_(1, self._numbers, chances)
        if rows.tokens is None:
            return chances[:-1], chances[1:]
        return self._numbers[rows.tokens[row].long()], chances


def summary_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean cross-entropy over the positions in use. Both are (batch, length, tokens)."""
    require(
        logits.shape == targets.shape,
        f"logits are {tuple(logits.shape)} but targets are {tuple(targets.shape)}: score every "
        "position, and give SummaryDataset your model's number of tokens.",
    )
    # A model may rule out its padding token with a logit of minus infinity.
    log_chances = logits.log_softmax(dim=-1).masked_fill(targets == 0, 0)
    return -(log_chances * targets).sum() / targets.sum()
