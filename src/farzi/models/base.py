"""The interface of every teacher and student."""

import torch
from torch import nn

from farzi.models.architecture import Architecture


class SequenceModel(nn.Module):
    """Maps embedded inputs (batch, length, width) to hidden states of the same shape.

    One matrix, `embedding`, reads tokens and scores them: a distribution `x` is read as
    `x @ embedding`, and a hidden state `h` scores tokens as `h @ embedding.T`. A hidden state
    depends on its own and earlier positions only. Padding goes on the right, so it needs no mask
    and no row of `embedding`.
    """

    def __init__(self, architecture: Architecture, vocabulary: int, context: int) -> None:
        super().__init__()
        self.context = context
        self.embedding = nn.Parameter(0.02 * torch.randn(vocabulary, architecture.width))
