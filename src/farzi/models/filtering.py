"""FMLP: learned filters in place of attention."""

import torch
from torch import Tensor, nn

from farzi.models.architecture import Architecture
from farzi.models.base import SequenceModel
from farzi.models.layers import Dropout, FeedForward


class CausalFilter(nn.Module):
    """A residual convolution of each channel over time, by FFT.

    The published filter is circular, so a loss at every position would see its own target. Padding
    to twice the length makes it causal.
    """

    def __init__(self, width: int, context: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.taps = nn.Parameter(0.02 * torch.randn(width, context))
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        length = x.shape[1]
        signal = torch.fft.rfft(self.norm(x).mT, n=2 * length)  # (batch, width, frequencies)
        response = torch.fft.rfft(self.taps[:, :length], n=2 * length)
        filtered = torch.fft.irfft(signal * response, n=2 * length)[..., :length]
        return x + self.dropout.forward(filtered.mT)


class FMLP(SequenceModel):
    """Zhou et al.'s filter-enhanced MLP. Its filter knows each input's age, so it needs no
    position embeddings.
    """

    def __init__(self, architecture: Architecture, vocabulary: int, context: int) -> None:
        super().__init__(architecture, vocabulary, context)
        width, dropout = architecture.width, architecture.dropout
        self.dropout = Dropout(dropout)
        self.blocks = nn.Sequential()
        for _ in range(architecture.layers):
            self.blocks.append(CausalFilter(width, context, dropout))
            self.blocks.append(FeedForward(width, 4 * width, dropout))
        self.norm = nn.LayerNorm(width)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden: Tensor = self.norm(self.blocks(self.dropout(inputs * inputs.shape[-1] ** 0.5)))
        return hidden
