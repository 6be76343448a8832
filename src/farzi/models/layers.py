"""Layers that the models share. All are smooth, which keeps meta-gradients small."""

import torch
from torch import Tensor, nn


class Dropout(nn.Module):
    """Dropout with four draws from each random word: on a CPU, drawing is most of the cost."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.dropped = min(round(rate * 2**16), 2**16 - 1)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.dropped:
            return x
        words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64, device=x.device)
        draws = words.random_(-(2**63), None).view(torch.int16)[: x.numel()].view(x.shape)
        kept = (draws >= self.dropped - 2**15).to(x.dtype)
        return x * kept.mul_(2**16 / (2**16 - self.dropped))


class FeedForward(nn.Module):
    """A residual two-layer network, applied at each position."""

    def __init__(self, width: int, inner: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, inner)
        self.contract = nn.Linear(inner, width)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.contract(nn.functional.silu(self.expand(self.norm(x))))
        return x + self.dropout.forward(change)
