"""Training written the plain way, sharing no code with the engine."""

import torch


def plain_training(loss, weights, data, steps, lr, optimizer="adam", max_grad_norm=None, **options):
    frozen = [
        n for n, w in weights.items() if type(w) is torch.nn.Parameter and not w.requires_grad
    ]
    weights = {
        name: w if w.requires_grad or name in frozen else w.clone().requires_grad_()
        for name, w in weights.items()
    }
    states = {name: (0, 0, 0) for name in weights if name not in frozen}
    for step in range(steps):
        value, trained = loss(weights, data, step), [weights[name] for name in states]
        found = torch.autograd.grad(value, trained, create_graph=True, allow_unused=True)
        gradients = {name: g for name, g in zip(states, found, strict=True) if g is not None}
        norm = sum(g.square().sum() for g in gradients.values()).sqrt()
        scale = min(max_grad_norm / (norm + 1e-6), 1) if max_grad_norm else 1
        for name, g in gradients.items():
            rate = lr[name] if isinstance(lr, dict) else lr
            arguments = weights[name], scale * g, states[name], rate
            weights[name], states[name] = _update(optimizer, *arguments, **options)
    return weights


def _update(name, w, g, state, lr, betas=(0.9, 0.999), eps=1e-8, momentum=0, weight_decay=0):
    t, first, second = state
    if name == "adamw":
        w = w * (1 - lr * weight_decay)
    else:
        g = g + weight_decay * w
    if name == "sgd":
        first = momentum * first + g
        return w - lr * first, (t, first, second)
    first = betas[0] * first + (1 - betas[0]) * g
    second = betas[1] * second + (1 - betas[1]) * g**2
    root = (second / (1 - betas[1] ** (t + 1)) + 1e-200).sqrt()
    return w - lr * first / (1 - betas[0] ** (t + 1)) / (root + eps), (t + 1, first, second)


def probe(weights):
    """A fixed function of the final weights, to differentiate."""
    return sum((3 * w + 0.1).sin().sum() for w in weights.values())


def flat_gradient(value, inputs):
    return torch.cat([gradient.ravel() for gradient in torch.autograd.grad(value, inputs)])


def distance(actual, expected):
    assert expected.norm() > 0
    return float((actual - expected).norm() / expected.norm())
