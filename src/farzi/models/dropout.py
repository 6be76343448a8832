"""Scaling the dropout of any module."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from farzi.models.builtin import Dropout

_DROPOUT_RATES: dict[type[nn.Module], str] = {
    Dropout: "p",
    nn.modules.dropout._DropoutNd: "p",
    nn.RNNBase: "dropout",
    nn.MultiheadAttention: "dropout",
}
_HIGHEST_RATE = 0.8


class _Scaled(float):
    """A rate that is not scaled again when its layer hands it to a function."""


def scaled(rate: float, scale: float) -> float:
    """Return a rate multiplied by `scale`, unless it has been already."""
    if isinstance(rate, _Scaled):
        return rate
    return _Scaled(min(rate * scale, max(rate, _HIGHEST_RATE)))


def dropout_rates(module: nn.Module) -> list[tuple[nn.Module, str, float]]:
    """Return each layer that has dropout, with the name and the value of its rate."""
    return [
        (layer, name, getattr(layer, name))
        for layer in module.modules()
        for kind, name in _DROPOUT_RATES.items()
        if isinstance(layer, kind)
    ]


def scale_dropout(module: nn.Module, scale: float) -> None:
    """Multiply the rate of each dropout layer by `scale`."""
    for layer, name, rate in dropout_rates(module):
        setattr(layer, name, scaled(float(rate), scale))


@contextmanager
def borrowed(module: nn.Module, dropout_scale: float = 1.0) -> Iterator[None]:
    """Scale the module's dropout for the block, then give back its rates, modes and gradients."""
    modes = [(layer, "training", layer.training) for layer in module.modules()]
    gradients = [(parameter, "grad", parameter.grad) for parameter in module.parameters()]
    rates = dropout_rates(module)
    scale_dropout(module, dropout_scale)
    try:
        yield
    finally:
        for owner, name, value in (*modes, *gradients, *rates):
            setattr(owner, name, value)
