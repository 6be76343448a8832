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


def at_quantiles(chances: Tensor, points: Tensor) -> Tensor:
    """Return the token at each of `points` (rows, draws), which lie above 0 and up to 1.

    A running sum over every token is slow, so a group is found first, and then its token.
    """
    whole = chances.shape[1] // _ROUND * _ROUND
    sums = chances[:, :whole].unflatten(1, (whole // _ROUND, _ROUND)).sum(dim=2)
    ends = torch.cat([sums, chances[:, whole:].sum(dim=1, keepdim=True)], dim=1).cumsum(dim=1)
    wanted = points * ends[:, -1:]
    groups = torch.searchsorted(ends, wanted).clamp_(max=ends.shape[1] - 1)
    tokens = groups[:, :, None] * _ROUND + torch.arange(_ROUND, device=groups.device)
    own = chances.gather(1, tokens.flatten(1).clamp(max=chances.shape[1] - 1)).view_as(tokens)
    own = (own * (tokens < chances.shape[1])).cumsum(dim=2)
    left = (wanted - pad(ends, (1, 0)).gather(1, groups))[:, :, None].minimum(own[:, :, -1:])
    return groups * _ROUND + torch.searchsorted(own, left)[:, :, 0]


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
