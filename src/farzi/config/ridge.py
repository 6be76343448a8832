"""The settings of closed-form distillation. They need no heavy import."""

import re
from dataclasses import asdict, dataclass, field
from typing import Annotated, Literal

from farzi.errors import require
from farzi.runtime.settings import (
    FILLED,
    Count,
    Fraction,
    Natural,
    NotNegative,
    Positive,
    Rule,
    Settings,
)

Kind = Literal["linear", "leaky-relu", "conv", "fourier", "deep-linear"]
Mode = Literal["real", "noise", "labels-only"]


def _named_plainly(paths: dict[str, str]) -> bool:
    return all(re.fullmatch(r"\w[\w-]*", str(k)) and isinstance(v, str) for k, v in paths.items())


@dataclass(frozen=True)
class FeatureSettings(Settings):
    """A fixed random feature map.

    Args:
        kind: `linear`, `leaky-relu`, `conv`, `fourier` or `deep-linear`.
        width: the width of each layer; by default that of the inputs.
        depth: the number of layers; by default 3 for `deep-linear`, and otherwise 1.
        slope: LeakyReLU's slope below zero.
        bandwidth: the width of the Fourier features' kernel; by default the inputs' spread.
        kernel: the size of a convolution's kernel.
        stride: that kernel's stride.
        channels: its number of output channels.
    """

    kind: Kind = "linear"
    width: Count | None = None
    depth: Count | None = None
    slope: Fraction = 0.1
    bandwidth: Positive | None = None
    kernel: Count = 3
    stride: Count = 1
    channels: Count = 1

    def __post_init__(self) -> None:
        super().__post_init__()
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
class Kip(Settings):
    """The baseline that learns its points with Adam.

    Args:
        steps: its steps.
        lr: its learning rate, relative to the spread of one input.
        batch: the real samples in each step.
        ridge: the distilled set's regulariser, relative to its kernel's mean diagonal.
    """

    steps: Count = 100
    lr: Positive = 0.01
    batch: Count = 2000
    ridge: Positive = 1e-6


@dataclass(frozen=True)
class Ridge(Settings):
    """Closed-form distillation of labelled vectors, beside the other stages.

    Args:
        datasets: `NAME: SOURCE`, where a source is `mnist`, a folder of its files or an .npz file.
        features: the feature maps to try.
        per_class: the sizes to try, in points a class.
        modes: `real`, `noise` or `labels-only`.
        alpha: the full-data model's regulariser; `auto` chooses it on a sixth of the rows.
        distilled_alpha: the one with which to refit on a distilled set.
        kip: the baseline, or null to leave it out.
        seed: fixes the features and the samples.
    """

    datasets: Annotated[dict[str, str], Rule(_named_plainly, "plain names of paths")] = field(
        default_factory=dict
    )
    features: Annotated[list[FeatureSettings], FILLED] = field(
        default_factory=lambda: [FeatureSettings()]
    )
    per_class: Annotated[list[Count], FILLED] = field(default_factory=lambda: [1, 10, 50])
    modes: Annotated[list[Mode], FILLED] = field(default_factory=lambda: ["real"])
    alpha: NotNegative | Literal["auto"] = "auto"
    distilled_alpha: NotNegative = 0.0
    kip: Kip | None = field(default_factory=Kip)
    seed: Natural = 0
