"""Named weights as views of one flat vector, so that an optimiser step is a few operations."""

from collections.abc import Mapping

import torch
from torch import Tensor

from farzi.errors import require

Weights = dict[str, Tensor]


class Layout:
    """Where each named tensor lies in the flat vector."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        require(
            isinstance(weights, Mapping) and weights,
            "weights must be a dict of tensors, such as dict(module.named_parameters()).",
        )
        first = next(iter(weights.values()))
        for name, tensor in weights.items():
            require(
                isinstance(tensor, Tensor) and tensor.is_floating_point(),
                f"weights[{name!r}] is not a floating-point tensor. Leave a buffer in its "
                "module, and pass anything else in data.",
            )
            require(
                (tensor.dtype, tensor.device) == (first.dtype, first.device),
                f"weights[{name!r}] is {tensor.dtype} on {tensor.device}, but the first weight is "
                f"{first.dtype} on {first.device}: give all weights one type and one device.",
            )
        self.shapes = {name: tensor.shape for name, tensor in weights.items()}
        self._sizes = [shape.numel() for shape in self.shapes.values()]

    def flatten(self, weights: Mapping[str, Tensor]) -> Tensor:
        """Join the weights into one vector."""
        return torch.cat([weights[name].reshape(-1) for name in self.shapes])

    def unflatten(self, flat: Tensor) -> Weights:
        """Return each weight as a view of the vector."""
        pieces = zip(self.shapes.items(), flat.split(self._sizes), strict=True)
        return {name: piece.view(shape) for (name, shape), piece in pieces}

    def spread(self, values: Tensor) -> Tensor:
        """Repeat one value for each weight over that weight's part of the vector."""
        pairs = zip(values.unbind(), self._sizes, strict=True)
        return torch.cat([value.expand(size) for value, size in pairs])
