"""Codecs, each of which turns one kind of targets into a file's tensors and back."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from farzi.summary.targets import FactoredTargets, Targets


class Codec(NamedTuple):
    """An encoding. A file names its `feature`, so that a reader which lacks it refuses the file."""

    feature: str | None
    kind: type[Targets]
    encode: Callable[[Any], dict[str, Tensor]]
    decode: Callable[[Mapping[str, Tensor], float], Targets]
    """This takes the file's tensors and its temperature."""


def _decode(tensors: Mapping[str, Tensor], temperature: float) -> FactoredTargets:
    return FactoredTargets(tensors["latent"], tensors["decoder"], temperature)


FACTORS = Codec(None, FactoredTargets, FactoredTargets.tensors, _decode)
