"""The teachers and students that `params.yaml` names, as the library takes them."""

from collections.abc import Sequence

from farzi.experiments.capacity import check_memory
from farzi.models.factory import ModelFactory
from farzi.models.numbering import read_numbering
from farzi.runtime.jobs import share_cores
from farzi.tasks.support.context import Context
from farzi.tasks.support.parameters import ModelEntry
from farzi.training.fitting import Trajectory
from farzi.training.teachers import Teacher


def factory_of(context: Context, entry: ModelEntry, longest_row: int) -> ModelFactory:
    """Find a model and try it on a tiny batch."""
    path = entry.numbering and context.workspace.user_path(entry.numbering)
    numbering = read_numbering(path) if path else None
    corpus, device = context.dataset.corpus, context.runner.own_device
    return ModelFactory.of(entry.architecture, corpus, longest_row, numbering, device)


def teacher_models(context: Context) -> list[ModelFactory]:
    """Return the models of the `teachers` section."""
    teachers, distill = context.parameters.teachers, context.parameters.distill
    rows = max(settings.student_recipe().context for settings in distill.all_settings())
    return [
        factory_of(context, each, max(teachers.recipe.context, rows)) for each in teachers.models
    ]


def load_teachers(context: Context, models: Sequence[ModelFactory]) -> list[Teacher]:
    """Read what the `teachers` stage wrote."""
    by_architecture = {model.architecture: model for model in models}
    runs = map(Trajectory.load, sorted(context.data("teachers").glob("[0-9]*.safetensors")))
    return [Teacher(by_architecture[run.architecture], run) for run in runs]


def check_capacity(context: Context, models: Sequence[ModelFactory]) -> None:
    """Check memory for the teachers and all the summaries, so that none is trained in vain."""
    if context.runner.device.type == "cpu" and not context.cluster:
        parameters, dataset = context.parameters, context.dataset
        teachers, runtime = parameters.teachers, parameters.runtime
        check_memory(
            dataset.vocabulary_size,
            models,
            teachers.count,
            teachers.recipe.for_data(dataset),
            teachers.checks,
            parameters.distill.all_settings(),
            share_cores(runtime.workers, runtime.threads, False)[0],
        )
