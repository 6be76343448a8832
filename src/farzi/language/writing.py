"""A summary that a pretrained language model writes, and labels as it goes."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from farzi.config.distillation import Distillation
from farzi.data.dataset import Integers
from farzi.distillation.copies import RealRows
from farzi.distillation.inputs import real_inputs
from farzi.jobs.environment import Environment
from farzi.models.model import Model
from farzi.runtime.progress import Progress
from farzi.summary.sparse import SparseTargets
from farzi.summary.summary import Summary, fold, unfold
from farzi.teachers.knowledge import Knowledge

_BATCH_POSITIONS, _MOST_ROWS = 4096, 64  # These bound the model's cache, and one step's logits.
_REDRAWS = 20


def written_summary(
    env: Environment, knowledge: Knowledge, settings: Distillation, most_rank: int | None = None
) -> Summary:
    """Let the teacher go on from single tokens, drawn by their frequency in the training text.

    Rows are written in batches, and one that is finished is not written again after a kill.
    """
    assert settings.top
    dataset, teacher = env.dataset, knowledge.teachers[0].model(env.device)
    size, length = settings.shape, settings.recipe.row_length(settings.shape)
    count = size.sequences * -(-size.length // length)
    first = teacher.abilities.first_token
    if settings.inputs == "real":
        rows, real = fold(real_inputs(dataset, settings), length), None
    else:
        rows, real = torch.zeros(count, length, dtype=torch.long), RealRows(dataset, length)
        others = np.arange(dataset.vocabulary_size) != first
        rows[:, 0] = _first_tokens(dataset.train_counts * others, count, settings.seed)
    given = 1  # This many tokens of a row are not drawn from the teacher.
    if first is not None:
        shifted = torch.cat([torch.full_like(rows[:, :1], first), rows[:, :-1]], dim=1)
        rows, given = torch.where(rows[:, :1] == first, rows, shifted), 2
    batches, parts = rows.split(min(max(_BATCH_POSITIONS // length, 1), _MOST_ROWS)), []
    for number, batch in enumerate(batches):
        own = env.step(number, len(batches))
        if not (saved := own.snapshot.load()):
            random = np.random.default_rng([settings.seed, 4, number])
            choose = _Drawing(real, random, given) if real else None
            targets = _write(
                teacher, batch, dataset.vocabulary_size, settings.top, choose, own.progress
            )
            own.snapshot.save(saved := {"rows": batch, "targets": vars(targets)})
        batch.copy_(saved["rows"])
        parts.append(SparseTargets(**saved["targets"]))

    targets = SparseTargets.joined(parts).rearranged(partial(unfold, size=size))
    recipe = settings.student_recipe(dataset.vocabulary_size)
    return Summary.of(unfold(rows, size), targets, knowledge.vocabulary, recipe)


def _first_tokens(counts: Integers, count: int, seed: int) -> Tensor:
    random, cumulative = np.random.default_rng([seed, 5]), np.cumsum(counts)
    points = (random.permutation(count) + random.random()) / count * cumulative[-1]
    return torch.from_numpy(np.searchsorted(cumulative, points, side="right"))


class _Drawing:
    """Draws the last token of each row, and again wherever that would complete a copy."""

    def __init__(self, real: RealRows, random: np.random.Generator, given: int) -> None:
        self._real, self._random, self._given = real, random, given

    def __call__(self, rows: Tensor, chances: Tensor) -> None:
        tokens, waiting = rows.numpy(), np.arange(len(rows))
        for _ in range(_REDRAWS if rows.shape[1] > self._given else 0):
            cumulative = chances[waiting].double().cumsum(dim=1)
            points = torch.from_numpy(1 - self._random.random((len(waiting), 1)))
            tokens[waiting, -1] = torch.searchsorted(cumulative, points * cumulative[:, -1:])[:, 0]
            waiting = waiting[self._real.copy_ends(tokens[waiting])[:, -1]]
            if not len(waiting):
                break
            chances[waiting, tokens[waiting, -1]] = 0


@torch.no_grad()
def _write(
    teacher: Model,
    rows: Tensor,
    vocabulary: int,
    top: int,
    choose: Callable[[Tensor, Tensor], None] | None,
    progress: Progress,
) -> SparseTargets:
    """Label `rows` a place at a time. With `choose`, all but their first tokens are filled in.

    The library's `generate` runs the loop, since each kind of model has a cache of its own.
    """
    from transformers import GenerationConfig

    length, labelled = rows.shape[1], list[SparseTargets]()

    def label(known: Tensor, logits: Tensor) -> Tensor:
        place, chances = known.shape[1], logits[:, :vocabulary].softmax(dim=1).cpu()
        labelled[:] = [
            SparseTargets.joined([*labelled, SparseTargets.of(chances[:, None], top)], 1)
        ]
        if choose and place < length:
            choose(rows[:, : place + 1], chances)
        progress(place / length)
        chosen = rows[:, min(place, length - 1), None].to(logits.device)
        return torch.zeros_like(logits).scatter_(1, chosen, 1)

    module, first = teacher.module.eval(), rows[:, :1].to(teacher.device)
    # The publisher's own settings would end rows early, and bend the probabilities.
    module.generation_config = GenerationConfig(max_new_tokens=length, use_cache=True)
    module.generate(first, attention_mask=torch.ones_like(first), logits_processor=[label])  # type: ignore[operator]
    return labelled[0]
