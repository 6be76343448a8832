"""Scoring models and rules on the validation or the test events."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from farzi.data.dataset import Dataset, Integers, Part, spans
from farzi.models.model import Predictor, window_starts
from farzi.runtime.devices import to_device
from farzi.scoring.metrics import Check, Scores, headline_metric

# About this many are ranked at once: what stays in a CPU's cache, or keeps a GPU busy.
_CPU_SCORES, _GPU_SCORES = 1 << 19, 1 << 26
_FEWEST_ROWS, _MOST_SCORES = 96, 1 << 24  # Fewer rows would read a large table too often.
_CHECK_TARGETS = 10_000


def rank_targets(scores: Tensor, targets: Tensor, seen: tuple[Tensor, Tensor] | None) -> Tensor:
    """Return the target's rank, its AUC and its cross-entropy for each row, as (3, rows).

    A tie counts against the target. `seen` gives the rows and columns to leave out of the ranking,
    and a target among them is a miss, of infinite rank. Cross-entropy is never masked. A row that
    is not a number, as from a model that diverged, gets the worst of each.
    """
    scores = scores.log_softmax(dim=1)
    own = scores.gather(1, targets[:, None])
    ranked = torch.full_like(own[:, 0], scores.shape[1])
    if seen is not None:
        scores.index_put_(seen, scores.new_full((), torch.nan))  # It compares as false.
        ranked -= scores.isnan().sum(dim=1, dtype=torch.int32)
    rank = (scores >= own).sum(dim=1, dtype=torch.int32).to(own.dtype)
    rank = rank.masked_fill(scores.gather(1, targets[:, None])[:, 0].isnan(), torch.inf)
    auc = ((ranked - rank) / (ranked - 1).clamp_min(1)).clamp_min(0)
    return torch.stack([rank, auc, (-own[:, 0]).nan_to_num(torch.inf, torch.inf)])


class Evaluator:
    """Holds the targets of one part of a dataset, and ranks each against the whole catalogue.

    Args:
        dataset: the data.
        part: `validation` or `test`.
        masked: whether to leave the items already seen out of the ranking.
        device: where the models to be scored are.
        most_targets: if there are more, a fixed random sample of the sequences is kept.
        metric: what choices go by; by default, the usual one for the data.
    """

    def __init__(
        self,
        dataset: Dataset,
        part: Part,
        masked: bool,
        device: torch.device,
        most_targets: int | None = None,
        metric: str | None = None,
    ) -> None:
        self.dataset, self.masked, self.device = dataset, masked, device
        self.metric = metric or headline_metric(dataset.corpus.kind)
        start, self._end = dataset.targets[part]
        counts, missed = self._end - start, dataset.missed.get(part, 0 * start)
        if most_targets is not None and counts.sum() > most_targets:
            order = np.random.default_rng(0).permutation(len(counts))
            kept = np.empty(len(counts), bool)
            kept[order] = np.cumsum(counts[order]) - counts[order] < most_targets
            counts, missed = counts * kept, missed * kept
        self._missed = np.repeat(np.arange(len(missed)), missed)
        self.sequences, self.positions = spans(start, counts)
        self._offsets = dataset.corpus.offsets[self.sequences]
        self._targets = dataset.corpus.tokens[self._offsets + self.positions]
        self._latest: tuple[int, Integers] = 0, self._targets[:0]
        """This is how far a long history has been read, and where each token last stood in it."""

    @classmethod
    def for_checks(
        cls, dataset: Dataset, masked: bool, device: torch.device, metric: str | None = None
    ) -> "Evaluator":
        """Return one for the validation events, or for a fixed sample where they are many."""
        return cls(dataset, "validation", masked, device, _CHECK_TARGETS, metric)

    def last_tokens(self) -> Integers:
        """Return the token just before each target."""
        return self.dataset.corpus.tokens[self._offsets + self.positions - 1]

    def histories(self, targets: Integers) -> tuple[Integers, Integers, Integers]:
        """Return the events before these targets: each one's place in `targets`, token and age.

        A history that is longer than the vocabulary gives each token once, at its latest.
        """
        starts, counts = self._offsets[targets], self.positions[targets]
        tokens, size = self.dataset.corpus.tokens, self.dataset.vocabulary_size
        parts = [spans(starts, counts * (counts <= size))]
        for row in np.flatnonzero(counts > size):
            start, end, (done, latest) = starts[row], starts[row] + counts[row], self._latest
            if not start < done <= end:
                done, latest = start, np.full(size, -1)
            np.maximum.at(latest, tokens[done:end], np.arange(done, end))
            self._latest, seen = (end, latest), latest[latest >= 0]
            parts.append((np.full(len(seen), row), seen))
        owner, index = map(np.concatenate, zip(*parts, strict=True))
        return owner, tokens[index], (starts + counts)[owner] - index

    def score(self, predictor: Predictor) -> Scores:
        """Score a model or an ensemble."""

        def blocks() -> Iterator[tuple[Integers, Tensor]]:
            for targets, windows, picks in self._windows(predictor):
                logits = predictor.predict(self._tensor(windows), picks).plain()
                for rows in self._slices(len(targets)):
                    yield targets[rows], logits.at(rows).dense()

        return self._ranked(blocks())

    def check(self, predictor: Predictor) -> Check:
        """Return the headline metric and the cross-entropy of a model or an ensemble."""
        scores = self.score(predictor)
        return Check(scores.value(self.metric), scores.value("cross_entropy"))

    def score_rule(self, rule: Callable[[Integers], Tensor]) -> Scores:
        """Score a function from the numbers of some targets to their logits."""
        every = np.arange(len(self._targets))
        return self._ranked((every[rows], rule(every[rows])) for rows in self._slices(len(every)))

    def _slices(self, count: int) -> Iterator[slice]:
        scores = _CPU_SCORES if self.device.type == "cpu" else _GPU_SCORES
        tokens = self.dataset.vocabulary_size
        size = max(min(_FEWEST_ROWS, _MOST_SCORES // tokens), scores // tokens, 1)
        return (slice(first, first + size) for first in range(0, count, size))

    @torch.no_grad()
    def _ranked(self, blocks: Iterable[tuple[Integers, Tensor]]) -> Scores:
        results = torch.empty(3, len(self._targets), dtype=torch.float64, device=self.device)
        for targets, logits in blocks:
            seen = None
            if self.masked:
                owner, tokens, _ = self.histories(targets)
                seen = self._tensor(owner), self._tensor(tokens)
            ranks = rank_targets(logits, self._tensor(self._targets[targets]), seen)
            results[:, self._tensor(targets)] = ranks.double()
        rank, auc, loss = results.cpu().numpy()
        return Scores(self.dataset.corpus.kind, self.sequences, rank, auc, loss, self._missed)

    def _windows(self, predictor: Predictor) -> Iterator[tuple[Integers, Integers, Integers]]:
        """Yield some targets, the windows before them, and their places in the flattened windows.

        The windows of a block have one length, so that none is padded.
        """
        most_known = self._end[self.sequences] - 1
        start = window_starts(self.positions, most_known, predictor.context)
        lengths = np.minimum(most_known - start, predictor.context)
        for length in np.unique(lengths):
            targets = np.flatnonzero(lengths == length)
            firsts, window = np.unique((self._offsets + start)[targets], return_inverse=True)
            size = max(1, predictor.block_positions // length)
            for first in range(0, len(firsts), size):
                own = slice(*np.searchsorted(window, [first, first + size]))
                cells = firsts[first : first + size, None] + np.arange(length)
                places = self.positions[targets[own]] - 1 - start[targets[own]]
                picks = (window[own] - first) * length + places
                yield targets[own], self.dataset.corpus.tokens[cells], picks

    def _tensor(self, array: Integers) -> Tensor:
        return to_device(np.asarray(array, dtype=np.int64), self.device)
