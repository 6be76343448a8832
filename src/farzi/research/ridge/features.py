"""Fixed random feature maps, and their inverses. Samples are rows."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np
from scipy import linalg

from farzi.config.ridge import FeatureSettings
from farzi.errors import require
from farzi.research.ridge.algebra import ridge_operator
from farzi.scoring.metrics import Floats


class FeatureMap(Protocol):
    """A fixed map from inputs to features, which can often be inverted."""

    @property
    def limit(self) -> float:
        """Return a bound on the size of any feature."""

    @property
    def obstacle(self) -> str | None:
        """Return why it cannot be inverted, where that is known beforehand."""

    def __call__(self, x: Floats) -> Floats:
        """Return the features of each row."""

    def invert(self, features: Floats, near: Floats) -> Floats:
        """Return inputs with these features, and among several those close to `near`."""


@dataclass(frozen=True)
class Layer:
    """`activation(x @ matrix + bias)`."""

    matrix: Floats
    activation: Literal["none", "leaky-relu", "cosine"] = "none"
    constant: float = 1.0
    """This is LeakyReLU's slope, or the cosine's amplitude."""
    bias: Floats | float = 0.0

    @cached_property
    def inverse(self) -> Floats:
        return ridge_operator(self.matrix, 0.0)

    def before(self, x: Floats) -> Floats:
        """Return the values before the activation."""
        return x @ self.matrix + self.bias

    def __call__(self, x: Floats) -> Floats:
        """Apply the layer to each row."""
        z = self.before(x)
        if self.activation == "cosine":
            return self.constant * np.cos(z)
        return np.maximum(z, self.constant * z) if self.activation == "leaky-relu" else z

    def invert(self, features: Floats, near: Floats) -> Floats:
        """Return the inputs nearest to `near` that give these features."""
        now, z = self.before(near), features
        if self.activation == "leaky-relu":
            z = np.minimum(features, features / self.constant)
        elif self.activation == "cosine":  # Of all the phases with this cosine, the nearest.
            turns = 2 * np.pi * np.round(now / (2 * np.pi))
            z = turns + np.copysign(
                np.arccos(np.clip(features / self.constant, -1, 1)), now - turns
            )
        return near + (z - now) @ self.inverse


@dataclass(frozen=True)
class Network:
    """The built-in maps: a chain of layers, which is empty for linear ridge."""

    layers: tuple[Layer, ...]

    @property
    def limit(self) -> float:
        """Return the amplitude of its cosines, or infinity if it has none."""
        waves = [layer.constant for layer in self.layers if layer.activation == "cosine"]
        return min(waves, default=math.inf)

    @property
    def obstacle(self) -> str | None:
        """Return why one of its layers cannot be inverted, if one cannot."""
        for layer in self.layers:
            inputs, outputs = layer.matrix.shape
            if layer.activation != "none" and outputs > inputs:
                return f"a layer has more outputs ({outputs}) than inputs ({inputs})"
            if not layer.constant:
                return "a slope of 0 loses all negative values"
        return None

    def __call__(self, x: Floats) -> Floats:
        """Apply the layers in turn."""
        for layer in self.layers:
            x = layer(x)
        return x

    def invert(self, features: Floats, near: Floats) -> Floats:
        """Invert the layers from the last to the first."""
        nearby = [near]
        for layer in self.layers[:-1]:
            nearby.append(layer(nearby[-1]))
        for layer in reversed(self.layers):
            features = layer.invert(features, nearby.pop())
        return features


@dataclass(frozen=True)
class Transformed:
    """A user's fitted scikit-learn transformer."""

    transformer: Any
    limit: float = math.inf

    @property
    def obstacle(self) -> str | None:
        invertible = hasattr(self.transformer, "inverse_transform")
        return None if invertible else "the transformer has no inverse_transform"

    def __call__(self, x: Floats) -> Floats:
        return np.asarray(self.transformer.transform(x), dtype=np.float64)

    def invert(self, features: Floats, near: Floats) -> Floats:
        """Call the transformer's `inverse_transform`."""
        return np.asarray(self.transformer.inverse_transform(features), dtype=np.float64)


def build_network(settings: FeatureSettings, shape: tuple[int, ...], seed: int) -> Network:
    """Build the map for samples of this shape. Fourier features need their bandwidth set."""
    random = np.random.RandomState(seed)  # Its stream never changes, so the seed can be stored.
    inputs, layers = math.prod(shape), []
    width = settings.width or inputs
    sizes = [inputs, *[width] * (settings.depth or (3 if settings.kind == "deep-linear" else 1))]
    if settings.kind == "conv":
        for _ in sizes[1:]:
            matrix, shape = _convolution(shape, settings, random)
            layers.append(Layer(matrix, "leaky-relu", settings.slope))
    elif settings.kind == "fourier":
        assert settings.bandwidth
        lengths = np.sqrt(random.chisquare(inputs, width)) / settings.bandwidth
        matrix, phases = _directions(inputs, width, random), random.uniform(0, 2 * np.pi, width)
        layers.append(Layer(matrix * lengths, "cosine", math.sqrt(2 / width), phases))
    elif settings.kind != "linear":
        matrices = [_directions(rows, width, random) for rows in sizes[:-1]]
        if settings.kind == "deep-linear":  # Its features lie in the span of the product.
            layers.append(Layer(np.linalg.multi_dot([np.eye(inputs), *matrices])))
        else:
            layers += [Layer(matrix, "leaky-relu", settings.slope) for matrix in matrices]
    return Network(tuple(layers))


def _directions(inputs: int, outputs: int, random: np.random.RandomState) -> Floats:
    """Random unit columns, orthogonal in each block, so that inverting them loses no precision."""
    blocks = []
    for first in range(0, outputs, inputs):
        gaussian = random.standard_normal((inputs, min(inputs, outputs - first)))
        basis, triangle = linalg.qr(gaussian, mode="economic")
        blocks.append(basis * np.sign(np.diag(triangle)))
    return np.hstack(blocks)


def _convolution(
    shape: tuple[int, ...], settings: FeatureSettings, random: np.random.RandomState
) -> tuple[Floats, tuple[int, ...]]:
    """A convolution with no padding as a matrix, and the shape of its output."""
    kernel, stride = settings.kernel, settings.stride
    require(
        len(shape) in (2, 3) and min(shape[:2]) >= kernel,
        f"conv features need images of (height, width) or (height, width, channels), at least "
        f"{kernel} wide, and a layer's input here is {shape}. Reshape the samples, or lower depth.",
    )
    pixels = np.arange(math.prod(shape)).reshape(*shape[:2], -1)
    patches = np.lib.stride_tricks.sliding_window_view(pixels, (kernel, kernel), (0, 1))
    patches = patches[::stride, ::stride]
    rows = patches.reshape(-1, patches[0, 0].size)  # each output position's inputs
    matrix = np.zeros((pixels.size, len(rows), settings.channels))
    matrix[rows, np.arange(len(rows))[:, None]] = _directions(
        rows.shape[1], settings.channels, random
    )
    return matrix.reshape(pixels.size, -1), (*patches.shape[:2], settings.channels)
