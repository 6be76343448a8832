"""Several models' scores as one: the mean of their log-probabilities, which may be capped."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from farzi.losses.logits import DenseLogits, LinearLogits, Logits
from farzi.losses.precision import product

_LEAST_KEPT = 0.25  # Any more that a cap removes is shared out evenly.


@dataclass(frozen=True)
class CappedLogits(Logits):
    """The capped mean of models with linear heads, whose states lie side by side."""

    tables: Sequence[Tensor]  # each (width, tokens)
    shares: Sequence[float]
    slack: float

    def cross_entropy(self, targets: Tensor, weight: Tensor) -> Tensor:
        """Use ordinary operations."""
        return DenseLogits(self.dense(), None).cross_entropy(targets, weight)

    def plain(self) -> Self:
        """Return it as it is."""
        return self

    def dense(self) -> Tensor:
        """Multiply each model's factors out, and combine them."""
        parts = self.states.split([len(table) for table in self.tables], dim=1)
        index, offset, _ = self.columns or (slice(None), None, 0)
        pairs = zip(parts, self.tables, strict=True)
        logits = (product(part.contiguous(), table.T[index].T) for part, table in pairs)
        shifted = logits if offset is None else (each.add_(offset) for each in logits)
        return _combined(shifted, self.shares, self.slack)

    def uncapped(self) -> LinearLogits:
        """Return the mean alone, which is a product."""
        tables = [share * table for table, share in zip(self.tables, self.shares, strict=True)]
        return LinearLogits(self.states, None, torch.cat(tables).T.contiguous())


def mean_logits(members: Sequence[Logits], weights: Sequence[float], slack: float | None) -> Logits:
    """Take a weighted mean of log-probabilities, but no more than `slack` above the least of them.

    It is right up to a constant for each position.
    """
    plain, shares = [member.plain() for member in members], [w / sum(weights) for w in weights]
    linear = [member for member in plain if isinstance(member, LinearLogits)]
    if len(linear) < len(plain):
        return DenseLogits(_combined((x.dense().float() for x in plain), shares, slack), None)
    states = torch.cat([member.states.float() for member in linear], dim=1)
    capped = CappedLogits(
        states, None, [x.weight.detach().float().T for x in linear], shares, slack or 0.0
    )
    return capped.uncapped() if slack is None else capped


def average(members: Sequence[Logits]) -> LinearLogits | None:
    """Return one model with the mean of the members' directions, if they score by angles alone."""
    alike = [x for x in members if isinstance(x, LinearLogits) and x.unit_rows]
    if len(alike) < max(len(members), 2) or len({x.weight.shape for x in alike}) > 1:
        return None
    states = torch.stack([x.states for x in alike])
    return replace(
        alike[0],
        states=normalize(states.mean(dim=0), dim=1) * states[0].norm(dim=1, keepdim=True),
        weight=torch.stack([normalize(x.weight.detach(), dim=1) for x in alike]).mean(dim=0),
        bias=torch.stack([x.bias.detach() for x in alike if x.bias is not None]).mean(dim=0),
    ).plain()


def _combined(members: Iterable[Tensor], shares: Sequence[float], slack: float | None) -> Tensor:
    logs = (member.log_softmax(dim=1) for member in members)
    least = next(logs)
    mean = shares[0] * least
    for each, share in zip(logs, shares[1:], strict=True):
        mean.add_(each, alpha=share)
        least.clamp_max_(each)
    if slack is None:
        return mean
    # Where the models share little, normalising would lift that little far above its cap.
    kept = torch.exp(mean.clamp_max_(least.add_(slack)), out=least).sum(dim=1, keepdim=True)
    rows = (kept[:, 0] < _LEAST_KEPT).nonzero()[:, 0]
    mean[rows] = (least[rows] + (_LEAST_KEPT - kept[rows]) / mean.shape[1]).log()
    return mean
