"""Drawing the candidates of a sampled head, for vocabularies too large to score at every step.

A step scores its own targets, and a few drawn tokens. Adding `-log(expected number of draws)` to
the logits of those makes the sum of the exponentials an unbiased estimate of the sum over the whole
vocabulary.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from farzi.runtime.devices import to_device

_NO_WEIGHT = -60.0  # Its exponential is still a normal float, with which a CPU is quick.
_ROUND = 64


class Candidates(NamedTuple):
    """The tokens that one step scores, and what to add to each one's logit."""

    tokens: Tensor
    correction: Tensor
    sure: int = 0
    """This many of the first tokens were not drawn, but included."""

    def including(self, sure: Tensor) -> "Candidates":
        """Add tokens that are scored for certain, so that the draw estimates the others alone.

        They come first, in order, and further copies of a token have no weight. A GPU keeps all of
        those, so that no shape is read back. A CPU keeps a few, so that shapes recur.
        """
        if sure.is_cpu:
            sure = sure.unique()
            sure = torch.cat([sure, sure[-1].expand(-len(sure) % _ROUND)])
        sure = sure.sort().values
        repeated = pad(sure[1:] == sure[:-1], (1, 0))
        drawn_too = (
            sure[torch.searchsorted(sure, self.tokens).clamp(max=len(sure) - 1)] == self.tokens
        )
        correction = pad(self.correction, (len(sure), 0))
        correction = correction.masked_fill(torch.cat([repeated, drawn_too]), _NO_WEIGHT)
        return Candidates(torch.cat([sure, self.tokens]), correction, len(sure))

    def places_of(self, included: Tensor) -> Tensor:
        """Return where tokens that were given to `including` stand among the candidates."""
        return torch.searchsorted(self.tokens[: self.sure], included)


class CandidateSampler:
    """Draws `count` tokens in proportion to `frequency`, in time that depends on `count` alone.

    Token `i` is drawn `min(1, c·frequency[i])` times on average, with `c` such that these add up to
    `count`. They are laid end to end, the commonest first, and one point falls in each unit
    interval. So the commonest tokens are always drawn, and the others are spread evenly.
    """

    def __init__(self, frequency: Tensor, count: int) -> None:
        ordered, self._tokens = frequency.double().sort(descending=True, stable=True)
        tails = ordered.flip(0).cumsum(0).flip(0)[:count]
        scale = (torch.arange(count, 0, -1, device=ordered.device) / tails).max()
        expected = (scale * ordered).clamp(max=1)
        self._edges = expected.cumsum(0)[:-1]
        self._correction = -expected.log().to(frequency.dtype)
        self._count = count

    def draw(self, random: np.random.Generator) -> Candidates:
        """Draw the candidates of one step."""
        points = to_device(np.arange(self._count) + random.random(self._count), self._edges.device)
        places = torch.searchsorted(self._edges, points, right=True)
        return Candidates(self._tokens[places], self._correction[places])
