"""Testing whether a summary tells the users it was made from apart from other users."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from farzi.data.dataset import Dataset
from farzi.data.runs import among, runs_in
from farzi.data.samplers import training_only
from farzi.data.sketches import agreement, sketch
from farzi.errors import FarziError, require
from farzi.experiments.attacks import attack_strength, verdict_of
from farzi.experiments.default_teachers import weighted
from farzi.experiments.distillation import make_summaries
from farzi.experiments.plans import Plan, Students
from farzi.experiments.runner import Runner, Work
from farzi.experiments.sources import full_data_recipe
from farzi.experiments.teaching import train_teachers
from farzi.models.architecture import BUILT_IN, Architecture
from farzi.models.factory import ModelFactory, ModelSource
from farzi.runtime.jobs import Job
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import Floats
from farzi.summaries.copies import runs_of
from farzi.summaries.summary import Summary
from farzi.synthesis.settings import Distillation, Refinement, StudentRecipe
from farzi.training.fitting import fit

_GROUPS = 3  # They are the members, the users held out, and the attacker's own.
_FEWEST_USERS, _MOST_TESTED = 10, 5000  # These are for each group.
_LONGEST_RUN = 16
_ATTACKER = Architecture("fmlp", width=64)


def audit_twin(
    summary: Summary,
    dataset: Dataset,
    runner_for: Callable[[Dataset], Runner],
    teachers: Sequence[ModelSource] | None,
    numbering: Mapping[Any, int] | None,
    seed: int,
) -> dict[str, Any]:
    """Distil a twin of `summary` from a third of the users, and attack its inputs and labels."""
    users = np.random.default_rng(seed).permutation(np.flatnonzero(dataset.train_end >= 2))
    require(
        len(users) >= _GROUPS * _FEWEST_USERS,
        f"An audit needs {_GROUPS * _FEWEST_USERS} sequences, and {dataset.name} has {len(users)}.",
    )
    require(
        not summary.manifest.student,
        "An audit cannot hold text out of a pretrained teacher, which may have read it already.",
    )
    members, others, attackers = np.array_split(users, _GROUPS)
    settings = _twin_settings(summary, seed)
    twins = []
    for group in (members, attackers):
        runner = runner_for(training_only(dataset, group))
        models = _teacher_models(summary, runner, teachers, numbering)
        twins.append(_distilled(summary, runner, models, settings))
    sketched, members, others = members, members[:_MOST_TESTED], others[:_MOST_TESTED]
    tested = training_only(dataset, np.concatenate([members, others]))
    own, reference = _losses(runner_for(tested), twins, seed)
    scores = {
        "inputs": _longest_runs(tested, twins[0]),
        "labels": reference - own,
    }
    if "sketch" in summary.source:  # The second release stored one.
        scores["sketch"] = agreement(sketch(training_only(dataset, sketched)), tested)
    attacks = {name: attack_strength(each[members], each[others]) for name, each in scores.items()}
    return {
        "verdict": verdict_of(attacks),
        "attacks": attacks,
        "members": len(members),
        "held_out": len(others),
        "seed": seed,
    }


def _twin_settings(summary: Summary, seed: int) -> Distillation:
    """Return the summary's settings, with what a search chose for it now given."""
    try:
        stored = dict(summary.manifest.settings)
        stored.update(recipe=StudentRecipe(**stored["recipe"]), seed=seed, quality=None)
        stored.update(refinement=Refinement(**stored["refinement"]), size=str(summary.size))
        settings = Distillation(**{**stored, "rank": summary.encoding["rank"] or stored["rank"]})
    except (KeyError, TypeError) as error:
        raise FarziError("The summary does not record the settings that made it.") from error
    rows = summary.in_rows(summary.recipe.context).size.length
    return replace(settings, recipe=replace(settings.recipe, context=max(3, rows)))


def _teacher_models(
    summary: Summary,
    runner: Runner,
    given: Sequence[ModelSource] | None,
    numbering: Mapping[Any, int] | None,
) -> list[ModelFactory]:
    stored = summary.manifest.teachers
    advice = "Give a function or class make(tokens) that returns a fresh one, as the teacher."
    # A file that names a module must not get it imported.
    require(
        given or (stored and all(each.name in BUILT_IN for each in stored)),
        f"An audit trains teachers without some users, and the summary's are your own. {advice}",
    )
    sources = list(given or stored)
    sources = [sources[n % len(sources)] for n in range(max(len(stored), len(sources)))]
    corpus, context = runner.dataset.corpus, full_data_recipe(summary, runner.dataset).context
    models = [ModelFactory.of(m, corpus, context, numbering, runner.own_device) for m in sources]
    require(
        not any(model.fixed_weights for model in models),
        f"An audit cannot hold users out of a teacher that comes with its weights. {advice}",
    )
    return models


def _distilled(
    summary: Summary, runner: Runner, models: list[ModelFactory], settings: Distillation
) -> Summary:
    """Distil from the runner's users. Teachers see each event as often as the summary's did."""
    recipe, masked = full_data_recipe(summary, runner.dataset), runner.dataset.masks_seen("auto")
    recipe = replace(recipe, steps=math.ceil(recipe.steps / _GROUPS))
    teachers = train_teachers(runner, models, recipe, count=1, seed=settings.seed, masked=masked)
    if len(set(summary.manifest.teacher_weights)) > 1:
        teachers = weighted(teachers)
    students = Students.choose(runner, None, recipe.context, default_teachers=True)
    plan = Plan(settings, tuple(range(len(teachers))))
    quiet = replace(runner, notify=lambda message: None)
    return make_summaries(quiet, teachers, [plan], masked, students)[0][0]


def _longest_runs(dataset: Dataset, summary: Summary) -> Floats:
    """Return the longest run of each user's training events that the summary's inputs hold."""
    longest = np.zeros(len(dataset.train_end))
    for length in range(1, min(summary.size.length, _LONGEST_RUN) + 1):
        held = np.sort(runs_of(summary, length))
        for hashes, owners in runs_in(dataset, dataset.train_end, length):
            longest[owners[among(hashes, held)]] = length
    return longest


def _losses(runner: Runner, summaries: Sequence[Summary], seed: int) -> list[Floats]:
    """Train the attacker's model on each summary, and return its loss for each user."""
    model = ModelFactory.of(
        _ATTACKER, runner.dataset.corpus, summaries[0].recipe.context, None, runner.own_device
    )
    work = []
    for summary in summaries:
        run = partial(_user_losses, model=model, summary=summary, seed=seed, device=runner.device)
        described = ["attacker", summary.digest(), asdict(summary.recipe), seed]
        work.append(Work(Job(run, name="the attacker's model"), described))
    return runner.run("Training the attacker's models", work)


def _user_losses(
    dataset: Dataset, model: ModelFactory, summary: Summary, device: torch.device, **options: Any
) -> Floats:
    """Return the cross-entropy of each user's training events: its sum over its count's root.

    Scaled so, a difference between two models' losses has one spread for long and short histories.
    """
    validation = Evaluator(dataset, "validation", False, device, most_targets=1)
    recipe = replace(summary.recipe, dropout_scale=0.0)
    run = fit(model, summary, recipe, validation, checks=1, **options)
    ends = dataset.train_end
    own = replace(dataset, targets={"test": (np.minimum(ends, 1), ends)})
    scores = Evaluator(own, "test", False, device).score(run.model(model, device))
    totals = np.bincount(scores.sequences, scores.cross_entropy.clip(max=100), len(ends))
    losses: Floats = totals / np.sqrt(np.maximum(ends - 1, 1))
    return losses
