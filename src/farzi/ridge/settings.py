"""The settings of closed-form distillation. They need no heavy import."""

import math
from dataclasses import asdict, dataclass
from typing import Literal, get_args

from farzi.errors import require
from farzi.runtime.settings import check_fields

Kind = Literal["linear", "leaky-relu", "conv", "fourier", "deep-linear"]
Mode = Literal["real", "noise", "labels-only"]


@dataclass(frozen=True)
class FeatureSettings:
    """A fixed random feature map. docs/ridge.md gives each kind's formula."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    kind: Kind = "linear"
    width: int | None = None
    """This is the width of each layer, by default that of the inputs."""
    depth: int | None = None
    """By default there are 3 layers for `deep-linear`, and otherwise 1."""
    slope: float = 0.1
    """This is LeakyReLU's slope below zero."""
    bandwidth: float | None = None
    """This is the width of the Fourier features' Gaussian kernel, by default the inputs' spread."""
    kernel: int = 3
    stride: int = 1
    channels: int = 1

    def __post_init__(self) -> None:
        kinds = get_args(Kind)
        require(self.kind in kinds, f"Unknown features {self.kind!r}: use {', '.join(kinds)}.")
        check_fields(self)
        for name in ("width", "depth", "bandwidth", "kernel", "stride", "channels"):
            value = getattr(self, name)
            require(value is None or 0 < value < math.inf, f"{name} must be above 0.")
        require(0 <= self.slope <= 1, "slope must lie from 0 to 1.")
        require(
            self.kind not in ("linear", "fourier") or self.depth in (None, 1),
            f"{self.kind} features have no depth.",
        )
        require(
            self.kind not in ("linear", "conv") or not self.width, f"{self.kind} takes no width."
        )

    @property
    def label(self) -> str:
        """Return the kind, with each setting that is not the default."""
        usual = asdict(FeatureSettings(self.kind))
        changed = (f"{key}={value:g}" for key, value in asdict(self).items() if value != usual[key])
        return " ".join([self.kind, *changed])


@dataclass(frozen=True)
class Kip:
    """The baseline's Adam steps."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    steps: int = 100
    lr: float = 0.01
    """The rate is relative to the spread of one input."""
    batch: int = 2000
    """Each step takes this many real samples."""
    ridge: float = 1e-6
    """This is the distilled set's regulariser, relative to its kernel's mean diagonal."""

    def __post_init__(self) -> None:
        check_fields(self)
        for name in ("steps", "lr", "batch", "ridge"):
            require(0 < getattr(self, name) < math.inf, f"{name} must be above 0.")
