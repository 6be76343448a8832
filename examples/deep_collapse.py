"""Gradient descent finds a low-rank solution that is better than deep neural collapse.

    python -m examples.deep_collapse

The deep unconstrained-features model (DUFM) is a ReLU network with no biases whose inputs are free
parameters too. After "Neural Collapse vs. Low-Rank Bias: Is Deep Neural Collapse Really Optimal?"
(NeurIPS 2024). Samples are rows here.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

import farzi

Solution = list[Tensor]
"""The free features (samples, width), then each layer's weight (outputs, inputs)."""


@dataclass(frozen=True)
class Problem:
    """A deep ReLU network with free inputs, a squared loss and weight decay."""

    classes: int = 10
    layers: int = 4
    per_class: int = 50
    decay: float = 0.004

    @property
    def labels(self) -> Tensor:
        """Return the class of each free input."""
        return torch.arange(self.classes).repeat_interleave(self.per_class)

    def inputs(self, solution: Solution) -> list[Tensor]:
        """Return what each layer is given."""
        inputs = solution[:1]
        for weight in solution[1:-1]:
            inputs.append((inputs[-1] @ weight.T).relu())
        return inputs

    def loss(self, solution: Solution) -> Tensor:
        """Return the regularised loss."""
        errors = self.inputs(solution)[-1] @ solution[-1].T - torch.eye(self.classes)[self.labels]
        penalty = torch.stack([matrix.square().sum() for matrix in solution]).sum()
        return (errors.square().sum() / len(errors) + self.decay * penalty) / 2

    def measures(self, solution: Solution) -> list[farzi.Collapse]:
        """Return the collapse measures of each layer."""
        layers = zip(self.inputs(solution), solution[1:], strict=True)
        return [farzi.measure_collapse(inputs, self.labels, weight) for inputs, weight in layers]

    def train(self, seed: int, steps: int = 20_000, width: int = 30, lr: float = 0.5) -> Solution:
        """Return the solution that gradient descent finds from a random start."""
        random = torch.Generator().manual_seed(seed)
        solution = [torch.randn(len(self.labels), width, generator=random)]
        for outputs in [*[width] * (self.layers - 1), self.classes]:
            solution.append(torch.randn(outputs, width, generator=random) / width**0.5)
        optimizer = torch.optim.SGD([matrix.requires_grad_() for matrix in solution], lr)
        for _ in range(steps):
            optimizer.zero_grad()
            self.loss(solution).backward()
            optimizer.step()
        return [matrix.detach() for matrix in solution]

    def collapsed(self) -> tuple[Solution, float]:
        """Return the best fully collapsed solution, and its loss by formula."""
        eye, constant = (
            torch.eye(self.classes).double(),
            self._decays * self.classes ** (self.layers + 1),
        )
        return self._best([eye] * self.layers, lambda t: 1 / (2 + 2 * t**self.layers / constant))

    def low_rank(self) -> tuple[Solution, float]:
        """Return the solution of rank r from the complete graph on r vertices, a class an edge."""
        r = math.ceil(math.sqrt(2 * self.classes))
        edges = torch.tensor(list(itertools.combinations(range(r), 2)))
        assert len(edges) == self.classes, "The classes must number r(r - 1)/2."
        incidence = torch.eye(r).double()[edges].sum(dim=1)  # (classes, r)
        left, values, right = torch.linalg.svd(incidence, full_matrices=False)
        middle = [torch.eye(r).double()] * (self.layers - 3)
        shapes = [left * values.sqrt(), right.T * values.sqrt(), *middle, 1 - 2 * incidence]
        spectrum = torch.tensor(
            [(r - 2) * (r - 3) / 2] + [r - 3] * (r - 1) + [1] * (self.classes - r)
        )
        p = math.sqrt(2) + math.sqrt((r - 1) * (r - 2))
        constant = self._decays * p**2 * r ** (self.layers - 3) * self.classes**3

        def fit(t: Tensor) -> Tensor:
            gains = 2 * spectrum**2 * t[:, None] ** self.layers / constant
            return torch.mean(1 / (1 + gains), dim=1) / 2

        return self._best(shapes, fit)

    @property
    def _decays(self) -> float:
        return self.per_class * self.decay ** (self.layers + 1)

    def _best(self, shapes: Solution, fit: Callable[[Tensor], Tensor]) -> tuple[Solution, float]:
        """Scale each matrix so that its penalty is t/2, for the best t; then solve the last one."""
        t = torch.linspace(0, 0.5, 100_001, dtype=torch.float64)  # The loss is not convex in t.
        losses = fit(t) + self.layers * t / 2
        norm = (t[losses.argmin()] / self.decay).sqrt()
        solution = [norm * m / m.norm() for m in [shapes[0][self.labels], *shapes[1:]]]
        means = self.inputs([*solution, torch.empty(0)])[-1][:: self.per_class]
        gram = means.T @ means + self.classes * self.decay * torch.eye(self.classes).double()
        return [*solution, means @ gram.inverse()], float(losses.min())


def table(problem: Problem, seeds: range) -> str:
    """Compare both closed forms with a trained solution for each seed, as Markdown."""
    solutions = {
        "Full collapse": problem.collapsed()[0],
        "Low rank, by formula": problem.low_rank()[0],
    }
    solutions |= {f"Gradient descent, seed {seed}": problem.train(seed) for seed in seeds}
    lines = ["| Solution | Loss | Rank at each layer | Last DNC1 | Last DNC2 |", "| --- " * 5 + "|"]
    for name, solution in solutions.items():
        layers = problem.measures(solution)
        ranks = ", ".join(str(layer.effective_rank) for layer in layers)
        last = f"{layers[-1].dnc1:.0e} | {layers[-1].dnc2:.2f}"
        lines.append(f"| {name} | {problem.loss(solution):.4f} | {ranks} | {last} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table(Problem(), range(3)))
