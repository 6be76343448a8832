"""The engines that take the benchmark's outer step."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import farzi
from benchmarks.problem import BETA1, BETA2, EPS, LR, Problem
from farzi.engine.layout import Weights
from farzi.models.model import Abilities, Model
from farzi.models.numbering import Numbering
from farzi.runtime.devices import seeded
from farzi.summary.recipe import Recipe
from farzi.training.batches import SummaryBatches

OuterStep = Callable[[], Tensor]
"""It trains the student, and returns the meta-gradient."""
Contender = Callable[[Problem, int], OuterStep]
"""It prepares an outer step of so many inner steps, and does any compiling."""


def with_farzi(problem: Problem, steps: int, candidates: int = 0, **options: Any) -> Weights:
    """Train on the batches that refinement uses."""
    summary = problem.summary
    recipe = Recipe(batch_events=summary.events, context=summary.context, candidates=candidates)
    batches, tokens = SummaryBatches.of(summary, recipe, unrolled=True), problem.shape.vocabulary
    model = Model(
        problem.model, Numbering.in_order(tokens), Abilities(tokens, 0, True), summary.context
    )
    if not batches.constant:
        options["batch"] = lambda data, step: batches.batch(data, 0, step)
    final: Weights = farzi.unroll(
        lambda weights, batch, _: batches.loss(model, batch, weights),
        problem.weights,
        batches.data,
        steps=steps,
        lr=LR,
        **options,
    )
    return final


def _trainable(problem: Problem) -> Weights:
    return {name: tensor.clone().requires_grad_() for name, tensor in problem.weights.items()}


def _gradients(loss: Tensor, weights: Weights) -> Weights:
    gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
    return dict(zip(weights, gradients, strict=True))


def with_autograd(problem: Problem, steps: int, tuned: bool = False) -> Weights:
    """Train with Adam written out, and let autograd keep every step's graph."""
    loss, weights = problem.tuned_loss() if tuned else problem.usual_loss(), _trainable(problem)
    first = {name: torch.zeros_like(tensor) for name, tensor in weights.items()}
    second = dict(first)
    for count in range(1, steps + 1):
        for name, gradient in _gradients(loss(weights), weights).items():
            first[name] = first[name].lerp(gradient, 1 - BETA1)
            second[name] = second[name].lerp(gradient.square(), 1 - BETA2)
            scale = (second[name] / (1 - BETA2**count)).clamp_min(1e-37).sqrt() + EPS
            weights[name] = weights[name].addcdiv(
                first[name], scale, value=-LR / (1 - BETA1**count)
            )
    return weights


def with_higher(problem: Problem, steps: int) -> Weights:
    """Train with `higher`'s differentiable Adam."""
    import higher

    loss, weights = problem.usual_loss(), _trainable(problem)
    reference = list(weights.values())
    optimizer = higher.get_diff_optim(torch.optim.Adam(reference, LR), reference)
    for count in range(1, steps + 1):
        # higher adds eps before the bias correction, and PyTorch after it. This makes them equal.
        optimizer.param_groups[0]["eps"] = EPS * math.sqrt(1 - BETA2**count)
        updated = optimizer.step(loss(weights), params=list(weights.values()))
        weights = dict(zip(weights, updated, strict=True))
    return weights


def with_torchopt(problem: Problem, steps: int) -> Weights:
    """Train with TorchOpt's differentiable Adam."""
    import torchopt

    loss, weights = problem.usual_loss(), _trainable(problem)
    # Its fused operation is left off: in 0.7.3 it gives another meta-gradient than its plain one.
    optimizer = torchopt.adam(LR, eps_root=1e-37, moment_requires_grad=True)
    state, usual = optimizer.init(weights), torch.get_default_dtype()
    torch.set_default_dtype(problem.dtype)  # It computes the bias corrections in the default type.
    try:
        for _ in range(steps):
            gradients = _gradients(loss(weights), weights)
            updates, state = optimizer.update(gradients, state, inplace=False)
            weights = torchopt.apply_updates(weights, updates, inplace=False)
    finally:
        torch.set_default_dtype(usual)
    return weights


def in_pytorch(train: Callable[..., Weights], **options: Any) -> Contender:
    """Return the contender that trains with this function."""

    def outer_step(problem: Problem, steps: int) -> Tensor:
        with seeded(0, problem.device):
            return problem.meta_gradient(train(problem, steps, **options)).cpu()

    return lambda problem, steps: partial(outer_step, problem, steps)


def in_jax(problem: Problem, steps: int) -> OuterStep:
    """Compile the outer step with JAX."""
    from benchmarks.jax_peer import compiled

    return compiled(problem, steps)


PEERS: dict[str, Contender] = {
    "JAX": in_jax,
    "higher": in_pytorch(with_higher),
    "TorchOpt": in_pytorch(with_torchopt),
    "autograd": in_pytorch(with_autograd),
    "autograd, tuned loss": in_pytorch(with_autograd, tuned=True),
}
CONTENDERS: dict[str, Contender] = {
    "Farzi": in_pytorch(with_farzi),
    "Farzi, 10 checkpoints": in_pytorch(with_farzi, checkpoints=10),
    "Farzi, 1,024 candidates": in_pytorch(with_farzi, candidates=1024),
    **PEERS,
}
