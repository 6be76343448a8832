"""What a model trains on, step by step: real events, or a summary in either form."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from farzi.data.dataset import Dataset, Integers
from farzi.data.samplers import WindowSampler, training_inputs
from farzi.engine.layout import Weights
from farzi.errors import require
from farzi.losses.sampled import Candidates, CandidateSampler
from farzi.models.layout import AS_TRAINED, PAD, Layout
from farzi.models.model import Abilities, Model
from farzi.models.packing import Packing, rectangle, rectangles_of, run_packed
from farzi.runtime.devices import to_device
from farzi.summary.lines import kinds_for, lines_of
from farzi.summary.recipe import LARGE_CATALOGUE, Recipe
from farzi.summary.summary import Summary
from farzi.summary.targets import Batch, HardTargets

# Positions add draws from their own targets to a step's candidates: at least one each, and in all
# about this many for each candidate, up to this many each.
_OWN_DRAWS_A_CANDIDATE, _MOST_OWN_DRAWS = 1.5, 8
_LONG_LINES = 8  # A model with no table of positions gets its longest lines once in so many steps.


class Batches(ABC):
    """The batches of one training, and their loss. The plain loop and `unroll` both use these.

    A batch depends on the seed and the step alone, so that a training can stop and go on.
    """

    data: Batch
    """These are the tensors that batches are made from. `unroll` differentiates for them."""
    context: int
    """This is the length of the longest row of inputs."""
    positions: float
    """This is the mean number of positions in a batch: what a step costs."""
    constant = False
    """It is true if every step trains on `data` itself."""

    def __init__(self, recipe: Recipe, vocabulary: int, frequency: Callable[[], Tensor]) -> None:
        self._sampler = None
        if 0 < recipe.candidates < vocabulary:
            self._sampler = CandidateSampler(frequency(), recipe.candidates)
        self.row_updates = self._sampler is not None and vocabulary >= LARGE_CATALOGUE
        """It is true if the optimiser is to touch only the rows in use."""

    @abstractmethod
    def batch(self, data: Batch, seed: int, step: int) -> Batch:
        """Return the batch of a step."""

    @abstractmethod
    def loss(self, model: Model, batch: Batch, weights: Weights | None = None) -> Tensor:
        """Return the mean cross-entropy of the next event, under `weights` or the model's own."""

    def _candidates(self, seed: int, step: int) -> Candidates | None:
        random = np.random.default_rng([seed, step, 1])
        return None if self._sampler is None else self._sampler.draw(random)

    def _token_loss(
        self, loss: Callable[..., Tensor], model: Model, batch: Batch, weights: Weights | None
    ) -> Tensor:
        # On a CPU, one dense gradient at the end costs less than one for each group of rows.
        sampled = self._sampler is not None and batch["inputs"].is_cpu
        sparse = weights is None and (self.row_updates or sampled)
        logits = run_packed(model, batch["inputs"], batch["shapes"], batch["used"], weights, sparse)
        weight = logits.states.new_full(batch["used"].shape, 1 / len(batch["used"]))
        return loss(logits, batch, weight, batch["candidates"])


class RealBatches(Batches):
    """Random windows of the training events."""

    def __init__(
        self, dataset: Dataset, recipe: Recipe, device: torch.device, layout: Layout = AS_TRAINED
    ) -> None:
        super().__init__(
            recipe,
            dataset.vocabulary_size,
            lambda: to_device(dataset.train_counts + 1, device).float(),
        )
        pool = training_inputs(dataset)
        self.data, self.context = {}, min(recipe.context, int(pool.counts.max()))
        self._corpus, self._device, self._left = dataset.corpus, device, layout.padding == "left"
        self._windows = WindowSampler(pool, self.context, dataset.weights)
        length = self._windows.mean_length
        self._rows = max(1, round(min(recipe.batch_events, pool.counts.sum()) / length))
        self.positions = float(self._rows * length)

    def batch(self, data: Batch, seed: int, step: int) -> Batch:
        """Draw windows that hold about the recipe's `batch_events` in all."""
        sequences, starts, counts = self._windows.draw(
            self._rows, np.random.default_rng([seed, step])
        )
        starts, tokens = self._corpus.offsets[sequences] + starts, self._corpus.tokens
        shapes, cells, used = Packing.of([*rectangles_of(starts, counts, self._device, self._left)])
        inputs = np.where(cells == PAD, PAD, tokens[cells])
        arrays = {"inputs": inputs, "used": used, "targets": tokens[cells[used] + 1]}
        batch = {name: to_device(np.array(a, np.int64), self._device) for name, a in arrays.items()}
        candidates = self._candidates(seed, step)
        candidates = candidates and candidates.including(batch["targets"])
        return {**batch, "shapes": shapes, "candidates": candidates}

    def loss(self, model: Model, batch: Batch, weights: Weights | None = None) -> Tensor:
        """Return the loss for the tokens that really came next."""
        return self._token_loss(HardTargets.loss, model, batch, weights)


class SummaryBatches(Batches):
    """A summary's rows, in a new order in each epoch, and laid out as `layout` needs.

    With `unrolled`, the loss can be differentiated twice, and for the summary's own tensors.
    `draws` may be those of an earlier version of the summary, as they take a pass over it.
    """

    def __init__(
        self, summary: Summary, recipe: Recipe, layout: Layout, unrolled: bool, draws: Tensor | None
    ) -> None:
        self._summary = summary = summary.in_rows(recipe.context)
        targets, vocabulary = summary.targets, summary.targets.vocabulary_size
        self.draws = draws
        super().__init__(recipe, vocabulary, self._frequency)
        self.context, self._unrolled = layout.length or summary.context, unrolled
        self._kinds, self._unlimited = kinds_for(summary, layout), layout.unlimited
        self.data = targets.for_training(sampled=self._sampler is not None, unrolled=unrolled)
        self._device = next(iter(self.data.values())).device
        self._lengths = summary.lengths.cpu().numpy()
        self._rows, self._count, self.positions = batch_shape(summary, recipe)
        each = round(_OWN_DRAWS_A_CANDIDATE * recipe.candidates / self.positions)
        self._own_draws = min(max(each, 1), _MOST_OWN_DRAWS)
        if self._count == len(self._rows) and self._sampler is None and self._kinds == ["rows"]:
            starts, random = self._rows * summary.size.length, np.random.default_rng(0)
            packing = self._laid_out(starts, self._lengths[self._rows], 0, random)
            self.data, self.constant = self._gather(self.data, packing, None), True

    @staticmethod
    def of(
        summary: Summary,
        recipe: Recipe,
        layout: Layout = AS_TRAINED,
        *,
        unrolled: bool = False,
        draws: Tensor | None = None,
    ) -> "SummaryBatches":
        """Return the batches for the summary's form."""
        kind = TiedBatches if summary.tokens is None else LabelledBatches
        return kind(summary, recipe, layout, unrolled, draws)

    def batch(self, data: Batch, seed: int, step: int) -> Batch:
        """Take the next rows of the epoch."""
        if self.constant:
            return data
        epoch, turn = divmod(step, len(self._rows) // self._count)
        order = np.random.default_rng([seed, epoch]).permutation(self._rows)
        rows = order[turn * self._count :][: self._count]
        starts, random = rows * self._summary.size.length, np.random.default_rng([seed, step, 2])
        packing = self._laid_out(starts, self._lengths[rows], step, random)
        candidates = self._candidates(seed, step)
        if candidates is not None:
            assert self.draws is not None
            # A position's likely tokens are rare among all, so each brings draws of its own.
            positions = packing.cells[slice(None) if self._summary.tokens is None else packing.used]
            turns = random.integers(self.draws.shape[1], size=(self._own_draws, len(positions)))
            cells = to_device(positions * self.draws.shape[1] + turns, self._device)
            candidates = candidates.including(self.draws.ravel()[cells.ravel()])
        return self._gather(data, packing, candidates)

    def _frequency(self) -> Tensor:
        """Half of the shared candidates are uniform, so that every token is sometimes scored."""
        targets = self._summary.targets
        self.draws = draws = targets.draws() if self.draws is None else self.draws
        counts = torch.zeros(targets.vocabulary_size, device=draws.device)
        counts.index_add_(0, draws.ravel(), counts.new_ones(draws.numel()))
        return counts / draws.numel() + 1 / targets.vocabulary_size

    @abstractmethod
    def _laid_out(
        self, starts: Integers, lengths: Integers, step: int, random: np.random.Generator
    ) -> Packing:
        """Lay out a step's rows."""

    @abstractmethod
    def _gather(self, data: Batch, packing: Packing, candidates: Candidates | None) -> Batch:
        """Return the batch of these cells."""


class LabelledBatches(SummaryBatches):
    """Rows of tokens, with a target of any kind at each position."""

    def loss(self, model: Model, batch: Batch, weights: Weights | None = None) -> Tensor:
        """Return the loss that the summary's kind of target defines."""
        return self._token_loss(self._summary.targets.loss, model, batch, weights)

    def _laid_out(
        self, starts: Integers, lengths: Integers, step: int, random: np.random.Generator
    ) -> Packing:
        kinds = self._kinds
        own = math.ceil(len(starts) * kinds.count("rows") / len(kinds))
        parts = [*rectangles_of(starts[:own], lengths[:own], self._device)] if own else []
        share, width = lengths.sum() / len(kinds), self.context
        if self._unlimited and step % _LONG_LINES:
            width = min(width, max(width // _LONG_LINES, 2 * lengths.max()))
        others = [lines_of(x, starts, lengths, share, width, random) for x in kinds if x != "rows"]
        parts += (
            [(np.vstack([x for x, _ in others]), np.vstack([x for _, x in others]))]
            if others
            else []
        )
        return Packing.of(parts)

    def _gather(self, data: Batch, packing: Packing, candidates: Candidates | None) -> Batch:
        summary, device, (shapes, cells, used) = self._summary, self._device, packing
        assert summary.tokens is not None
        inputs = summary.tokens.ravel()[to_device(cells, device)]
        positions = to_device(cells[used], device)
        return {
            **summary.targets.select(data, positions, candidates, unrolled=self._unrolled),
            "inputs": inputs.masked_fill(to_device(cells == PAD, device), PAD),
            "used": to_device(used, device),
            "shapes": shapes,
            "candidates": candidates,
        }


class TiedBatches(SummaryBatches):
    """Rows of distributions, each an input and the target of the one before."""

    def loss(self, model: Model, batch: Batch, weights: Weights | None = None) -> Tensor:
        """Return the loss for each next distribution."""
        candidates, rows = batch["candidates"], batch["distributions"]
        over = None if candidates is None else candidates.tokens
        logits = model.logits_of_mixtures(rows, over, weights).at(batch["before"])
        return self._summary.targets.loss(logits, batch, batch["weight"], candidates)

    def _laid_out(
        self, starts: Integers, lengths: Integers, step: int, random: np.random.Generator
    ) -> Packing:
        """The kinds of line take turns, as the distributions must be one tensor."""
        kind, width = self._kinds[step % len(self._kinds)], self.context + 1
        if kind == "rows":
            return Packing.of([rectangle(starts, lengths)])
        return Packing.of([lines_of(kind, starts, lengths, lengths.sum(), width, random)])

    def _gather(self, data: Batch, packing: Packing, candidates: Candidates | None) -> Batch:
        ((rows, length),), device = packing.shapes, self._device
        positions, columns = to_device(packing.cells, device), np.arange(length)
        selected = self._summary.targets.select(data, positions, candidates, unrolled=True)
        distributions = selected["distributions"].view(rows, length, -1)
        # The states are shifted to meet their targets, as slicing those would copy a dense tensor.
        before = np.arange(rows)[:, None] * (length - 1) + np.maximum(columns - 1, 0)
        scored = np.zeros(rows * length, bool)
        scored[packing.used] = True
        scored &= (packing.cells % self._summary.size.length > 0) & np.tile(columns > 0, rows)
        return {
            "distributions": distributions,
            "before": to_device(before.ravel(), device),
            "weight": to_device(scored / max(scored.sum(), 1), device).to(distributions.dtype),
            "candidates": candidates,
        }


def check_reads(summary: Summary, abilities: Abilities, name: str) -> None:
    """Refuse a tied summary for a model that can read only tokens."""
    require(
        summary.tokens is not None or abilities.reads_distributions,
        f"A tied summary's inputs are distributions, which {name} cannot read, as it does not just "
        "look its tokens up in an nn.Embedding. Use a labelled summary.",
    )


def batch_shape(summary: Summary, recipe: Recipe) -> tuple[Integers, int, float]:
    """Return the rows in use, how many of them a batch takes, and its mean number of positions."""
    lengths = summary.in_rows(recipe.context).lengths.cpu().numpy()
    rows = np.flatnonzero(lengths > (summary.tokens is None))
    length = lengths[rows].mean()
    count = int(np.clip(recipe.batch_events // length, 1, len(rows)))
    return rows, count, float(count * length)


def batches_of(
    summary: Summary | None, dataset: Dataset, recipe: Recipe, device: torch.device, layout: Layout
) -> Batches:
    """Return the batches of a summary, or of all the training events if there is none."""
    if summary is None:
        return RealBatches(dataset, recipe, device, layout)
    return SummaryBatches.of(summary.to(device), recipe, layout)
