"""What students train on: a summary, and each of its rivals that needs training."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from farzi.data.dataset import Dataset
from farzi.data.overview import size_of, training_size
from farzi.data.samplers import Windows, draw_samples
from farzi.experiments.tuning import Option, full_data_options
from farzi.models.factory import ModelFactory
from farzi.summaries.recipe import Recipe
from farzi.summaries.summary import Summary
from farzi.summaries.targets import HardTargets
from farzi.training.batches import RealBatches, batch_shape

SAMPLE_LR, SAMPLE_PASSES = 0.005, 32

_SAMPLE_BATCH, _FEWEST_STEPS, _HISTORY = 800, 100, 25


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


def full_data_subject(dataset: Dataset, recipe: Recipe, student: ModelFactory) -> Subject:
    """Return all the training events under their own recipe."""
    cost = round(recipe.steps * RealBatches(dataset, recipe, torch.device("cpu")).positions)
    columns = {"method": "full", "size": "full", **training_size(dataset), "cost": cost}
    return Subject("full", full_data_options(recipe, student), columns)


def equal_cost_subject(dataset: Dataset, full_recipe: Recipe, rival: Subject) -> Subject:
    """Return all the training events, for the steps and the positions a step that `rival` takes.

    The windows are no longer than the rival's rows, since a small batch of long ones would hold
    few sequences; but against pairs, or rows that a short training cut down, windows with a history
    are tried too. So is a recipe that was made for a short training.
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
    recipes, short = [recipe], own.schedule == "short"
    if own.context == 1 or (short and own.context < _HISTORY):
        recipes.append(replace(recipe, context=min(_HISTORY, full_recipe.context)))
    options = [Option(None, each) for each in recipes]
    for each in recipes if short else ():
        refined_for = replace(own, batch_events=each.batch_events, context=each.context)
        options.append(Option(None, refined_for).scaled(0.5))
    return Subject(name, options, columns | training_size(dataset), baseline=True)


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
    columns = {
        "method": method,
        "size": size,
        **size_of(sequences, events, dataset.vocabulary_size),
    }
    columns["cost"] = steps * min(batch, events)
    return Subject(f"{method}-{size}", options, columns, baseline=True)


def rivals(
    dataset: Dataset, summary: Summary, full_recipe: Recipe, student: ModelFactory
) -> dict[str, Subject]:
    """Return the full data, a random sample and the full data at equal cost, by method."""
    if student.pretrained:
        return real_text(dataset, summary)
    rows = summary.in_rows(summary.recipe.context).size.length
    lengths = [rows, min(_HISTORY, summary.size.length)] if summary.recipe.context == 1 else [rows]
    samples = draw_samples(dataset, "random", summary.size, lengths)
    return {
        "full": full_data_subject(dataset, full_recipe, student),
        "random": sample_subject(dataset, "random", str(summary.size), samples, full_recipe),
        "equal-cost": equal_cost_subject(dataset, full_recipe, summary_subject("", summary)),
    }


def real_text(dataset: Dataset, summary: Summary | None) -> dict[str, Subject]:
    """Return all the text and a sample of it, by method, under the summary's own recipe.

    A pretrained model has no recipe that trains it fully, so the full data gets the same steps.
    """
    assert summary is not None
    own = summary_subject("", summary)
    recipe, size, cost = summary.recipe, str(summary.size), own.columns["cost"]
    recipe = replace(recipe, batch_events=round(cost / recipe.steps))
    samples = draw_samples(dataset, "random", summary.size, [recipe.context], "first")
    sample = sample_subject(dataset, "random", size, samples, recipe)
    equal = equal_cost_subject(dataset, recipe, own)
    full = {**equal.columns, "method": "full", "size": "full", "variant": ""}
    return {
        "full": Subject("full", [Option(None, recipe)], full),
        "random": sample._replace(
            options=[sample.options[0]._replace(recipe=recipe)],
            columns={**sample.columns, "cost": cost},
        ),
        "equal-cost": equal._replace(options=[Option(None, recipe)]),
    }


def _as_summary(dataset: Dataset, windows: Windows) -> Summary:
    tokens = torch.from_numpy(windows.tokens(dataset, int(windows.counts.max())))
    return Summary(
        targets=HardTargets(tokens[:, 1:], dataset.vocabulary_size),
        tokens=tokens[:, :-1],
        lengths=torch.from_numpy(windows.counts - 1),
    )
