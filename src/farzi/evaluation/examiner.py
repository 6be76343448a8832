"""Scoring models on the validation or the test events."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from farzi.data.dataset import Dataset, Integers, Part, spans
from farzi.engine.layout import Weights
from farzi.errors import require
from farzi.evaluation.metrics import Scores, headline_metric
from farzi.models.base import SequenceModel
from farzi.models.reading import read, window_starts

_SCORES = 1 << 21  # held at once
_CHECK_TARGETS = 10_000


def rank_targets(scores: Tensor, targets: Tensor, seen: tuple[Tensor, Tensor] | None) -> Tensor:
    """For each row of `scores`: the target's rank, its AUC and its cross-entropy, as (3, rows).

    A tie counts against the target. `seen` gives the rows and columns to leave out of the ranking;
    a target among them is a miss, of infinite rank. Cross-entropy is never masked.
    """
    scores = scores.log_softmax(dim=1)
    own = scores.gather(1, targets[:, None])
    require(not own.isnan().any(), "The model's scores are NaN: lower its learning rate.")
    ranked = torch.full_like(own[:, 0], scores.shape[1])
    if seen is not None:
        scores[seen] = torch.nan  # Compares as false.
        ranked -= scores.isnan().sum(dim=1)
    rank = (scores >= own).sum(dim=1).to(own.dtype)
    rank = rank.masked_fill(scores.gather(1, targets[:, None])[:, 0].isnan(), torch.inf)
    auc = ((ranked - rank) / (ranked - 1).clamp_min(1)).clamp_min(0)
    return torch.stack([rank, auc, -own[:, 0]])


class Examiner:
    """Holds one part's targets, and ranks each against the whole catalogue.

    `most_targets` keeps a fixed random sample of the sequences.
    """

    def __init__(
        self,
        dataset: Dataset,
        part: Part,
        masked: bool,
        device: torch.device,
        most_targets: int | None = None,
    ) -> None:
        self.dataset, self.masked, self.device = dataset, masked, device
        self.metric = headline_metric(dataset.corpus.kind)
        start, self._end = dataset.targets[part]
        counts = self._end - start
        if most_targets is not None and counts.sum() > most_targets:
            order = np.random.default_rng(0).permutation(len(counts))
            counts[order[np.cumsum(counts[order]) - counts[order] >= most_targets]] = 0
        self.sequences, self.positions = spans(start, counts)
        self.targets = dataset.corpus.tokens[self._offsets + self.positions].astype(np.int64)
        self._windows: dict[int, tuple[Tensor, Tensor]] = {}

    @classmethod
    def for_checks(cls, dataset: Dataset, masked: bool, device: torch.device) -> "Examiner":
        """On the validation events, or on a fixed sample where they are many."""
        return cls(dataset, "validation", masked, device, _CHECK_TARGETS)

    @property
    def _offsets(self) -> Integers:
        return self.dataset.corpus.offsets[self.sequences]

    def hidden(self, model: SequenceModel, weights: Weights) -> Tensor:
        """The model's state before each target."""
        if model.context not in self._windows:
            self._windows[model.context] = self._cut_windows(model.context)
        return read(model, weights, *self._windows[model.context])

    def score_model(self, model: SequenceModel, weights: Weights) -> Scores:
        return self.score_factors(self.hidden(model, weights), weights["embedding"])

    def score_factors(self, hidden: Tensor, embedding: Tensor) -> Scores:
        return self._score(lambda rows: hidden[rows] @ embedding.T)

    def score_popularity(self) -> Scores:
        """Rank by training counts, plus one so that the cross-entropy is finite."""
        logits = self._tensor(self.dataset.train_counts + 1).float().log()
        return self._score(lambda rows: logits.expand(len(self.targets[rows]), -1))

    @torch.no_grad()
    def _score(self, logits: Callable[[slice], Tensor]) -> Scores:
        size = max(16, _SCORES // self.dataset.vocabulary_size)
        offsets, results = self._offsets, []
        for first in range(0, len(self.targets), size):
            rows, seen = slice(first, first + size), None
            if self.masked:
                owner, index = spans(offsets[rows], self.positions[rows])
                seen = self._tensor(owner), self._tensor(self.dataset.corpus.tokens[index])
            results.append(rank_targets(logits(rows), self._tensor(self.targets[rows]), seen))
        rank, auc, loss = torch.cat(results, dim=1).cpu().double().numpy()
        return Scores(self.dataset.corpus.kind, self.sequences, rank, auc, loss)

    def _cut_windows(self, context: int) -> tuple[Tensor, Tensor]:
        context = min(context, int(self.positions.max()))
        most_known = self._end[self.sequences] - 1
        start = window_starts(self.positions, most_known, context)
        _, first, window = np.unique(self._offsets + start, return_index=True, return_inverse=True)
        counts = np.minimum(most_known - start, context)[first]
        tokens = self.dataset.corpus.windows(self.sequences[first], start[first], counts, context)
        return self._tensor(tokens), self._tensor(window * context + self.positions - 1 - start)

    def _tensor(self, array: Integers) -> Tensor:
        return torch.from_numpy(array.astype(np.int64)).to(self.device)
