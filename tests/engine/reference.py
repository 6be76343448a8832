"""Training written the plain way, sharing no code with the engine."""

import torch


def unrolled_adam(loss, weights, data, steps, lr):
    weights = {
        name: w if w.requires_grad else w.clone().requires_grad_() for name, w in weights.items()
    }
    first = {name: torch.zeros_like(w) for name, w in weights.items()}
    second = dict(first)
    for t in range(1, steps + 1):
        value = loss(weights, data, t - 1)
        gradients = torch.autograd.grad(value, [*weights.values()], create_graph=True)
        for name, gradient in zip([*weights], gradients, strict=True):
            first[name] = 0.9 * first[name] + 0.1 * gradient
            second[name] = 0.999 * second[name] + 0.001 * gradient**2
            root = (second[name] / (1 - 0.999**t) + 1e-200).sqrt()
            weights[name] = weights[name] - lr * first[name] / (1 - 0.9**t) / (root + 1e-8)
    return weights


def probe(weights):
    """A fixed function of the final weights, to differentiate."""
    return sum((3 * w + 0.1).sin().sum() for w in weights.values())


def flat_gradient(value, inputs):
    return torch.cat([gradient.ravel() for gradient in torch.autograd.grad(value, inputs)])


def distance(actual, expected):
    assert expected.norm() > 0
    return float((actual - expected).norm() / expected.norm())
