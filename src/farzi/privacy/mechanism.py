"""The one place where a private summary reads events: sums over users, with Gaussian noise.

In each sum, a user's part is scaled to a length of one. So adding or removing a user moves it by at
most one, whatever they did. An answer that takes a share `s` of the budget has `1/√s` times
the release's noise, so that all of them together are as private as one answer with that noise.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from randomgen import ChaCha
from scipy import sparse
from scipy.stats import norm

from farzi.data.dataset import Dataset, Integers, distinct, spans
from farzi.data.pairs import near_pairs
from farzi.data.samplers import training_only
from farzi.data.vocabulary import Vocabulary
from farzi.privacy.release import LATEST, LENGTHS, REPEAT_PLACES, Floats
from farzi.summary.manifest import Spending

_FARTHEST = 4


class Mechanism:
    """Answers questions about each user's latest training events, until its budget is spent.

    Args:
        dataset: the real events.
        public: tells for each token whether its id is known without them.
        spending: the guarantee.
    """

    def __init__(self, dataset: Dataset, public: NDArray[np.bool_], spending: Spending) -> None:
        self._dataset, self._public, self._spending, self._left = dataset, public, spending, 1.0
        self._random = np.random.Generator(ChaCha())  # The system keys it, and no seed can.

    def noise(self, share: float) -> float:
        """Return the standard deviation of an answer that takes this share of the budget."""
        return float(self._spending.noise / share**0.5)

    def lengths(self, share: float) -> Floats:
        """Count the users by the first of `LENGTHS` that their history does not pass."""
        users = np.flatnonzero(lengths := self._dataset.train_end)
        cells = np.searchsorted(LENGTHS[:-1], lengths[users])
        return self._counted(users, cells, len(LENGTHS), share)

    def repeats(self, share: float) -> Floats:
        """Count new items and repeats at each early place in a history, as (places, 2)."""
        users, places, tokens = self._events()
        repeated = np.ones(len(users), int)
        repeated[np.unique(users * len(self._public) + tokens, return_index=True)[1]] = 0
        cells, later = 2 * (np.minimum(places, REPEAT_PLACES) - 1) + repeated, places > 0
        return self._counted(users[later], cells[later], 2 * REPEAT_PLACES, share).reshape(-1, 2)

    def items(self, share: float, most: int | None) -> tuple[Vocabulary, Floats]:
        """Count each item's users, and keep the public ids and the `most` that are clearly shared.

        The threshold is that of Gopi et al. (2020): one user's own ids pass it only with a chance
        of `selection_delta`, however many they have.
        """
        size, (users, _, tokens) = len(self._public), self._events()
        counts = self._counted(*np.divmod(distinct(users * size + tokens), size), size, share)
        own, chance = np.arange(1, LATEST + 1), self._spending.selection_delta
        threshold = np.max(own**-0.5 + self.noise(share) * norm.isf(chance / own))
        # An id that is only in held-out or older events is not there to be chosen.
        kept = self._public | ((counts > threshold) & np.isin(np.arange(size), tokens))
        kept[np.argsort(np.where(kept, -counts, np.inf))[most or size :]] = False
        vocabulary, before = self._dataset.corpus.vocabulary.sorted(kept), self._dataset.corpus
        self._dataset = self._dataset.in_vocabulary(vocabulary)
        return vocabulary, counts[before.vocabulary.tokens_for(vocabulary)]

    def gather_neighbours(self, sampled: float) -> None:
        """Prepare for `pull`, in which each user takes part with this chance."""
        dataset, size = self._dataset, self._dataset.vocabulary_size
        users = np.flatnonzero(self._random.random(len(dataset.train_end)) < sampled)
        parts = [
            (pairs.sequences * size + one, other, (one != other) * np.float32(pairs.weight))
            for pairs in near_pairs(training_only(dataset, users), _FARTHEST, LATEST)
            for one, other in ((pairs.before, pairs.after), (pairs.after, pairs.before))
        ]
        rows, columns, weights = map(np.concatenate, zip(*parts, strict=True))
        cells, rows = np.unique(rows[weights > 0], return_inverse=True)
        where = rows, columns[weights > 0]
        table = sparse.csr_array((weights[weights > 0], where), (len(cells), size))
        self._neighbours = sparse.diags_array(1 / table.sum(axis=1)) @ table
        self._users, self._items = np.divmod(cells, size)

    def pull(self, places: Floats, expected: Floats, emphasis: Floats, share: float) -> Floats:
        """Sum, for each item, how far the `places` of its neighbours lie from those `expected`."""
        errors = (self._neighbours @ places - expected[self._items]) * emphasis[self._items, None]
        return self._answer(self._users, self._items, errors, len(places), share)

    def _events(self) -> tuple[Integers, Integers, Integers]:
        dataset = self._dataset
        counts = dataset.train_end.clip(max=LATEST)
        starts = dataset.corpus.offsets[:-1] + dataset.train_end - counts
        users, index = spans(starts, counts)
        return users, index - starts[users], dataset.corpus.tokens[index]

    def _counted(self, users: Integers, cells: Integers, size: int, share: float) -> Floats:
        both, counts = np.unique(users * size + cells, return_counts=True)
        return self._answer(*np.divmod(both, size), counts[:, None], size, share)[:, 0]

    def _answer(
        self, users: Integers, cells: Integers, rows: NDArray[Any], size: int, share: float
    ) -> Floats:
        """Add each row to its cell, of which no user may name one twice."""
        self._left -= share
        if self._left < -1e-9:
            raise RuntimeError("The privacy budget is spent.")
        scaled = (unit_scales(users, rows), (cells, np.arange(len(cells))))
        total = sparse.csr_array(scaled, (size, len(cells))) @ rows
        answer: Floats = self._random.normal(total, self.noise(share)).astype(np.float32)
        return answer


def unit_scales(users: Integers, rows: NDArray[Any]) -> NDArray[np.float64]:
    """Return the factor for each row with which all of its user's rows have a length of one."""
    squares = np.bincount(users, np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    scales: NDArray[np.float64] = (squares[users] + 1e-12) ** -0.5
    return scales
