"""The outer step that every contender takes: a summary, a SASRec student, and a real batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn.functional import cross_entropy

from farzi.engine.layout import Weights
from farzi.models.architecture import Architecture
from farzi.models.builtin import SASRec
from farzi.runtime.devices import CPU, seeded
from farzi.summary.summary import Summary

LR, BETA1, BETA2, EPS = 0.01, 0.9, 0.999, 1e-8
RANK = 8
WIDTH = 32


class Shape(NamedTuple):
    """The size and the form of a benchmark's summary, and the size of its vocabulary."""

    sequences: int
    length: int
    vocabulary: int
    form: str = "tied"

    def __str__(self) -> str:
        return f"{self.form.title()}, {self.sequences}x{self.length}, {self.vocabulary:,} items"


@dataclass
class Problem:
    """A student, a random summary and a real batch, which are the same for every contender."""

    shape: Shape
    device: torch.device
    dtype: torch.dtype = torch.float32
    dropout: float = Architecture.dropout

    def __post_init__(self) -> None:
        sequences, length, vocabulary, form = self.shape
        generator = torch.Generator().manual_seed(0)
        with seeded(0, CPU):
            architecture = Architecture(width=WIDTH, dropout=self.dropout)
            self.model = SASRec(architecture, vocabulary, length - (form == "tied"))
        self.model.to(self.device, self.dtype)
        self.weights = {name: tensor.detach() for name, tensor in self.model.named_parameters()}
        latent, decoder = (
            torch.randn(size, generator=generator).to(self.device, self.dtype).requires_grad_()
            for size in ((sequences, length, RANK), (RANK, vocabulary))
        )
        self.real, tokens = (
            torch.randint(vocabulary, size, generator=generator).to(self.device)
            for size in ((8, min(length, 50)), (sequences, length))
        )
        lengths = torch.full((sequences,), length, device=self.device)
        self.summary = Summary(latent, decoder, lengths, None if form == "tied" else tokens)

    def encode(self, weights: Weights, inputs: Tensor) -> Tensor:
        """Return the hidden states for embedded inputs."""
        hidden: Tensor = functional_call(self.model, weights, (inputs,))
        return hidden

    def distributions(self) -> Tensor:
        """Return the summary's distributions, which are differentiable for its factors."""
        return (self.summary.latent @ self.summary.decoder).softmax(dim=-1)

    def usual_loss(self) -> Callable[[Weights], Tensor]:
        """Return the inner loss as PyTorch's users write it, with its inputs sliced once."""
        distributions, tokens = self.distributions(), self.summary.tokens
        mixtures = distributions[:, :-1].contiguous() if tokens is None else None
        targets = (distributions[:, 1:] if tokens is None else distributions).flatten(0, 1)

        def loss(weights: Weights) -> Tensor:
            table = weights["embedding"]
            hidden = self.encode(weights, table[tokens] if mixtures is None else mixtures @ table)
            return cross_entropy(hidden.flatten(0, 1) @ table.T, targets)

        return loss

    def tuned_loss(self) -> Callable[[Weights], Tensor]:
        """Return the same loss as `logsumexp(hEᵀ) - h·(XE)`, which needs fewer dense tensors."""
        distributions, tokens = self.distributions(), self.summary.tokens

        def loss(weights: Weights) -> Tensor:
            table = weights["embedding"]
            mixed = distributions @ table
            inputs, targets = (
                (mixed[:, :-1], mixed[:, 1:]) if tokens is None else (table[tokens], mixed)
            )
            hidden = self.encode(weights, inputs)
            return ((hidden @ table.T).logsumexp(dim=-1) - (hidden * targets).sum(dim=-1)).mean()

        return loss

    def meta_gradient(self, trained: Weights) -> Tensor:
        """Return the gradient of the trained student's real loss for the summary's factors."""
        real = self.real
        hidden = self.encode(trained, trained["embedding"][real[:, :-1]]).flatten(0, 1)
        loss = cross_entropy(hidden @ trained["embedding"].T, real[:, 1:].ravel())
        gradients = torch.autograd.grad(loss, [self.summary.latent, self.summary.decoder])
        return torch.cat([gradient.ravel() for gradient in gradients])
