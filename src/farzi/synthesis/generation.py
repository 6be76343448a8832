"""Generated inputs: rows that the teachers write, to cover the catalogue and copy no real run."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from farzi.data.dataset import Dataset, Integers
from farzi.data.runs import RealRows
from farzi.data.sizes import Size
from farzi.models.model import Predictor
from farzi.runtime.devices import to_device
from farzi.runtime.progress import Progress, silent
from farzi.synthesis.quotas import repeat_rates, token_counts, token_quotas, usefulness

_HISTORY = 12  # The teachers read this many events in order to draw the next.
_TEMPERATURES = 1.0, 1.6  # Real users stray more than teachers expect, and students must follow.
_SPENT = 1e-3  # This is what is left of a quota that is used up, so that a draw is always possible.
_BLOCKS, _BLOCK_ELEMENTS = 16, 1 << 21  # Quotas are brought up to date after each block of rows.
_REDRAWS, _ROUNDS = 20, 8


def generate_inputs(
    dataset: Dataset,
    teachers: Predictor,
    size: Size,
    length: int,
    seed: int,
    device: torch.device,
    progress: Progress = silent,
) -> Integers:
    """Return tokens of this size, in which each sequence is rows of `length`, end to end.

    Rows that copy real data are drawn again. That can fail only where the data has so few tokens
    that nearly every run is real.
    """
    each = -(-size.length // length)
    places = np.arange(each * length).reshape(each, length) < size.length
    used = np.tile(places, (size.sequences, 1))
    writer = Writer(dataset, teachers, used, seed, device)
    rows = np.zeros(used.shape, np.int64)
    tokens, again = rows.reshape(size.sequences, -1)[:, : size.length], np.arange(len(rows))
    for turn in range(_ROUNDS):
        writer.write(rows, again, silent if turn else progress)
        writer.fill_gaps(rows)
        again = np.flatnonzero(writer.real.copied(tokens, np.full(len(tokens), size.length)))
        if not len(again):
            break
        writer.take_back(rows, again)
    return tokens.copy()


class Writer:
    """Draws rows from the teachers' predictions, tilted towards tokens whose quotas are unspent.

    In a log, whether an event repeats one of its row is drawn first, at the log's own rate, and
    only the others count against the quotas; and each row has a temperature of its own. Text
    repeats its words as the teachers see fit.
    """

    def __init__(
        self,
        dataset: Dataset,
        teachers: Predictor,
        used: NDArray[np.bool_],
        seed: int,
        device: torch.device,
    ) -> None:
        self.real = RealRows(dataset, used.shape[1])
        self._teachers, self._used, self._device = teachers, used, device
        self._random = np.random.default_rng([seed, 3])
        self._boundary = dataset.corpus.vocabulary.special.get("boundary")
        self._text = dataset.corpus.kind == "text"
        rates = np.zeros(used.shape[1]) if self._text else repeat_rates(dataset, used.shape[1])
        self._repeats = self._random.random(used.shape) < rates
        self._temperatures = self._random.uniform(*_TEMPERATURES, (len(used), 1)).astype("f4")
        self._counted = used & ~self._repeats
        shares = usefulness(dataset, used.shape[1])
        self._quotas = token_quotas(shares, int(self._counted.sum()), self._text)
        self._left = self._quotas.copy()
        self._counts = token_counts(dataset) + 0.5

    def write(self, rows: Integers, chosen: Integers, progress: Progress) -> None:
        """Draw the `chosen` rows, in place."""
        rows[chosen, 0] = self._first_tokens(len(chosen))
        np.subtract.at(self._left, rows[chosen, 0], 1)
        size = np.clip(len(chosen) // _BLOCKS, 1, max(16, _BLOCK_ELEMENTS // len(self._left)))
        for place in range(1, rows.shape[1]):
            active = self._random.permutation(chosen[self._used[chosen, place]])
            history = rows[active, max(0, place - _HISTORY) : place]
            at_once = max(1, self._teachers.block_positions // history.shape[1])
            for first in range(0, len(active), at_once):
                own, inputs = active[first:][:at_once], history[first:][:at_once]
                logits = self._teachers.predict(to_device(inputs, self._device)).plain()
                logits = logits.at(slice(inputs.shape[1] - 1, None, inputs.shape[1]))
                for start in range(0, len(own), size):
                    block = slice(start, start + size)
                    self._draw(rows, own[block], place, logits.at(block).dense())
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

    def _draw(self, rows: Integers, chosen: Integers, place: int, logits: Tensor) -> None:
        """Draw the token at `place` in each of the `chosen` rows, from its `logits`."""
        repeats = self._repeats[chosen, place]
        tilt = np.log(np.maximum(self._left, _SPENT) / self._counts, dtype=np.float32)
        logits = logits.nan_to_num_(0.0)
        if self._text:
            logits += to_device(tilt, self._device)
        else:
            logits /= to_device(self._temperatures[chosen], self._device)
            earlier = to_device(rows[chosen, :place], self._device)
            own = logits.gather(1, earlier)
            # Far enough apart to decide, and near enough that the other kind remains a last resort.
            own += to_device(np.where(repeats, 1e3, -1e3).astype("f4"), self._device)[:, None]
            logits.add_(to_device(tilt, self._device)).scatter_(1, earlier, own)
        waiting = np.arange(len(chosen))
        for _ in range(_REDRAWS):
            own = logits if len(waiting) == len(chosen) else logits[waiting]
            rows[chosen[waiting], place] = self._sample(own)
            waiting = waiting[self.real.copy_ends(rows[chosen[waiting], : place + 1])[:, -1]]
            if not len(waiting):
                break
            logits[waiting, rows[chosen[waiting], place]] = -1e4
        np.subtract.at(self._left, rows[chosen[~repeats], place], 1)

    def _sample(self, logits: Tensor) -> Integers:
        cumulative = logits.softmax(dim=1).cumsum_(dim=1)
        points = to_device(1 - self._random.random((len(logits), 1), np.float32), self._device)
        tokens: Integers = torch.searchsorted(cumulative, points * cumulative[:, -1:]).cpu().numpy()
        return tokens[:, 0]
