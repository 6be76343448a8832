"""The built-in models, and the base class of those that tie their embeddings.

All their layers are smooth, which keeps meta-gradients small.
"""

import torch
from torch import Tensor, nn

from farzi.losses.precision import rounded
from farzi.models.architecture import Architecture


class SequenceModel(nn.Module):
    """A model that maps embedded inputs (batch, length, width) to hidden states of that shape.

    Any module can be a teacher or a student. Subclass this one if yours should tie its embeddings
    and take its width, depth, dropout and context from Farzi's settings.

    One matrix, `embedding`, reads tokens and scores them: a distribution `x` is read as
    `x @ embedding`, and a hidden state `h` scores tokens as `h @ embedding.T`. A hidden state
    depends on its own and earlier positions only. Padding goes on the right, so it needs no mask
    and no row of `embedding`.
    """

    def __init__(self, architecture: Architecture, vocabulary: int, context: int) -> None:
        super().__init__()
        self.context = context
        self.embedding = nn.Parameter(0.02 * torch.randn(vocabulary, architecture.width))


class Dropout(nn.Module):
    """Dropout with four draws from each random word: on a CPU, drawing is most of the cost."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.p = rate

    def forward(self, x: Tensor) -> Tensor:
        """Zero each element with probability `p` while training, and scale the others up."""
        dropped = min(round(self.p * 2**16), 2**16 - 1)
        if not self.training or not dropped:
            return x
        words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64, device=x.device)
        draws = words.random_(-(2**63), None).view(torch.int16)[: x.numel()].view(x.shape)
        return x * (draws >= dropped - 2**15).to(x.dtype).mul_(2**16 / (2**16 - dropped))


class FeedForward(nn.Module):
    """A residual two-layer network, applied at each position."""

    def __init__(self, width: int, inner: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, inner)
        self.contract = nn.Linear(inner, width)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        """Add the network's output to `x`."""
        with rounded(x.flatten(0, -2)):
            change: Tensor = self.contract(nn.functional.silu(self.expand(self.norm(x))))
        return x + self.dropout.forward(change.to(x.dtype))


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
        """Add to each position what it attends to among the earlier ones."""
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
        """Map embedded inputs to hidden states."""
        _, length, width = inputs.shape
        x = self.dropout(inputs * width**0.5 + self.positions[:length])
        hidden: Tensor = self.norm(self.blocks(x))
        return hidden


class Transformer(SASRec):
    """A decoder-only language model: SASRec's layout with the usual wider feed-forward layer."""

    expansion = 4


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
        """Map embedded inputs to hidden states."""
        states, _ = self.recurrence(self.dropout(inputs * inputs.shape[-1] ** 0.5))
        hidden: Tensor = self.norm(self.output(self.dropout(states)))
        return hidden


class RNN(GRU4Rec):
    """An Elman network: GRU4Rec's layout with no gates."""

    cell = nn.RNN


class CausalFilter(nn.Module):
    """A residual convolution of each channel over time.

    The published filter is circular, so a loss at every position would see its own target. This one
    is causal.
    """

    def __init__(self, width: int, context: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.taps = nn.Parameter(0.02 * torch.randn(width, context))
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        """Add the filtered channels to `x`."""
        length = x.shape[1]
        taps = nn.functional.pad(self.taps[:, :length], (length - 1, 0))
        weights = taps.unfold(1, length, 1).flip(1)  # (width, input's place, output's place)
        filtered = self.norm(x).permute(2, 0, 1).contiguous() @ weights
        filtered = filtered.flatten().view_as(filtered)  # This makes its gradient contiguous too.
        return x + self.dropout.forward(filtered.permute(1, 2, 0).contiguous())


class FMLP(SequenceModel):
    """Zhou et al.'s filter-enhanced MLP.

    Its filter knows each input's age, so it needs no position embeddings.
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
        """Map embedded inputs to hidden states."""
        hidden: Tensor = self.norm(self.blocks(self.dropout(inputs * inputs.shape[-1] ** 0.5)))
        return hidden


class Cosine(FMLP):
    """FMLP over a fading mean of its inputs, which scores tokens by the angle to their embeddings.

    With embeddings of one length (Gupta et al.'s NISER), a rare token cannot be scored far too
    high, and the mean favours the tokens just seen. It suits short visits with many repeats.
    """

    def __init__(self, architecture: Architecture, vocabulary: int, context: int) -> None:
        super().__init__(architecture, vocabulary, context)
        self.embedding = nn.Parameter(0.05 * torch.randn(vocabulary, architecture.width))
        self.bias = nn.Parameter(torch.zeros(vocabulary))
        self.sharpness = nn.Buffer(torch.tensor(10.0))
        """This is the logit of a token whose embedding points just as the hidden state does."""
        ages = torch.arange(context)
        self.fading = nn.Parameter(-0.3 * ages - 0.5 * (ages > 0))
        self.norm = nn.Identity()  # type: ignore[assignment]

    def forward(self, inputs: Tensor) -> Tensor:
        """Map embedded inputs to hidden states."""
        _, length, width = inputs.shape
        places = torch.arange(length, device=inputs.device)
        ages = places[:, None] - places
        shares = self.fading[ages.clamp_min(0)].masked_fill(ages < 0, -torch.inf).softmax(dim=-1)
        x = shares @ self.dropout(nn.functional.normalize(inputs, dim=-1) * width**0.5)
        return self.sharpness * nn.functional.normalize(self.blocks(x), dim=-1)


class GRU(nn.Module):
    """An ordinary GRU, with an output layer of its own.

    It stands for a user's model: it is made of stock layers, maps tokens to logits, and is run
    through the same interface. Unlike the tied models, it learns to read only the tokens that it
    has had as inputs.
    """

    def __init__(self, architecture: Architecture, vocabulary: int, context: int) -> None:
        super().__init__()
        width = architecture.width
        self.embedding = nn.Embedding(vocabulary, width)
        nn.init.normal_(self.embedding.weight, std=0.02)
        self.dropout = Dropout(architecture.dropout)
        self.recurrence = nn.GRU(width, width, architecture.layers, batch_first=True)
        self.norm = nn.LayerNorm(width)
        self.output = nn.Linear(width, vocabulary, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map tokens (batch, length) to logits (batch, length, vocabulary)."""
        inputs = self.embedding(tokens) * self.embedding.embedding_dim**0.5
        states, _ = self.recurrence(self.dropout(inputs))
        logits: Tensor = self.output(self.norm(self.dropout(states)))
        return logits


class UntiedTransformer(nn.Module):
    """The layers of `Transformer`, with an output layer of its own. It is run as `GRU` is."""

    def __init__(self, architecture: Architecture, vocabulary: int, context: int) -> None:
        super().__init__()
        self.body = Transformer(architecture, vocabulary, context)
        self.output = nn.Linear(architecture.width, vocabulary, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map tokens (batch, length) to logits (batch, length, vocabulary)."""
        logits: Tensor = self.output(
            self.body(nn.functional.embedding(tokens, self.body.embedding))
        )
        return logits


SHAPED = (SequenceModel, GRU, UntiedTransformer)
"""These classes are built from an `Architecture`, a number of tokens and a context."""
