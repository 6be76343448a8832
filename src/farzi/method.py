"""The method: learn from the events, write inputs, and label them.

The Python API, the commands, the stages and the benchmarks all come through here.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from farzi.config.distillation import Distillation
from farzi.config.plans import Plan, plans_of
from farzi.config.sections import ModelEntry
from farzi.config.tree import Config
from farzi.distillation.capacity import check_catalogue, check_memory
from farzi.distillation.drafts import Draft, measure_teachers, write_starts
from farzi.distillation.inputs import write_inputs
from farzi.distillation.labels import label
from farzi.distillation.sizing import batches_to_make
from farzi.distillation.updates import record_updates
from farzi.errors import require
from farzi.jobs.environment import Environment
from farzi.jobs.executor import Executor
from farzi.loading.models import load_model
from farzi.models.architecture import usual_student
from farzi.models.factory import ModelFactory
from farzi.models.layout import AS_TRAINED
from farzi.refine.drafts import refine_all, shorten_rows
from farzi.refine.objectives import Objective, StudentWindows, WholeTrainings
from farzi.summary.recipe import Recipe
from farzi.summary.storage import as_summary
from farzi.summary.summary import Summary
from farzi.teachers.continuing import continuing_recipe, with_chosen_half_life
from farzi.teachers.defaults import default_models, default_recipe, train_default_teachers, weighted
from farzi.teachers.ensemble import Teacher
from farzi.teachers.feeding import as_it_was_fed
from farzi.teachers.knowledge import Knowledge
from farzi.teachers.past import Past
from farzi.teachers.teaching import built_in, train_teachers

_JUDGE = ModelEntry("gru", width=64)


def distill_summary(executor: Executor, config: Config) -> Summary:
    """Make the summary that the settings ask for."""
    knowledge = learn(executor, config)
    plan = plans_of(config.distill, [teacher.name for teacher in knowledge.teachers])[0]
    return summarise(executor, config, knowledge, [plan])[0].summary


def write_summary(
    env: Environment, knowledge: Knowledge, settings: Distillation, most_rank: int | None = None
) -> Summary:
    """Turn what was learnt into a summary of a given size."""
    teachers = knowledge.ensemble(env.device)
    inputs = write_inputs(env, knowledge, teachers, settings)
    targets = label(teachers, inputs, settings, most_rank)
    recipe = settings.student_recipe(len(knowledge.vocabulary))
    return Summary.of(inputs, targets, knowledge.vocabulary, recipe)


def learn(executor: Executor, config: Config) -> Knowledge:
    """Train the teachers, or take the user's, and count the items."""
    dataset, settings = executor.env.dataset, config.teachers
    past = past_of(executor.env, config)
    models = teacher_models(executor.env, config, past)
    quick = all(each.sized and not each.refined for _, each in config.distill.entries())
    executor.stages.expect(0.9 if quick else 0.7, 1)
    if config.language_model:
        from farzi.language.tuning import tune_teacher

        teacher = tune_teacher(executor, models[0], config, past)
        return knowledge_of(executor.env, config, [teacher], past)
    usual = Recipe.for_data(dataset.train_events, dataset.vocabulary_size)
    usual = usual if settings.models else default_recipe(dataset)
    recipe = settings.recipe.over(continuing_recipe(dataset, past) if past else usual)
    check_catalogue(dataset, config)
    check_memory(executor, models if settings.models else models[:1], recipe, config)
    if settings.models:
        teachers = train_teachers(executor, models, recipe, settings, past)
    else:
        starts = any(each.uses_checkpoints for _, each in config.distill.entries())
        if dataset.corpus.kind == "events" and not starts:
            settings = replace(settings, checks=settings.checks or 2)
        if dataset.simulated:  # They need no folds, and have events in plenty.
            settings = replace(settings, count=min(settings.count, 2))
        models = models[:1] if past else models  # One kind tells which half-life is best.
        teachers = train_default_teachers(executor, models, recipe, settings, past)
    require(
        not any(teacher.brought for teacher in teachers) or not (past or dataset.simulated),
        f"A trained teacher cannot {'learn the old summary' if past else 'go with epsilon'}. Give "
        "a class, to be trained.",
    )
    return knowledge_of(executor.env, config, teachers, past)


def past_of(env: Environment, config: Config) -> Past | None:
    """Return the summary that the settings go on from, if any, lined up with the new events."""
    old = config.ingest.continues
    return None if old is None else Past.of(as_summary(old), env.dataset, config.ingest.half_life)


def knowledge_of(
    env: Environment, config: Config, teachers: Sequence[Teacher], past: Past | None
) -> Knowledge:
    """Weigh the default teachers by their scores, and let them choose how fast the past fades."""
    past = past and with_chosen_half_life(env, teachers, past)
    return Knowledge.of(
        env.dataset, teachers if config.teachers.models else weighted(teachers), past
    )


def teacher_models(env: Environment, config: Config, past: Past | None) -> list[ModelFactory]:
    """Return the models that the settings list as teachers, or the default ones for this data."""
    earlier = past.counts.sum() if past else 0
    entries = config.teachers.models or default_models(env.dataset, earlier)
    context = _longest_row(config)
    return [as_it_was_fed(env, load_model(env, entry, context), context) for entry in entries]


def summarise(
    executor: Executor, config: Config, knowledge: Knowledge, plans: Sequence[Plan]
) -> list[Draft]:
    """Make each plan's summary. Its rows, its size and its refinement go by validation data."""
    env, entry = executor.env, config.distill.student
    student = load_model(env, entry, _longest_row(config)) if entry else None
    if config.language_model:
        from farzi.language.tuning import plans_for

        student = student if student and student.pretrained else knowledge.teachers[0].factory
        plans = plans_for(env, plans, knowledge.teachers[0], student)
    executor.stages.expect(1.0, max(batches_to_make(env.dataset, x.settings) for x in plans))
    drafts = [Draft.of(plan, knowledge, student, _writer(config, plan.settings)) for plan in plans]
    objectives = [_objective(draft) for draft in drafts]
    measure_teachers(executor, drafts, config.teachers.slack)
    shorten_rows(executor, drafts)
    judge = student or load_model(env, _JUDGE, _longest_row(config)).fed(AS_TRAINED)
    write_starts(executor, drafts, judge)
    refine_all(executor, drafts, objectives, default_teachers=not config.teachers.models)
    for draft in drafts:
        draft.finish(env, executor.notify)
    if knowledge.past:
        usual = built_in(env, usual_student(env.dataset.corpus.kind), 1)
        record_updates(executor, drafts, knowledge.past, judge if judge.pretrained else usual)
    return drafts


def _writer(config: Config, settings: Distillation) -> Callable[..., Summary]:
    if config.language_model:
        from farzi.language.writing import written_summary

        return written_summary
    if settings.form == "tied" or settings.start == "random":
        from farzi.research.starts import paper_start

        return paper_start
    return write_summary


def _objective(draft: Draft) -> type[Objective]:
    settings = draft.settings
    if settings.uses_checkpoints or settings.method in ("dc", "mm"):
        from farzi.research.objectives import paper_objective

        return paper_objective(settings, draft.knowledge.teachers)
    return WholeTrainings if settings.whole_trainings else StudentWindows


def _longest_row(config: Config) -> int:
    """Return the most events that a teacher, or a student that helps to distil, will read."""
    if config.language_model:
        from farzi.language.tuning import longest_summary_row

        return max(longest_summary_row(config), config.teachers.recipe.context or 0)
    rows = (settings.student_recipe().context for _, settings in config.distill.entries())
    return max(config.teachers.recipe.context or Recipe.context, *rows)
