"""What students train on: a summary, and each of its rivals that needs training."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import torch

from farzi.config.sections import Evaluate
from farzi.config.tree import Config
from farzi.data.dataset import Dataset
from farzi.data.overview import size_of, training_size
from farzi.data.samplers import Windows, draw_samples
from farzi.data.sizes import Size
from farzi.summary.recipe import Recipe
from farzi.summary.summary import Summary
from farzi.summary.targets import HardTargets
from farzi.training.batches import RealBatches, batch_shape
from farzi.training.tuning import Option

_SAMPLE_BATCH, _FEWEST_STEPS, _HISTORY = 800, 100, 25


class Subject(NamedTuple):
    """Something to train students on, with the ways of doing so among which validation chooses."""

    name: str
    options: Sequence[Option]
    columns: dict[str, Any]
    """These describe it in the results, and include its `method`, `size` and `cost`."""
    baseline: bool = False
    """A baseline's rate was not chosen for it in advance, so it always tries at least two."""

    @property
    def summary(self) -> Summary:
        """Return the summary that it stands for, if it is neither a baseline nor the full data."""
        assert self.options[0].summary is not None
        return self.options[0].summary


def summary_subject(name: str, summary: Summary, **columns: Any) -> Subject:
    """Return a summary under its own recipe."""
    recipe = summary.recipe
    cost = round(recipe.steps * batch_shape(summary, recipe)[2])
    described = {"size": str(summary.size), "events": summary.events, "cost": cost}
    described |= {
        "method": summary.manifest.settings.get("method"),
        "rank": summary.encoding["rank"],
    }
    return Subject(name, [Option(summary, recipe)], {**described, **columns})


def full_data_subject(dataset: Dataset, recipes: Sequence[Recipe]) -> Subject:
    """Return all the training events under each of these recipes, at the cost of the first."""
    cost = round(recipes[0].steps * RealBatches(dataset, recipes[0], torch.device("cpu")).positions)
    columns = {"method": "full", "size": "full", **training_size(dataset), "cost": cost}
    return Subject("full", [Option(None, each) for each in recipes], columns)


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
    settings: Evaluate,
) -> Subject:
    """Return samples of real data, under a recipe that is the full data's made small."""
    lr, passes = settings.baseline_lr, settings.baseline_passes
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


def baselines_of(
    dataset: Dataset, summaries: Sequence[Subject], full_recipe: Recipe, config: Config
) -> list[Subject]:
    """Return samples of real data at each summary's size, and the full data at each one's cost."""
    settings, lengths = config.subsample, defaultdict[Size, set[int]](set)
    for summary in (each.summary for each in summaries):
        lengths[summary.size].add(summary.in_rows(summary.recipe.context).size.length)
        if summary.recipe.context == 1:  # Against pairs, a sample may have a history.
            lengths[summary.size].add(min(_HISTORY, summary.size.length))
    found = []
    for method, (size, own) in product(settings.baselines, lengths.items()):
        samples = draw_samples(dataset, method, size, own, settings.window, settings.seed)
        found.append(
            sample_subject(dataset, method, str(size), samples, full_recipe, config.evaluate)
        )
    equal = summaries if config.evaluate.equal_cost else []
    return found + [equal_cost_subject(dataset, full_recipe, each) for each in equal]


def under_own_recipe(dataset: Dataset, own: Subject, config: Config) -> list[Subject]:
    """Return the full data and the baselines, each under a summary's own recipe.

    A pretrained model has no recipe that trains it fully, so the full data gets the same steps.
    """
    recipe, cost = own.summary.recipe, own.columns["cost"]
    recipe = replace(recipe, batch_events=round(cost / recipe.steps))
    columns = {"method": "full", "size": "full", "cost": cost, **training_size(dataset)}
    return [
        Subject("full", [Option(None, recipe)], columns),
        *(
            each._replace(
                options=[each.options[0]._replace(recipe=recipe)],
                columns=each.columns | {"cost": cost},
            )
            for each in baselines_of(dataset, [own], recipe, config)
        ),
    ]


def _as_summary(dataset: Dataset, windows: Windows) -> Summary:
    tokens = torch.from_numpy(windows.tokens(dataset, int(windows.counts.max())))
    return Summary(
        targets=HardTargets(tokens[:, 1:], dataset.vocabulary_size),
        tokens=tokens[:, :-1],
        lengths=torch.from_numpy(windows.counts - 1),
    )
