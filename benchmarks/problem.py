"""The outer step that every contender takes: a tied summary, a SASRec student, and a real batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from farzi.engine.layout import Weights
from farzi.models.architecture import Architecture
from farzi.models.registry import build_model
from farzi.synthesis.summary import Summary
from farzi.training.lessons import encode, encode_tokens

LR = 0.01
RANK = 8
WIDTH = 32


class Shape(NamedTuple):
    sequences: int
    length: int
    vocabulary: int

    def __str__(self) -> str:
        return f"{self.sequences}x{self.length}, {self.vocabulary:,} items"


@dataclass
class Problem:
    shape: Shape
    device: torch.device
    dtype: torch.dtype = torch.float32

    def __post_init__(self) -> None:
        sequences, length, vocabulary = self.shape
        generator = torch.Generator().manual_seed(0)
        self.model = build_model(Architecture(width=WIDTH), vocabulary, length - 1, seed=0)
        self.model.to(self.device, self.dtype)
        self.weights = {name: tensor.detach() for name, tensor in self.model.named_parameters()}
        latent, decoder = (
            torch.randn(size, generator=generator).to(self.device, self.dtype).requires_grad_()
            for size in ((sequences, length, RANK), (RANK, vocabulary))
        )
        self.summary = Summary(
            latent, decoder, torch.full((sequences,), length, device=self.device)
        )
        self._real = torch.randint(vocabulary, (8, min(length, 50)), generator=generator)

    def distributions(self) -> Tensor:
        return (self.summary.latent @ self.summary.decoder).softmax(dim=-1)

    def usual_loss(self) -> Callable[[Weights], Tensor]:
        """The inner loss as PyTorch's users write it. Its inputs are sliced once, not each step."""
        distributions = self.distributions()
        inputs, targets = distributions[:, :-1].contiguous(), distributions[:, 1:].flatten(0, 1)

        def loss(weights: Weights) -> Tensor:
            hidden = encode(self.model, weights, inputs @ weights["embedding"])
            return cross_entropy(hidden.flatten(0, 1) @ weights["embedding"].T, targets)

        return loss

    def tuned_loss(self) -> Callable[[Weights], Tensor]:
        """The same loss as `logsumexp(hEᵀ) - h·(XE)`, which needs fewer dense tensors."""
        distributions = self.distributions()

        def loss(weights: Weights) -> Tensor:
            mixed = distributions @ weights["embedding"]
            hidden = encode(self.model, weights, mixed[:, :-1])
            normalizer = (hidden @ weights["embedding"].T).logsumexp(dim=-1)
            return (normalizer - (hidden * mixed[:, 1:]).sum(dim=-1)).mean()

        return loss

    def meta_gradient(self, trained: Weights) -> Tensor:
        real = self._real.to(self.device)
        hidden = encode_tokens(self.model, trained, real[:, :-1]).flatten(0, 1)
        loss = cross_entropy(hidden @ trained["embedding"].T, real[:, 1:].ravel())
        gradients = torch.autograd.grad(loss, [self.summary.latent, self.summary.decoder])
        return torch.cat([gradient.ravel() for gradient in gradients])
