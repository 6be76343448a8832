"""A summary's inputs: rows that the teachers write, to cover the catalogue and copy no user."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from farzi.config.distillation import Distillation
from farzi.data.dataset import Dataset, Integers
from farzi.data.samplers import WindowSampler, sample_windows, training_events
from farzi.data.sizes import Size
from farzi.distillation.copies import RealRows
from farzi.jobs.environment import Environment
from farzi.losses.logits import Logits
from farzi.losses.sampled import Candidates, CandidateSampler, at_quantiles
from farzi.runtime.devices import to_device
from farzi.runtime.progress import Progress, silent
from farzi.summary.recipe import SAMPLED_FROM
from farzi.teachers.ensemble import Ensemble
from farzi.teachers.knowledge import Knowledge

_HISTORY = 12  # The teachers read this many events in order to draw the next.
_TEMPERATURES = 1.0, 1.6  # Real users stray more than teachers expect, and students must follow.
_SPENT = 1e-3  # This is what is left of a quota that is used up, so that a draw is always possible.
_BLOCKS, _BLOCK_ELEMENTS = 16, 1 << 21  # Quotas are brought up to date after each block of rows.
_SAMPLED_ROWS, _CANDIDATES = 128, 4096
_REDRAWS, _ROUNDS = 20, 8
_FLATTENING = 0.75


def write_inputs(
    env: Environment, knowledge: Knowledge, teachers: Ensemble, settings: Distillation
) -> Tensor:
    """Return tokens of the summary's size, in which each sequence is rows end to end.

    Real events are read only to draw again a row that copies them. That can fail only where the
    data has so few tokens that nearly every run is real.
    """
    size, length = settings.shape, settings.recipe.row_length(settings.shape)
    if settings.inputs == "real":
        return real_inputs(env.dataset, settings).to(env.device)
    each = -(-size.length // length)
    places = np.arange(each * length).reshape(each, length) < size.length
    used = np.tile(places, (size.sequences, 1))
    writer = Writer(knowledge, teachers, RealRows(env.dataset, length), used, settings.seed)
    rows = np.zeros(used.shape, np.int64)
    tokens, again = rows.reshape(size.sequences, -1)[:, : size.length], np.arange(len(rows))
    for turn in range(_ROUNDS):
        writer.write(rows, again, silent if turn else env.progress)
        writer.fill_gaps(rows)
        again = np.flatnonzero(writer.real.copied(tokens, np.full(len(tokens), size.length)))
        if not len(again):
            break
        writer.take_back(rows, again)
    return to_device(tokens.copy(), env.device)


class Writer:
    """Draws rows from the teachers' predictions, tilted towards tokens whose quotas are unspent.

    In a log, whether an event repeats one of its row is drawn first, at the log's own rate, and
    only the others count against the quotas; and each row has a temperature of its own. Text
    repeats its words as the teachers see fit.
    """

    def __init__(
        self,
        knowledge: Knowledge,
        teachers: Ensemble,
        real: RealRows,
        used: NDArray[np.bool_],
        seed: int,
    ) -> None:
        self.real, self._teachers, self._used, self._device = real, teachers, used, teachers.device
        self._random, statistics = np.random.default_rng([seed, 3]), knowledge.statistics
        self._boundary, self._text = knowledge.vocabulary.special.get("boundary"), knowledge.is_text
        rates = statistics.repeat_rates(used.shape[1])
        self._repeats = self._random.random(used.shape) < rates
        self._temperatures = self._random.uniform(*_TEMPERATURES, (len(used), 1)).astype("f4")
        self._counted = used & ~self._repeats
        shares = statistics.usefulness(used.shape[1])
        self._quotas = token_quotas(shares, int(self._counted.sum()), self._text)
        self._left = self._quotas.copy()
        self._counts = statistics.counts + 0.5
        self._sampled = len(self._counts) >= SAMPLED_FROM and not self._text
        if self._sampled:  # Candidates miss many likely tokens, so rows stray already.
            self._temperatures *= (_CANDIDATES / len(self._counts)) ** 0.2

    def write(self, rows: Integers, chosen: Integers, progress: Progress) -> None:
        """Draw the `chosen` rows, in place."""
        rows[chosen, 0] = self._first_tokens(len(chosen))
        np.subtract.at(self._left, rows[chosen, 0], 1)
        most = _SAMPLED_ROWS if self._sampled else max(16, _BLOCK_ELEMENTS // len(self._left))
        size = np.clip(len(chosen) // _BLOCKS, 1, most)
        for place in range(1, rows.shape[1]):
            active = self._random.permutation(chosen[self._used[chosen, place]])
            history = rows[active, max(0, place - _HISTORY) : place]
            at_once = max(1, self._teachers.block_positions // history.shape[1])
            for first in range(0, len(active), at_once):
                own, inputs = active[first:][:at_once], history[first:][:at_once]
                ends = np.arange(inputs.shape[1] - 1, inputs.size, inputs.shape[1])
                logits = self._teachers.predict(to_device(inputs, self._device), ends).plain()
                for start in range(0, len(own), size):
                    block = slice(start, start + size)
                    self._draw(rows, own[block], place, logits.at(block))
            progress(place / (rows.shape[1] - 1))

    def take_back(self, rows: Integers, chosen: Integers) -> None:
        """Give the tokens of these rows back to their quotas."""
        np.add.at(self._left, rows[chosen][self._counted[chosen]], 1)

    def fill_gaps(self, rows: Integers) -> None:
        """Put each token that has a quota and was never drawn in place of one that is over its own.

        Late places go first, since they are history for the fewest others.
        """
        drawn = np.bincount(rows[self._used], minlength=len(self._left))
        missing = np.flatnonzero((drawn == 0) & (self._quotas > 0))
        waiting = missing[np.argsort(self._counts[missing], kind="stable")].tolist()
        for place in range(rows.shape[1] - 1, 0, -1):
            for row in np.flatnonzero(self._counted[:, place]) if waiting else ():
                token = rows[row, place]
                alone = self._text or np.count_nonzero(rows[row] == token) == 1
                if waiting and self._left[token] < 0 and alone:
                    rows[row, place] = waiting.pop()
                    self._left[token] += 1
                    self._left[rows[row, place]] -= 1

    def _first_tokens(self, count: int) -> Integers:
        """Begin with every token in turn, the rarest first: the teachers seldom draw those."""
        if self._boundary is not None:
            return np.full(count, self._boundary)
        tokens = np.repeat(np.arange(len(self._left)), np.maximum(self._left, 0))
        if not len(tokens):
            tokens = np.arange(len(self._left))
        turn = np.arange(len(tokens)) - np.searchsorted(tokens, tokens)
        # With few rows, rare tokens alone would teach a student that sequences begin with those.
        rarity = np.log(self._counts[tokens]) * min(1, count / len(self._left))
        order = np.lexsort((rarity + self._random.gumbel(size=len(tokens)), turn))
        return self._random.permutation(np.resize(tokens[order], count))

    def _draw(self, rows: Integers, chosen: Integers, place: int, scores: Logits) -> None:
        """Draw the token at `place` in each of the `chosen` rows, from its `scores`."""
        repeats, left = self._repeats[chosen, place], np.maximum(self._left, _SPENT)
        tilt = to_device(np.log(left / self._counts, dtype=np.float32), self._device)
        earlier, tokens = to_device(rows[chosen, :place], self._device), np.arange(len(left))
        if self._sampled:
            among = self._candidates(left).including(earlier.ravel())
            logits = scores.among(among).dense().sub_(among.correction)
            tilt, earlier = tilt[among.tokens] + among.correction, among.places_of(earlier)
            tokens = among.tokens.cpu().numpy()
        else:
            logits = scores.dense()
        logits = logits.nan_to_num_(0.0)
        if self._text:
            logits += tilt
        else:
            logits /= to_device(self._temperatures[chosen], self._device)
            own = logits.gather(1, earlier)
            # Far enough apart to decide, and near enough that the other kind remains a last resort.
            own += to_device(np.where(repeats, 1e3, -1e3).astype("f4"), self._device)[:, None]
            logits.add_(tilt).scatter_(1, earlier, own)
        waiting = np.arange(len(chosen))
        for _ in range(_REDRAWS):
            drawn = self._sample(logits if len(waiting) == len(chosen) else logits[waiting])
            rows[chosen[waiting], place] = tokens[drawn]
            copies = self.real.copy_ends(rows[chosen[waiting], : place + 1])[:, -1]
            if not len(waiting := waiting[copies]):
                break
            logits[waiting, drawn[copies]] = -1e4
        np.subtract.at(self._left, rows[chosen[~repeats], place], 1)

    def _candidates(self, left: NDArray[np.float64]) -> Candidates:
        """Draw tokens by their quotas, and by their counts so that the cap sees likely ones."""
        shares = left / left.sum() + 0.5 * self._counts / self._counts.sum()
        return CandidateSampler(to_device(shares.astype("f4"), self._device), _CANDIDATES).draw(
            self._random
        )

    def _sample(self, logits: Tensor) -> Integers:
        points = to_device(1 - self._random.random((len(logits), 1), np.float32), self._device)
        tokens: Integers = at_quantiles(logits.softmax(dim=1), points).cpu().numpy()
        return tokens[:, 0]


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


def real_inputs(dataset: Dataset, settings: Distillation) -> Tensor:
    """Return real tokens, as (sequences, length).

    Each row that a student reads comes from a random sequence of its own, which varies the inputs
    far more than a few long sequences would: a log's latest events, or a sentence's first. Where
    too few sequences fill a row, shorter ones are joined.
    """
    size, length = settings.shape, settings.recipe.row_length(settings.shape)
    rows = Size(size.sequences * math.ceil(size.length / length), length)
    latest = dataset.corpus.kind == "events"
    windows = sample_windows(dataset, "filled", rows.events, length, settings.seed, latest=latest)
    sampler = WindowSampler(training_events(dataset), length)
    random, pieces, missing = np.random.default_rng(settings.seed), [], rows.events
    while missing > 0:  # A summary may be larger than what one window of each sequence gives.
        used = np.arange(length) < windows.counts[:, None]
        pieces.append(windows.tokens(dataset, length)[used])
        missing -= len(pieces[-1])
        windows = sampler.draw(max(1, math.ceil(missing / length)), random)
    tokens = np.concatenate(pieces)[: rows.events].reshape(size.sequences, -1)[:, : size.length]
    return torch.from_numpy(tokens.copy())
