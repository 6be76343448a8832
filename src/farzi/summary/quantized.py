"""Factored targets in eight bits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from farzi.errors import require
from farzi.summary.codec import Codec
from farzi.summary.targets import FactoredTargets

_LARGEST = 127
_SCALE_BITS = 11


@dataclass(frozen=True)
class Int8Targets(FactoredTargets):
    """Factors whose values are whole numbers from -127 to 127, times a scale for each component.

    Choose these where the file's size matters. In memory the factors are float32, so they train as
    any others do; only the file holds the whole numbers and the scales.
    """

    @classmethod
    def rounded(cls, targets: FactoredTargets) -> "Int8Targets":
        """Round any factored targets to eight bits. Rounding twice changes nothing."""
        return _decode(_encode(targets), targets.temperature)

    def to(self, device: torch.device | str, dtype: torch.dtype | None = None) -> Any:
        """Move the factors. With a `dtype`, they become plain factors of that type."""
        moved = super().to(device, dtype)
        return moved if dtype is None else FactoredTargets(**vars(moved))


def _decode(tensors: Mapping[str, Tensor], temperature: float) -> Int8Targets:
    latent, decoder = tensors["latent"], tensors["decoder"]
    scales = tensors["latent_scale"].float(), tensors["decoder_scale"].float()
    require(
        latent.dtype == decoder.dtype == torch.int8
        and (scales[0].shape, scales[1].shape) == (latent.shape[-1:], decoder.shape[:1]),
        "its eight-bit factors do not fit their scales.",
    )
    return Int8Targets(latent * scales[0], decoder * scales[1][:, None], temperature)


def _encode(targets: FactoredTargets) -> dict[str, Tensor]:
    latent, decoder = targets.latent.detach().float(), targets.decoder.detach().float()
    latent_scale, decoder_scale = _scales(latent.flatten(0, 1).T), _scales(decoder)
    return {
        "latent": (latent / latent_scale).round().to(torch.int8),
        "decoder": (decoder / decoder_scale[:, None]).round().to(torch.int8),
        "latent_scale": latent_scale,
        "decoder_scale": decoder_scale,
    }


def _scales(components: Tensor) -> Tensor:
    """Return each row's step. It has so few bits that its multiples are exact in float32."""
    largest = components.abs().amax(dim=1)
    mantissa, exponent = torch.frexp(torch.where(largest > 0, largest / _LARGEST, 1))
    return torch.ldexp((mantissa * 2**_SCALE_BITS).round(), exponent - _SCALE_BITS)


INT8 = Codec("int8-factors", Int8Targets, _encode, _decode)
