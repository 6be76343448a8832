"""Drawing users from a private release. Everything that follows learns from these alone."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from farzi.data.dataset import Corpus
from farzi.privacy.release import LENGTHS, REPEAT_PLACES, Release

_EVENTS_A_TOKEN, _FEWEST_EVENTS, _MOST_EVENTS, _LONGEST = 100, 5000, 300_000, 50
_FADING, _SHARPER = 0.75, 1.3  # A mean of places is shorter than each of them.


def simulated(release: Release) -> Corpus:
    """Return histories in which each event repeats an earlier one, or lies near the latest ones."""
    random, size = np.random.default_rng(0), len(release.vocabulary)
    events = np.clip(max(_EVENTS_A_TOKEN * size, release.events), _FEWEST_EVENTS, _MOST_EVENTS)
    # Each has one event more, so that some can be held out.
    options, shares = np.minimum(LENGTHS + 1, _LONGEST), _shares(release.lengths)
    lengths = -np.sort(-random.choice(options, round(events / (options @ shares)), p=shares))
    rows = np.zeros((len(lengths), lengths[0]), np.int64)
    rows[:, 0] = random.choice(size, len(rows), p=_shares(release.counts.numpy()))
    for place in range(1, lengths[0]):
        count, fading = (lengths > place).sum(), _shares(_FADING ** np.arange(place)[::-1])
        history = torch.from_numpy(rows[:count, :place])
        states = _SHARPER * torch.from_numpy(fading).float() @ release.places[history]
        new = [
            tokens[
                (x.cumsum(1) < torch.from_numpy(random.random((len(x), 1)))).sum(1) % len(tokens)
            ]
            for tokens, x in release.chances(states, history, random)
        ]
        again = rows[np.arange(count), random.choice(place, count, p=fading)]
        repeats = random.random(count) < release.repeats[min(place, REPEAT_PLACES) - 1]
        rows[:count, place] = np.where(repeats, again, torch.cat(new).numpy())
    tokens = rows[np.arange(lengths[0]) < lengths[:, None]].astype(np.int32)
    ids = [*map(str, range(len(rows)))]
    return Corpus(ids, release.vocabulary, tokens, np.append(0, lengths.cumsum()))


def _shares(weights: NDArray[Any]) -> NDArray[np.float64]:
    shares: NDArray[np.float64] = weights / weights.sum(dtype=np.float64)
    return shares
