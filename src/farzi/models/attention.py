"""Causal self-attention models."""

import torch
from torch import Tensor, nn

from farzi.models.architecture import Architecture
from farzi.models.base import SequenceModel
from farzi.models.layers import Dropout, FeedForward


class SelfAttention(nn.Module):
    """Residual causal attention, written out because the fused kernels differentiate only once."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        # A bias on the keys has no effect, and Adam would turn its rounding errors into steps.
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.output = nn.Linear(width, width)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        batch, length, _ = x.shape
        projected = self.project(self.norm(x)).view(batch, length, 3, self.heads, -1)
        query, key, value = (  # each (batch * heads, length, width / heads)
            part.transpose(1, 2).flatten(0, 1) for part in projected.unbind(2)
        )
        future = x.new_full((length, length), -torch.inf).triu_(1)
        scores = torch.baddbmm(future, query * query.shape[-1] ** -0.5, key.mT)
        mixed = (scores.softmax(dim=-1) @ value).view(batch, self.heads, length, -1)
        return x + self.dropout.forward(self.output(mixed.transpose(1, 2).reshape(x.shape)))


class SASRec(SequenceModel):
    """Kang and McAuley's self-attentive recommender, trained with full cross-entropy."""

    expansion = 1

    def __init__(self, architecture: Architecture, vocabulary: int, context: int) -> None:
        super().__init__(architecture, vocabulary, context)
        width, dropout = architecture.width, architecture.dropout
        self.positions = nn.Parameter(torch.zeros(context, width))
        self.dropout = Dropout(dropout)
        self.blocks = nn.Sequential()
        for _ in range(architecture.layers):
            self.blocks.append(SelfAttention(width, architecture.heads, dropout))
            self.blocks.append(FeedForward(width, self.expansion * width, dropout))
        self.norm = nn.LayerNorm(width)

    def forward(self, inputs: Tensor) -> Tensor:
        _, length, width = inputs.shape
        x = self.dropout(inputs * width**0.5 + self.positions[:length])
        hidden: Tensor = self.norm(self.blocks(x))
        return hidden


class Transformer(SASRec):
    """A decoder-only language model: SASRec's layout with the usual wider feed-forward layer."""

    expansion = 4
