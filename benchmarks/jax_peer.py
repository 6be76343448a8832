"""The benchmark's outer step in JAX: one compiled function, a scan, and a checkpoint a step.

It is written in the fastest way found. Positions are flat, logits have a column for each position,
targets are mean embeddings, and dropout takes 16 bits a draw, outside the checkpoint.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from jax import numpy as jnp
from torch import Tensor

from benchmarks.problem import BETA1, BETA2, EPS, LR, WIDTH, Problem

Array = Any
Arrays = dict[str, Array]


def compiled(problem: Problem, steps: int) -> Callable[[], Tensor]:
    """Compile the outer step, and return a function that takes it."""
    jax.config.update("jax_enable_x64", problem.dtype == torch.float64)
    jax.config.update("jax_default_matmul_precision", "highest")  # A GPU's default has fewer bits.
    summary, rate = problem.summary, problem.dropout
    tensors = (summary.latent, summary.decoder), problem.weights, summary.tokens, problem.real
    arrays = jax.tree.map(lambda tensor: tensor.detach().cpu().numpy(), tensors)
    arguments = jax.device_put(arrays, jax.devices(problem.device.type)[0])

    def draw(seed: Array, rows: int, length: int) -> Array:
        bits = jax.random.bits(jax.random.key(seed), (3 * rows * length * WIDTH // 2,), jnp.uint32)
        halves = jax.lax.bitcast_convert_type(bits, jnp.uint16)
        return (halves >= round(rate * 2**16)).reshape(3, rows * length, WIDTH)

    def loss(weights: Arrays, inputs: Array, targets: Array, kept: Array) -> Array:
        hidden = _encode(weights, inputs, kept.astype(inputs.dtype) / (1 - rate))
        normalizer = jax.nn.logsumexp(weights["embedding"] @ hidden.T, axis=0)
        return (normalizer - (hidden * targets.reshape(hidden.shape)).sum(-1)).mean()

    def real_loss(factors: Array, start: Arrays, tokens: Array, real: Array) -> Array:
        rows, length, rank = factors[0].shape
        distributions = jax.nn.softmax(factors[0].reshape(-1, rank) @ factors[1])

        def summary_loss(weights: Arrays, kept: Array) -> Array:
            mixed = (distributions @ weights["embedding"]).reshape(rows, length, WIDTH)
            if tokens is None:
                return loss(weights, mixed[:, :-1], mixed[:, 1:], kept)
            return loss(weights, weights["embedding"][tokens], mixed, kept)

        trained = _adam(summary_loss, start, steps, lambda t: draw(t, rows, problem.model.context))
        read = trained["embedding"][real]
        return loss(trained, read[:, :-1], read[:, 1:], draw(0, *real[:, 1:].shape))

    program = jax.jit(jax.grad(real_loss)).lower(*arguments).compile()
    return lambda: torch.from_numpy(np.concatenate([x.ravel() for x in program(*arguments)]))


def _adam(loss: Callable[..., Array], start: Arrays, steps: int, draw: Any) -> Arrays:
    def update(state: tuple[Arrays, Arrays, Arrays], count: Array, kept: Array) -> Any:
        weights, first, second = state
        gradient = jax.grad(loss)(weights, kept)
        first = jax.tree.map(lambda m, g: BETA1 * m + (1 - BETA1) * g, first, gradient)
        second = jax.tree.map(lambda v, g: BETA2 * v + (1 - BETA2) * g * g, second, gradient)

        def moved(weight: Array, m: Array, v: Array) -> Array:
            scale = jnp.sqrt(jnp.maximum(v / (1 - BETA2**count), 1e-37)) + EPS
            return weight - LR / (1 - BETA1**count) * m / scale

        return jax.tree.map(moved, weights, first, second), first, second

    def step(state: Any, count: Array) -> Any:
        return jax.checkpoint(update, prevent_cse=False)(state, count, draw(count)), None

    zeros = jax.tree.map(jnp.zeros_like, start)
    (trained, _, _), _ = jax.lax.scan(step, (start, zeros, zeros), jnp.arange(1, steps + 1))
    return dict(trained)


def _encode(weights: Arrays, inputs: Array, masks: Array) -> Array:
    """Compute `SASRec` with one layer and one head, from weights under PyTorch's names."""
    rows, length, width = inputs.shape

    def norm(name: str, x: Array) -> Array:
        standard = jax.nn.standardize(x, epsilon=1e-5)
        return standard * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def linear(name: str, x: Array) -> Array:
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    x = masks[0] * (inputs * width**0.5 + weights["positions"][:length]).reshape(-1, width)
    projected = linear("blocks.0.project", norm("blocks.0.norm", x)).reshape(rows, length, -1)
    query, key, value = jnp.split(projected, 3, -1)
    scores = jnp.where(jnp.tri(length, dtype=bool), query * width**-0.5 @ key.mT, -jnp.inf)
    x += masks[1] * linear("blocks.0.output", (jax.nn.softmax(scores) @ value).reshape(x.shape))
    inner = jax.nn.silu(linear("blocks.1.expand", norm("blocks.1.norm", x)))
    return norm("norm", x + masks[2] * linear("blocks.1.contract", inner))
