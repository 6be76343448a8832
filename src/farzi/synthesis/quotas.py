"""How often each token should be an input, and how often a row should repeat one."""

import numpy as np
from numpy.typing import NDArray

from farzi.data.dataset import Dataset, Integers, spans
from farzi.data.samplers import WindowSampler, training_events

_REPEAT_WINDOWS, _REPEAT_EVENTS = 20_000, 400_000
_FEWEST_WINDOWS = 20  # This many must reach a place in a row for it to get a rate of its own.
_LATEST_SEQUENCES = 200_000
_FLATTENING = 0.75


def token_counts(dataset: Dataset) -> NDArray[np.float64]:
    """Return the training counts. One boundary stands between two sentences, so it counts half."""
    counts = dataset.train_counts.astype(np.float64)
    if "boundary" in dataset.corpus.vocabulary.special:
        counts[dataset.corpus.vocabulary.special["boundary"]] /= 2
    return counts


def usefulness(dataset: Dataset, length: int) -> NDArray[np.float64]:
    """Return each token's share of the events that a model will read.

    In a log, half of that is its share of each sequence's latest `length` events: predictions are
    made from those, and for light users as often as for heavy ones.
    """
    shares = token_counts(dataset)
    shares /= shares.sum()
    if dataset.corpus.kind == "text":
        return shares
    every = slice(None, None, len(dataset.train_end) // _LATEST_SEQUENCES + 1)
    counts = np.minimum(dataset.train_end, length)
    _, index = spans(
        (dataset.corpus.offsets[:-1] + dataset.train_end - counts)[every], counts[every]
    )
    latest = np.bincount(dataset.corpus.tokens[index], minlength=len(shares))
    shares += latest / max(len(index), 1)
    return shares / 2


def token_quotas(shares: NDArray[np.float64], places: int, text: bool) -> Integers:
    """Divide `places` inputs among tokens that have these `shares` of usefulness.

    In a log, each token gets one, from the most useful down, and any further places go by a root of
    the shares: a model has the most to learn about common items, but must read all. Words keep
    their own proportions, or the rows would not be language, but each gets a place as long as that
    takes no more than half of them.
    """
    floors = np.zeros(len(shares))
    floors[np.argsort(-shares, kind="stable")[: places // 2 if text else places]] = 1
    weights = shares ** (1.0 if text else _FLATTENING)
    low, high = 0.0, places / weights.max()
    for _ in range(60):
        middle = (low + high) / 2
        too_many = np.maximum(middle * weights, floors).sum() > places
        low, high = (low, middle) if too_many else (middle, high)
    wanted = np.maximum(low * weights, floors)
    quotas = wanted.astype(np.int64)
    quotas[np.argsort(quotas - wanted, kind="stable")[: places - quotas.sum()]] += 1
    return quotas


def repeat_rates(dataset: Dataset, length: int) -> NDArray[np.float64]:
    """Return, for each place in a real window, how often its token occurred earlier in it."""
    count = min(_REPEAT_WINDOWS, _REPEAT_EVENTS // length + 1)
    sampler = WindowSampler(training_events(dataset), length)
    windows = sampler.draw(count, np.random.default_rng(0))
    tokens, rates = windows.tokens(dataset, length), np.zeros(length)
    for place in range(1, length):
        rows = tokens[windows.counts > place]
        repeats = (rows[:, :place] == rows[:, place, None]).any(axis=1)
        rates[place] = repeats.mean() if len(rows) >= _FEWEST_WINDOWS else rates[place - 1]
    return rates
