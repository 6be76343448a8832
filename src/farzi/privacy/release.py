"""All that a private summary knows of its users, learnt from noisy answers alone.

Each item gets a place, so that its neighbours in users' histories lie near it. That is gradient
descent on a model of pairs, in which the events give only the neighbours' side of each gradient.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from farzi.data.vocabulary import Vocabulary
from farzi.errors import require
from farzi.losses.kernels import block_rows
from farzi.losses.sampled import CandidateSampler
from farzi.runtime.devices import CPU

Floats = NDArray[np.float32]

LATEST, REPEAT_PLACES = 200, 3
LENGTHS = np.array([2, 3, 4, 6, 8, 12, 16, 32, 64, 128, LATEST])

# These are shares of the budget, and the descent has the rest.
_HABIT_SHARE, _ITEM_SHARE, _SELECTION_SHARE = 0.01, 0.08, 0.4
_STEPS, _RATE, _FIRST_LENGTH, _SHARPNESS, _DOUBT = 15, 0.6, 0.4, 10.0, 0.75
_WIDTHS, _CANDIDATES, _MOST_EVENTS = (24, 64), 4096, 4_000_000


class Answers(Protocol):
    """What `Mechanism` lets out."""

    def noise(self, share: float) -> float: ...
    def lengths(self, share: float) -> Floats: ...
    def repeats(self, share: float) -> Floats: ...
    def items(self, share: float, most: int | None) -> tuple[Vocabulary, Floats]: ...
    def gather_neighbours(self, sampled: float) -> None: ...
    def pull(self, places: Floats, expected: Floats, emphasis: Floats, share: float) -> Floats: ...


@dataclass(frozen=True)
class Release:
    """A model of the users' histories."""

    vocabulary: Vocabulary
    counts: Tensor
    places: Tensor
    lengths: Floats
    """This counts the users for each of `LENGTHS`."""
    repeats: Floats
    """This is the chance of a repeat at the second place of a history, the third, and later."""

    @property
    def events(self) -> int:
        """Return about how many events it stands for."""
        return round(float(self.lengths @ (LENGTHS + 1 + np.append(1, LENGTHS[:-1]))) / 2)

    def chances(
        self, states: Tensor, seen: Tensor, random: np.random.Generator
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield candidates, and the chance of each after a block of `states`, unless `seen`."""
        sampler = CandidateSampler(self.counts, min(len(self.counts), _CANDIDATES))
        size = block_rows(_CANDIDATES, CPU)
        for block, own in zip(states.split(size), seen.split(size), strict=True):
            tokens, correction, _ = sampler.draw(random)
            bias = self.counts[tokens].log() + correction
            logits = torch.addmm(bias, block, self.places[tokens].T, alpha=_SHARPNESS)
            # The last column takes the seen items that were not drawn.
            columns = torch.full(self.counts.shape, len(tokens))
            columns[tokens] = torch.arange(len(tokens))
            logits = pad(logits, (0, 1)).scatter_(1, columns[own], -100.0)[:, :-1]
            yield tokens, logits.softmax(dim=1)


def release_of(answers: Answers, selects_ids: bool, most_ids: int | None) -> Release:
    """Spend the whole budget."""
    lengths, repeats = (
        np.where(each > 2 * answers.noise(_HABIT_SHARE), each, 0)
        for each in (answers.lengths(_HABIT_SHARE), answers.repeats(_HABIT_SHARE))
    )
    lengths[2] += not lengths.any()
    share = _SELECTION_SHARE if selects_ids else _ITEM_SHARE
    vocabulary, noisy = answers.items(share, most_ids)
    require(
        len(vocabulary) >= 2,
        f"Only {len(vocabulary)} ids have users enough to be named at this epsilon. Give the ids "
        "that are public as catalogue (--catalogue), a higher epsilon, or more data.",
    )
    counts = torch.from_numpy(noisy).clamp_min(0) + answers.noise(share)
    rates = repeats[:, 1] / np.maximum(repeats.sum(axis=1), 1)
    release = Release(vocabulary, counts, torch.empty(0), lengths, rates)
    sampled = min(_MOST_EVENTS / release.events, 1)
    answers.gather_neighbours(sampled)
    return _descended(release, answers, (1 - share - 2 * _HABIT_SHARE) / _STEPS, sampled)


def _descended(release: Release, answers: Answers, share: float, sampled: float) -> Release:
    """An item whose count is small beside the noise stays near zero, and so says little."""
    clarity = (sampled * release.counts / answers.noise(share))[:, None]
    longest, random = clarity / clarity.hypot(torch.tensor(_DOUBT)), np.random.default_rng(0)
    width = int(np.clip(float(clarity.median()), *_WIDTHS))
    start = random.normal(0, _FIRST_LENGTH / width**0.5, (len(clarity), width))
    places, own = torch.from_numpy(start).float(), torch.arange(len(clarity))[:, None]
    momentum = torch.zeros_like(places)
    for step in range(_STEPS):
        blocks = replace(release, places=places).chances(places, own, random)
        expected = torch.cat([chances @ places[tokens] for tokens, chances in blocks])
        asked = places.numpy(), expected.numpy(), release.counts.numpy() ** -0.25
        pull = torch.from_numpy(answers.pull(*asked, share))
        momentum = (momentum + pull) / 2
        rate = _RATE * min(1, 2 * (1 - step / _STEPS)) / (1 - 0.5 ** (step + 1))
        places = places + rate * momentum / pull.norm(dim=1, keepdim=True)
        places *= (longest / places.norm(dim=1, keepdim=True)).clamp(max=1)
    return replace(release, places=places)
