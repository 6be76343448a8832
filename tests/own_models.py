"""Modules as users write them. None knows anything of Farzi, and each takes `tokens`."""

from types import SimpleNamespace

import torch
from torch import nn

WIDTH = 16


class Plain(nn.Module):
    def __init__(self, tokens, dropout=0.0):
        super().__init__()
        self.embedding = nn.Embedding(tokens, WIDTH)
        self.dropout = nn.Dropout(dropout)
        self.recurrence = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.output = nn.Linear(WIDTH, tokens)

    def states(self, tokens):
        return self.recurrence(self.dropout(self.embedding(tokens)))[0]

    def forward(self, tokens):
        return self.output(self.states(tokens))


class Tied(Plain):
    def forward(self, tokens):
        return self.states(tokens) @ self.embedding.weight.T


class Wrapped(Plain):
    def forward(self, tokens):
        return SimpleNamespace(logits=super().forward(tokens))


class Padded(Plain):
    """Token 0 is padding, which is ruled out, and there are spare rows."""

    def __init__(self, tokens):
        super().__init__(tokens + 5)
        self.embedding = nn.Embedding(tokens + 5, WIDTH, padding_idx=0)

    def forward(self, tokens):
        logits = super().forward(tokens)
        logits[..., 0] = -torch.inf
        return logits


class Capped(Plain):
    """Its last step is no linear layer, though at the start it is very nearly one."""

    def forward(self, tokens):
        return 30 * torch.tanh(super().forward(tokens) / 30)


class Normalised(Plain):
    def __init__(self, tokens):
        super().__init__(tokens)
        self.norm = nn.BatchNorm1d(WIDTH)

    def states(self, tokens):
        return self.norm(super().states(tokens).mT).mT


class Frozen(Plain):
    def __init__(self, tokens):
        super().__init__(tokens)
        self.embedding.requires_grad_(False)


class Attending(nn.Module):
    """It reads at most six positions."""

    def __init__(self, tokens, causal=True):
        super().__init__()
        self.embedding, self.positions = nn.Embedding(tokens, WIDTH), nn.Embedding(6, WIDTH)
        self.block = nn.TransformerEncoderLayer(WIDTH, 2, 32, 0.1, batch_first=True)
        self.output, self.causal = nn.Linear(WIDTH, tokens), causal

    def forward(self, tokens):
        length = tokens.shape[1]
        mask = nn.Transformer.generate_square_subsequent_mask(length) if self.causal else None
        inputs = self.embedding(tokens) + self.positions(torch.arange(length))
        return self.output(self.block(inputs, mask))


class Indexing(nn.Module):
    """It has no `nn.Embedding` and no head."""

    def __init__(self, tokens):
        super().__init__()
        self.table = nn.Parameter(torch.zeros(tokens, tokens))

    def forward(self, tokens):
        return 4 * self.table[tokens]


def lazy(tokens):
    return nn.Sequential(nn.Embedding(tokens, WIDTH), nn.LazyLinear(tokens))


def doubled(tokens):
    return Plain(tokens).double()


SOUND = [
    Plain,
    Tied,
    Wrapped,
    Padded,
    Capped,
    Normalised,
    Frozen,
    Attending,
    Indexing,
    lazy,
    doubled,
]
NUMBERING = {f"i{item}": 60 - item for item in range(60)}
"""The test log's ids, numbered from 1 and backwards."""


def trained(make, log_file, steps=120):
    """Train by a loop of its own, on all but the last two events of each user."""
    sequences = {}
    for line in log_file.read_text().splitlines()[1:]:
        user, item, _ = line.split(",")
        sequences.setdefault(user, []).append(NUMBERING[item])
    pairs = torch.tensor(
        [row[n : n + 3] for row in sequences.values() for n in range(len(row) - 4)]
    )
    torch.manual_seed(0)
    model = make(61)
    model(pairs[:2])
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(steps):
        batch = pairs[torch.randint(len(pairs), (128,))]
        output = model(batch[:, :-1])
        optimizer.zero_grad()
        nn.functional.cross_entropy(getattr(output, "logits", output).mT, batch[:, 1:]).backward()
        optimizer.step()
    return model
