"""Recurrent models."""

from torch import Tensor, nn

from farzi.models.architecture import Architecture
from farzi.models.base import SequenceModel
from farzi.models.layers import Dropout


class GRU4Rec(SequenceModel):
    """Hidasi et al.'s gated recurrent recommender, trained with full cross-entropy."""

    cell: type[nn.GRU | nn.RNN] = nn.GRU

    def __init__(self, architecture: Architecture, vocabulary: int, context: int) -> None:
        super().__init__(architecture, vocabulary, context)
        width = architecture.width
        self.dropout = Dropout(architecture.dropout)
        self.recurrence = self.cell(width, width, architecture.layers, batch_first=True)
        self.output = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, inputs: Tensor) -> Tensor:
        states, _ = self.recurrence(self.dropout(inputs * inputs.shape[-1] ** 0.5))
        hidden: Tensor = self.norm(self.output(self.dropout(states)))
        return hidden


class RNN(GRU4Rec):
    """An Elman network: GRU4Rec's layout with no gates."""

    cell = nn.RNN
