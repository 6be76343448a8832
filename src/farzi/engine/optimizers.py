"""Inner optimisers, as pure functions over one flat vector of weights.

An optimiser maps `(weights, *moments)` and a gradient to the next `(weights, *moments)`. The maps
are written with differentiable operations, so the adjoints need no second copy of the formulas.
"""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from farzi.errors import FarziError, require

Vectors = tuple[Tensor, ...]
"""These are the flat weights, followed by the optimiser's moments."""
Setting = float | Tensor
"""A setting that is a tensor can get a gradient."""
Count = int | Tensor
"""This is a step's number, counting from 1. It varies over the vector if weights were skipped."""

_FORGETS = "An optimiser with no momentum cannot be run backwards: use the checkpointed adjoint."


class Optimizer(Protocol):
    """An update rule that can be differentiated, and undone."""

    moments: ClassVar[tuple[str, ...]]

    def update(self, vectors: Vectors, gradient: Tensor, lr: Tensor, count: Count) -> Vectors:
        """Take the optimiser's `count`-th step, counting from 1."""

    def earlier_weights(self, vectors: Vectors, lr: Tensor, count: Count) -> Tensor:
        """Undo the `count`-th step on the weights."""

    def earlier_moments(self, vectors: Vectors, weights: Tensor, gradient: Tensor) -> Vectors:
        """Undo a step on the moments, given the weights and the gradient that it started from."""


@dataclass(frozen=True)
class Adam:
    """`torch.optim.Adam`, or `torch.optim.AdamW` when `decoupled`.

        m = β₁·m + (1-β₁)·g
        v = β₂·v + (1-β₂)·g²
        w = w - lr · m/(1-β₁ᵗ) / (√(v/(1-β₂ᵗ) + eps_root) + eps)

    `eps_root` bounds the derivative of the root, which tames meta-gradients.
    """

    moments: ClassVar[tuple[str, ...]] = ("exp_avg", "exp_avg_sq")
    betas: tuple[Setting, Setting] = (0.9, 0.999)
    eps: Setting = 1e-8
    eps_root: Setting = 0.0
    weight_decay: Setting = 0.0
    decoupled: bool = False

    def __post_init__(self) -> None:
        require(all(0 <= beta < 1 for beta in self.betas), "betas must lie in [0, 1).")
        require(min(self.eps, self.eps_root) >= 0, "eps and eps_root must not be negative.")

    def update(self, vectors: Vectors, gradient: Tensor, lr: Tensor, count: Count) -> Vectors:
        """Take the `count`-th step, counting from 1."""
        weights, first, second = vectors
        if not self.decoupled:
            gradient = _plus(gradient, self.weight_decay, weights)
        elif _given(self.weight_decay):
            weights = weights * (1 - lr * self.weight_decay)
        first = first.lerp(gradient, 1 - self.betas[0])
        second = second.lerp(gradient * gradient, 1 - self.betas[1])
        return weights - self._move(first, second, lr, count), first, second

    def earlier_weights(self, vectors: Vectors, lr: Tensor, count: Count) -> Tensor:
        """Add the step's move back, and undo its weight decay."""
        weights, first, second = vectors
        weights = weights + self._move(first, second, lr, count)
        return weights / (1 - lr * self.weight_decay) if self.decoupled else weights

    def earlier_moments(self, vectors: Vectors, weights: Tensor, gradient: Tensor) -> Vectors:
        """Take the gradient out of both moving averages."""
        _, first, second = vectors
        beta1, beta2 = self.betas
        if not self.decoupled:
            gradient = _plus(gradient, self.weight_decay, weights)
        require(beta1 and beta2, _FORGETS)
        first = (first - (1 - beta1) * gradient) / beta1
        second = (second - (1 - beta2) * gradient * gradient) / beta2
        return first, second.clamp_min(0)

    def _move(self, first: Tensor, second: Tensor, lr: Tensor, count: Count) -> Tensor:
        beta1, beta2 = self.betas
        variance = second / (1 - beta2**count)
        if _given(self.eps_root):
            variance = variance + self.eps_root
        # A weight that no step has touched has v = 0, where the root has no derivative.
        variance = variance.clamp_min(torch.finfo(second.dtype).tiny)
        move: Tensor = first / (variance.sqrt() + self.eps) * (lr / (1 - beta1**count))
        return move.to(first.dtype)


@dataclass(frozen=True)
class SGD:
    """`torch.optim.SGD`: `b = momentum·b + g`, then `w = w - lr·b`."""

    moments: ClassVar[tuple[str, ...]] = ("momentum_buffer",)
    momentum: Setting = 0.0
    weight_decay: Setting = 0.0

    def __post_init__(self) -> None:
        require(0 <= self.momentum < 1, "momentum must lie in [0, 1).")

    def update(self, vectors: Vectors, gradient: Tensor, lr: Tensor, count: Count) -> Vectors:
        """Take a step."""
        weights, buffer = vectors
        buffer = _plus(gradient, self.weight_decay, weights) + self.momentum * buffer
        return weights - lr * buffer, buffer

    def earlier_weights(self, vectors: Vectors, lr: Tensor, count: Count) -> Tensor:
        """Add the step's move back."""
        weights, buffer = vectors
        return weights + lr * buffer

    def earlier_moments(self, vectors: Vectors, weights: Tensor, gradient: Tensor) -> Vectors:
        """Take the gradient out of the momentum buffer."""
        gradient = _plus(gradient, self.weight_decay, weights)
        require(self.momentum, _FORGETS)
        return ((vectors[1] - gradient) / self.momentum,)


def clipped(gradient: Tensor, max_norm: Setting | None) -> Tensor:
    """Scale a gradient down to a norm, as `torch.nn.utils.clip_grad_norm_` does."""
    if max_norm is None:
        return gradient
    scale: Tensor = max_norm / (gradient.norm() + 1e-6)
    return gradient * scale.clamp_max(1)


def _given(setting: Setting) -> bool:
    """A tensor counts even when it is zero, since it may need a gradient there."""
    return isinstance(setting, Tensor) or setting != 0


def _plus(vector: Tensor, factor: Setting, other: Tensor) -> Tensor:
    return vector + factor * other if _given(factor) else vector


def build_optimizer(
    name: str,
    *,
    betas: tuple[Setting, Setting] = (0.9, 0.999),
    eps: Setting = 1e-8,
    eps_root: Setting = 0.0,
    momentum: Setting = 0.0,
    weight_decay: Setting | None = None,
) -> Optimizer:
    """Build an optimiser by name, with PyTorch's defaults."""
    if weight_decay is None:
        weight_decay = 0.01 if name == "adamw" else 0.0
    require(weight_decay >= 0, "weight_decay must not be negative.")
    if name == "sgd":
        return SGD(momentum, weight_decay)
    if name in ("adam", "adamw"):
        unwanted = momentum != 0 or getattr(momentum, "requires_grad", False)
        require(not unwanted, f"momentum belongs to sgd; for {name}, set betas.")
        return Adam(betas, eps, eps_root, weight_decay, decoupled=name == "adamw")
    raise FarziError(f"Unknown optimizer {name!r}: choose adam, adamw or sgd.")
