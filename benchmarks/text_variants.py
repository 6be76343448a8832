"""Changes to a summary of text that might teach a pretrained student more than the plain one."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

import farzi
from farzi import Summary
from farzi.data.dataset import Dataset
from farzi.engine.layout import Weights
from farzi.losses.logits import LinearLogits
from farzi.losses.top import top_cross_entropies
from farzi.models.model import Model
from farzi.runtime.devices import CPU
from farzi.summaries.sparse import SparseTargets
from farzi.training.batches import RealBatches
from farzi.training.packing import run_packed

_PUSH, _LEAST_CHANCE = 0.25, 1e-8
_RANK, _ADAPTER_RATES, _EPS_ROOT = 16, (0.003, 0.01, 0.03), 1e-10
_REAL_POSITIONS, _ROW_GRADIENTS, _OUTER_STEPS, _OUTER_RATE = 3072, 2, 4, 0.15


def with_rows(summary: Summary, rows: Tensor) -> Summary:
    """Keep only these rows."""
    assert summary.tokens is not None
    targets = summary.targets.rearranged(lambda tensor: tensor[rows])
    return replace(
        summary, targets=targets, tokens=summary.tokens[rows], lengths=summary.lengths[rows]
    )


class Variants:
    """A summary with the untouched student's last hidden states along its rows.

    Meta-gradients go through a low-rank adapter on those states, so the model's body runs once. The
    adapter reads the summary once, as the student does, and is then scored on real training text.
    """

    def __init__(self, summary: Summary, student: Model, dataset: Dataset) -> None:
        targets = summary.targets.to(CPU, torch.float32)
        assert summary.tokens is not None and isinstance(targets, SparseTargets)
        self._summary, self._targets, self._student = summary, targets, student
        logits = student.predict(summary.tokens).plain()
        assert isinstance(logits, LinearLogits)
        self._states, self._head = logits.states.view(*summary.size, -1), logits.weight.detach()
        self._mean, self._scale = logits.states.mean(dim=0), logits.states.std(dim=0)
        self._real = RealBatches(
            dataset, replace(summary.recipe, batch_events=_REAL_POSITIONS), CPU
        )
        self._labels = _with_rest(targets.probabilities)

    def most_different_rows(self) -> Summary:
        """Keep the half of the rows on which the student is furthest from the teacher."""
        divergence = self._labels.exp() * (self._labels - self._student_labels())
        return self._best_half(divergence.sum(dim=(1, 2)))

    def pushed_labels(self) -> Summary:
        """Move each label a quarter further from the student than the teacher is."""
        return self._relabelled(self._labels + _PUSH * (self._labels - self._student_labels()))

    def most_useful_rows(self) -> Summary:
        """Keep the half of the rows for which more weight would lower the real loss most."""
        weight = torch.ones(len(self._states), requires_grad=True)
        for seed in range(_ROW_GRADIENTS):
            self._real_loss(weight, self._labels, self._rate, seed).backward()
        assert weight.grad is not None
        return self._best_half(-weight.grad)

    def learned_labels(self) -> Summary:
        """Take a few outer steps on the logits of the listed tokens and of the rest."""
        labels, weight = self._labels.clone().requires_grad_(), torch.ones(len(self._states))
        outer = torch.optim.Adam([labels], _OUTER_RATE, eps=1e-12)
        for seed in range(_OUTER_STEPS):
            outer.zero_grad()
            self._real_loss(weight, labels, self._rate, seed).backward()
            outer.step()
        return self._relabelled(labels.detach())

    @cached_property
    @torch.no_grad()
    def _rate(self) -> float:
        weight = torch.ones(len(self._states))
        return min(_ADAPTER_RATES, key=lambda lr: float(self._real_loss(weight, self._labels, lr)))

    def _real_loss(self, weight: Tensor, labels: Tensor, lr: float, seed: int = 0) -> Tensor:
        recipe, width = replace(self._summary.recipe, lr=lr), self._head.shape[1]
        random = torch.Generator().manual_seed(seed)
        down = torch.randn(width, _RANK, generator=random) / width**0.5
        batches = torch.randperm(len(weight), generator=random).tensor_split(recipe.steps)

        def loss(adapter: Weights, data: tuple[Tensor, Tensor], step: int) -> Tensor:
            rows = batches[step]
            weights, chances = data[0][rows], data[1][rows].softmax(dim=2)[..., :-1]
            logits = self._adapted(adapter, self._states[rows]) @ self._head.T
            losses = top_cross_entropies(logits, self._targets.tokens[rows], chances)
            return losses.mean(dim=1) @ weights / weights.sum()

        adapter = farzi.unroll(
            loss,
            {"down": down, "up": torch.zeros(_RANK, width)},
            (weight, labels),
            steps=recipe.steps,
            lr=recipe.rate,
            betas=recipe.betas,
            eps_root=_EPS_ROOT,
        )
        batch = self._real.batch({}, seed, 0)
        with torch.no_grad():
            real = run_packed(
                self._student, batch["inputs"], batch["shapes"], batch["used"], None, False
            ).plain()
        real = replace(real, states=self._adapted(adapter, real.states))
        count = len(batch["targets"])
        return real.cross_entropy(batch["targets"], torch.full((count,), 1 / count))

    def _adapted(self, adapter: Weights, states: Tensor) -> Tensor:
        # A few of a language model's states are a hundred times the others.
        standard = (states - self._mean) / self._scale.clamp(min=1e-6)
        return states + standard @ adapter["down"] @ adapter["up"]

    def _student_labels(self) -> Tensor:
        rows = zip(self._states, self._targets.tokens, strict=True)
        chances = [(states @ self._head.T).softmax(dim=1).gather(1, top) for states, top in rows]
        return _with_rest(torch.stack(chances))

    def _best_half(self, merit: Tensor) -> Summary:
        return with_rows(self._summary, merit.topk(len(merit) // 2).indices.sort().values)

    def _relabelled(self, labels: Tensor) -> Summary:
        targets = replace(self._targets, probabilities=labels.softmax(dim=2)[..., :-1])
        return replace(self._summary, targets=targets)


def _with_rest(probabilities: Tensor) -> Tensor:
    """Return the logarithms of the listed tokens' probabilities, and last of what they leave."""
    rest = 1 - probabilities.sum(dim=2, keepdim=True)
    return torch.cat([probabilities, rest], dim=2).clamp(min=_LEAST_CHANCE).log()
