"""What students train on: a summary, and each of its rivals that needs training."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from farzi.data.dataset import Dataset
from farzi.data.samplers import Windows
from farzi.experiments.students import Option
from farzi.summaries.recipe import Recipe
from farzi.summaries.summary import Summary
from farzi.summaries.targets import HardTargets
from farzi.training.batches import RealBatches, batch_shape

SAMPLE_LR, SAMPLE_PASSES = 0.005, 32

_SAMPLE_BATCH, _FEWEST_STEPS = 800, 100


class Subject(NamedTuple):
    """Something to train students on, with the ways of doing so among which validation chooses."""

    name: str
    options: Sequence[Option]
    columns: dict[str, Any]
    """These describe it in the results, and include its `method`, `size` and `cost`."""
    baseline: bool = False
    """A baseline's rate was not chosen for it in advance, so it always tries at least two."""


def summary_subject(name: str, summary: Summary, **columns: Any) -> Subject:
    """Return a summary under its own recipe."""
    recipe = summary.recipe
    cost = round(recipe.steps * batch_shape(summary, recipe)[2])
    described = {"size": str(summary.size), "events": summary.events, "cost": cost}
    return Subject(name, [Option(summary, recipe)], {**described, **columns})


def full_data_subject(dataset: Dataset, recipe: Recipe) -> Subject:
    """Return all the training events under their own recipe."""
    cost = round(recipe.steps * RealBatches(dataset, recipe, torch.device("cpu")).positions)
    columns = {"method": "full", "size": "full", **_size_of_data(dataset), "cost": cost}
    return Subject("full", [Option(None, recipe)], columns)


def equal_cost_subject(dataset: Dataset, full_recipe: Recipe, rival: Subject) -> Subject:
    """Return all the training events, for the steps and the positions a step that `rival` takes.

    The windows are no longer than the rival's rows, since a small batch of long ones would hold
    few sequences.
    """
    (_, own), cost = rival.options[0], rival.columns["cost"]
    recipe = replace(
        full_recipe,
        steps=own.steps,
        batch_events=max(1, round(cost / own.steps)),
        context=min(own.context, full_recipe.context),
    )
    size = rival.columns["size"]
    columns = {"method": "equal-cost", "size": size, "variant": f"cost={cost}", "cost": cost}
    name = f"equal-cost-{size}-{cost}"
    return Subject(name, [Option(None, recipe)], columns | _size_of_data(dataset), baseline=True)


def sample_subject(
    dataset: Dataset,
    method: str,
    size: str,
    samples: Sequence[Windows],
    full_recipe: Recipe,
    lr: float = SAMPLE_LR,
    passes: float = SAMPLE_PASSES,
) -> Subject:
    """Return samples of real data, under a recipe that is the full data's made small."""
    sequences, events = len(samples[0].counts), int(samples[0].counts.sum())
    batch = min(_SAMPLE_BATCH, full_recipe.batch_events)
    steps = min(max(_FEWEST_STEPS, round(passes * events / batch)), full_recipe.steps)
    # A small sample needs its dropout, even where the full data does not.
    recipe = replace(full_recipe, steps=steps, lr=lr, batch_events=batch, dropout_scale=1.0)
    options = [Option(_as_summary(dataset, windows), recipe) for windows in samples]
    columns = {"method": method, "size": size, **_size_of(sequences, events, dataset)}
    columns["cost"] = steps * min(batch, events)
    return Subject(f"{method}-{size}", options, columns, baseline=True)


def _as_summary(dataset: Dataset, windows: Windows) -> Summary:
    tokens = torch.from_numpy(windows.tokens(dataset, int(windows.counts.max())))
    return Summary(
        targets=HardTargets(tokens[:, 1:], dataset.vocabulary_size),
        tokens=tokens[:, :-1],
        lengths=torch.from_numpy(windows.counts - 1),
    )


def _size_of_data(dataset: Dataset) -> dict[str, Any]:
    return _size_of(int(np.count_nonzero(dataset.train_end)), dataset.train_events, dataset)


def _size_of(sequences: int, events: int, dataset: Dataset) -> dict[str, Any]:
    """Real events are counted in bytes as packed token numbers, the smallest fair form."""
    token_bytes = 2 if dataset.vocabulary_size <= 2**16 else 4
    return {"sequences": sequences, "events": events, "bytes": token_bytes * events + 4 * sequences}
