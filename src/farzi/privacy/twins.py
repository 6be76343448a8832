"""Making a summary again, with its own settings, from other users."""

import math
from collections.abc import Sequence
from dataclasses import replace

from farzi.config.distillation import Distillation
from farzi.config.plans import Plan
from farzi.config.sections import Ingest, ModelEntry, Teachers
from farzi.config.tree import Config
from farzi.data.dataset import Dataset
from farzi.errors import require
from farzi.jobs.executor import Executor
from farzi.loading.models import load_model
from farzi.method import past_of, summarise
from farzi.models.architecture import BUILT_IN
from farzi.privacy.gate import stand_in
from farzi.runtime.progress import silent
from farzi.runtime.settings import checked, merged
from farzi.summary.recipe import Recipe
from farzi.summary.storage import is_coded
from farzi.summary.summary import Summary
from farzi.teachers.continuing import with_chosen_half_life
from farzi.teachers.defaults import weighted
from farzi.teachers.knowledge import Knowledge
from farzi.teachers.teaching import train_teachers

_ADVICE = "Give a function or class make(tokens) that returns a fresh one, as the teacher."


def twin_of(
    summary: Summary, executor: Executor, config: Config, parts: Sequence[Dataset], seed: int
) -> Summary:
    """Distil the first part, which has a third of the users, and take in the others in turn."""
    twin = None
    privacy, lineage = summary.manifest.privacy, summary.manifest.lineage or []
    for number, part in enumerate(parts):
        half_life = (
            lineage[number - 1].half_life or math.inf if 0 < number <= len(lineage) else None
        )
        settings = Ingest(continues=twin, half_life=half_life)
        dataset = replace(part, origin=part.origin | {"pending": ""})
        for cost in privacy.releases[: number + 1][-1:]:
            ids = summary.vocabulary.names()
            settings = replace(settings, epsilon=cost.epsilon, delta=cost.delta, catalogue=ids)
            dataset = stand_in(part, settings, silent)
        stages = executor.stages.until((number + 1) / len(parts))
        own = replace(executor, env=replace(executor.env, dataset=dataset), stages=stages)
        twin = _distilled(own, summary, replace(config, ingest=settings), seed)
    assert twin is not None
    return twin


def _distilled(executor: Executor, summary: Summary, config: Config, seed: int) -> Summary:
    """Teachers see each event as often as the summary's did, and have the same cap."""
    env, manifest, slack = executor.env, summary.manifest, summary.manifest.privacy.slack
    recipe = manifest.teacher_recipe or Recipe.for_data(3 * env.dataset.train_events)
    past = past_of(env, config)
    if not (manifest.lineage or env.dataset.simulated):
        recipe = replace(recipe, steps=math.ceil(recipe.steps / 3))
    models = [load_model(env, entry, recipe.context) for entry in _entries(summary, config)]
    require(
        not any(model.fixed_weights for model in models),
        f"An audit cannot hold users out of a teacher that comes with its weights. {_ADVICE}",
    )
    settings = Teachers(count=1, checks=2, seed=seed, slack=math.inf if slack is None else slack)
    executor.stages.expect(0.6, 1)
    teachers = train_teachers(executor, models, recipe, settings, past)
    teachers = weighted(teachers) if len(set(manifest.teacher_weights)) > 1 else teachers
    past = past and with_chosen_half_life(env, teachers, past)
    plan = Plan(_settings(summary, seed), tuple(range(len(teachers))))
    knowledge = Knowledge.of(env.dataset, teachers, past)
    return summarise(executor, Config(teachers=settings), knowledge, [plan])[0].summary


def _settings(summary: Summary, seed: int) -> Distillation:
    """Return the summary's settings, with what a search chose for it now given."""
    stored, rows = summary.manifest.settings, summary.in_rows(summary.recipe.context).size.length
    require("method" in stored, "The summary does not record the settings that made it.")
    chosen = {
        "seed": seed,
        "quality": None,
        "size": str(summary.size),
        "recipe.context": max(3, rows),
    }
    chosen |= {"precision": "coded"} if is_coded(summary) else {}
    chosen |= {"rank": summary.rank} if not summary.top else {}
    settings: Distillation = checked(
        "provenance.settings", merged(stored, chosen), Distillation, stored=True
    )
    return settings


def _entries(summary: Summary, config: Config) -> list[ModelEntry]:
    stored, given = summary.manifest.teachers, config.teachers.models
    require(  # A file that names a module must not get it imported.
        given or (stored and all(each.name in BUILT_IN for each in stored)),
        f"An audit trains teachers without some users, and the summary's are your own. {_ADVICE}",
    )
    entries = given or [ModelEntry(**vars(each)) for each in stored]
    return [entries[n % len(entries)] for n in range(max(len(stored), len(entries)))]
