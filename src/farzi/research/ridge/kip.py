"""The baseline: kernel inducing points (Nguyen, Chen and Lee, 2021), by gradient descent."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from farzi.config.ridge import Kip
from farzi.research.ridge import algebra
from farzi.research.ridge.features import Network
from farzi.research.ridge.problem import Distilled, Problem
from farzi.scoring.metrics import Floats


def kip_steps(problem: Problem, per_class: int, settings: Kip, seed: int) -> Iterator[Floats]:
    """Yield the inputs at the start, which are real samples, and after each step.

    A step solves for the best labels on a batch of real samples, then moves the inputs to lower
    that batch's squared error.
    """
    assert isinstance(problem.features, Network)
    random, network = np.random.default_rng(seed), _TorchNetwork(problem.features)
    x = torch.tensor(problem.x[problem.sample(per_class, random)], dtype=torch.float32)
    optimizer = torch.optim.Adam([x.requires_grad_()], lr=settings.lr * float(x.detach().std()))
    yield x.detach().double().numpy()
    for _ in range(settings.steps):
        rows = random.choice(len(problem.x), min(settings.batch, len(problem.x)), replace=False)
        real = network(torch.from_numpy(problem.x[rows]).float())
        targets = torch.eye(problem.classes)[problem.y[rows]]
        own = network(x)
        gram = (own @ own.T).double()
        gram = gram + settings.ridge * gram.detach().diag().mean() * torch.eye(len(gram))
        with torch.no_grad():
            labels = gram @ _coefficients(real @ own.T, targets)
        weights = own.T @ torch.linalg.solve(gram, labels).float()
        optimizer.zero_grad()
        (real @ weights - targets).square().mean().backward()
        optimizer.step()
        yield x.detach().double().numpy()


def labelled(problem: Problem, x: Floats, settings: Kip) -> Distilled:
    """Return these inputs with the labels that are best for all the training data."""
    own = problem.features(x)
    alpha = settings.ridge * float(np.mean(np.sum(own**2, axis=1)))
    basis = np.linalg.qr(own.T)[0]
    inside = algebra.Moments(
        basis.T @ problem.moments.gram @ basis, basis.T @ problem.moments.cross
    )
    (weights,) = inside.fits([problem.alpha])
    return Distilled(x, algebra.labels_for(own, basis @ weights, alpha), alpha)


def _coefficients(kernel: Tensor, targets: Tensor) -> Tensor:
    """The least-squares solution of `kernel @ c = targets`."""
    kernel = kernel.double()
    normal = kernel.T @ kernel
    normal.diagonal().add_(1e-12 * normal.trace())
    solution: Tensor = torch.linalg.solve(normal, kernel.T @ targets.double())
    return solution


class _TorchNetwork:
    """A `Network` that can be differentiated."""

    def __init__(self, network: Network) -> None:
        self._layers = [
            (layer, torch.tensor(layer.matrix).float(), torch.tensor(layer.bias).float())
            for layer in network.layers
        ]

    def __call__(self, x: Tensor) -> Tensor:
        for layer, matrix, bias in self._layers:
            x = x @ matrix + bias
            if layer.activation == "cosine":
                x = layer.constant * x.cos()
            elif layer.activation == "leaky-relu":
                x = torch.nn.functional.leaky_relu(x, layer.constant)
        return x
