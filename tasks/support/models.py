"""The teachers and students that `params.yaml` names, as the library takes them."""

from collections.abc import Sequence

from farzi.experiments.capacity import check_memory
from farzi.experiments.default_teachers import default_models, default_recipe, weighted
from farzi.models.factory import ModelFactory
from farzi.models.numbering import read_numbering
from farzi.runtime.jobs import share_cores
from farzi.summaries.recipe import Recipe
from farzi.tasks.support.context import Context
from farzi.tasks.support.parameters import ModelEntry
from farzi.training.fitting import Trajectory
from farzi.training.teachers import Teacher


def factory_of(context: Context, entry: ModelEntry, longest: int) -> ModelFactory:
    """Find a model and try it on a tiny batch."""
    path = entry.numbering and context.workspace.user_path(entry.numbering)
    numbering = read_numbering(path) if path else None
    corpus, device = context.dataset.corpus, context.runner.own_device
    return ModelFactory.of(entry.architecture, corpus, longest, numbering, device)


def teacher_recipe(context: Context) -> Recipe:
    """Return the recipe of the `teachers` section, for this data."""
    settings, dataset = context.parameters.teachers, context.dataset
    return settings.recipe.for_data(dataset, None if settings.models else default_recipe(dataset))


def longest_row(context: Context) -> int:
    """Return the most positions that a teacher, or a student that helps to distil, will read."""
    teachers, distill = context.parameters.teachers, context.parameters.distill
    rows = max(settings.student_recipe().context for settings in distill.all_settings())
    return max(teachers.recipe.context, rows)


def teacher_models(context: Context) -> list[ModelFactory]:
    """Return the models of the `teachers` section, or those of the default mix."""
    if entries := context.parameters.teachers.models:
        return [factory_of(context, each, longest_row(context)) for each in entries]
    return default_models(context.dataset, teacher_recipe(context), context.runner.own_device)


def load_teachers(context: Context, models: Sequence[ModelFactory]) -> list[Teacher]:
    """Read what the `teachers` stage wrote."""
    by_architecture = {model.architecture: model for model in models}
    runs = map(Trajectory.load, sorted(context.data("teachers").glob("[0-9]*.safetensors")))
    teachers = [Teacher(by_architecture[run.architecture], run) for run in runs]
    return teachers if context.parameters.teachers.models else weighted(teachers)


def check_capacity(context: Context, models: Sequence[ModelFactory]) -> None:
    """Check memory for the teachers and all the summaries, so that none is trained in vain."""
    if context.runner.device.type == "cpu" and not context.cluster:
        parameters, dataset = context.parameters, context.dataset
        teachers, runtime = parameters.teachers, parameters.runtime
        check_memory(
            dataset.vocabulary_size,
            models if teachers.models else models[:1],
            teachers.count,
            teacher_recipe(context),
            teachers.checks,
            parameters.distill.all_settings(),
            share_cores(runtime.workers, runtime.threads)[0],
        )
