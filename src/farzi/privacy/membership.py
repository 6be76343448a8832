"""Testing whether a summary tells the users it was made from apart from other users."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from farzi.config.distillation import Distillation
from farzi.config.plans import Plan
from farzi.config.sections import ModelEntry, Teachers
from farzi.config.tree import Config
from farzi.data.dataset import Dataset, Integers
from farzi.data.runs import among, runs_in
from farzi.data.samplers import training_only
from farzi.data.sketches import agreement, sketch
from farzi.distillation.copies import runs_of
from farzi.errors import require
from farzi.jobs.environment import Environment
from farzi.jobs.executor import Executor, Job
from farzi.loading.models import load_model
from farzi.method import summarise
from farzi.models.architecture import BUILT_IN
from farzi.models.factory import ModelFactory
from farzi.privacy.attacks import attack_strength, verdict_of
from farzi.runtime.progress import silent
from farzi.runtime.settings import checked, merged
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import Floats
from farzi.summary.recipe import Recipe
from farzi.summary.summary import Summary
from farzi.teachers.defaults import weighted
from farzi.teachers.knowledge import Knowledge
from farzi.teachers.teaching import train_teachers
from farzi.training.fitting import fit

_GROUPS = 3  # They are the members, the users held out, and the attacker's own.
_FEWEST_USERS, _MOST_TESTED = 10, 5000  # These are for each group.
_LONGEST_RUN = 16
_ADVICE = "Give a function or class make(tokens) that returns a fresh one, as the teacher."
_ATTACKER = ModelEntry("fmlp", width=64)


def audit_twin(executor: Executor, config: Config, summary: Summary) -> dict[str, Any]:
    """Distil a twin of `summary` from a third of the users, and attack its inputs and labels."""
    dataset, seed = executor.env.dataset, config.distill.seed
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
    settings, entries = _twin_settings(summary, seed), _teacher_entries(summary, config)

    def among_users(chosen: Integers, end: float) -> Executor:
        env = replace(executor.env, dataset=training_only(dataset, chosen))
        return replace(executor, env=env, stages=executor.stages.until(end))

    twins = [
        _distilled(among_users(group, end), summary, entries, settings)
        for group, end in ((members, 0.4), (attackers, 0.8))
    ]
    sketched, members, others = members, members[:_MOST_TESTED], others[:_MOST_TESTED]
    attack = among_users(np.concatenate([members, others]), 1.0)
    tested, (own, reference) = attack.env.dataset, _losses(attack, twins, seed)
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
    stored, rows = summary.manifest.settings, summary.in_rows(summary.recipe.context).size.length
    require("method" in stored, "The summary does not record the settings that made it.")
    chosen = {
        "seed": seed,
        "quality": None,
        "size": str(summary.size),
        "recipe.context": max(3, rows),
    }
    chosen |= {"rank": summary.rank} if not summary.top else {}
    settings: Distillation = checked(
        "provenance.settings", merged(stored, chosen), Distillation, stored=True
    )
    return settings


def _teacher_entries(summary: Summary, config: Config) -> list[ModelEntry]:
    stored, given = summary.manifest.teachers, config.teachers.models
    require(  # A file that names a module must not get it imported.
        given or (stored and all(each.name in BUILT_IN for each in stored)),
        f"An audit trains teachers without some users, and the summary's are your own. {_ADVICE}",
    )
    entries = given or [ModelEntry(**vars(each)) for each in stored]
    return [entries[n % len(entries)] for n in range(max(len(stored), len(entries)))]


def _distilled(
    executor: Executor, summary: Summary, entries: list[ModelEntry], settings: Distillation
) -> Summary:
    """Distil from the executor's users. Teachers see each event as often as the summary's did."""
    env, manifest = executor.env, summary.manifest
    recipe = manifest.teacher_recipe or Recipe.for_data(_GROUPS * env.dataset.train_events)
    recipe = replace(recipe, steps=math.ceil(recipe.steps / _GROUPS))
    models = [load_model(env, entry, recipe.context) for entry in entries]
    require(
        not any(model.fixed_weights for model in models),
        f"An audit cannot hold users out of a teacher that comes with its weights. {_ADVICE}",
    )
    executor.stages.expect(0.6, 1)
    teachers = train_teachers(executor, models, recipe, Teachers(count=1, seed=settings.seed))
    teachers = weighted(teachers) if len(set(manifest.teacher_weights)) > 1 else teachers
    plan, quiet = Plan(settings, tuple(range(len(teachers)))), replace(executor, notify=silent)
    return summarise(quiet, Config(), Knowledge.of(env.dataset, teachers), [plan])[0].summary


def _longest_runs(dataset: Dataset, summary: Summary) -> Floats:
    """Return the longest run of each user's training events that the summary's inputs hold."""
    longest = np.zeros(len(dataset.train_end))
    for length in range(1, min(summary.size.length, _LONGEST_RUN) + 1):
        held = np.sort(runs_of(summary, length))
        for hashes, owners in runs_in(dataset, dataset.train_end, length):
            longest[owners[among(hashes, held)]] = length
    return longest


def _losses(executor: Executor, summaries: Sequence[Summary], seed: int) -> list[Floats]:
    """Train the attacker's model on each summary, and return its loss for each user."""
    model = load_model(executor.env, _ATTACKER, summaries[0].recipe.context)
    calls = (partial(_user_losses, model=model, summary=each, seed=seed) for each in summaries)
    executor.stages.expect(1.0, 1)
    return executor.run([Job(call, "the attacker's model") for call in calls])


def _user_losses(env: Environment, model: ModelFactory, summary: Summary, seed: int) -> Floats:
    """Return the cross-entropy of each user's training events: its sum over its count's root.

    Scaled so, a difference between two models' losses has one spread for long and short histories.
    """
    dataset, device = env.dataset, env.device
    run = fit(env, model, summary, replace(summary.recipe, dropout_scale=0.0), seed=seed, checks=1)
    ends = dataset.train_end
    own = replace(dataset, targets={"test": (np.minimum(ends, 1), ends)})
    scores = Evaluator(own, "test", False, device).score(run.model(model, device))
    totals = np.bincount(scores.sequences, scores.cross_entropy.clip(max=100), len(ends))
    losses: Floats = totals / np.sqrt(np.maximum(ends - 1, 1))
    return losses
