"""Stage 3: train the teachers side by side, or take the user's, and keep their checkpoints."""

from dataclasses import asdict

from farzi.experiments.default_teachers import train_default_teachers
from farzi.experiments.teaching import train_teachers
from farzi.tasks.support.context import Context
from farzi.tasks.support.models import check_capacity, teacher_models, teacher_recipe


def run(context: Context) -> None:
    """Write one trajectory file for each teacher."""
    settings, models = context.parameters.teachers, teacher_models(context)
    check_capacity(context, models)
    recipe, options = teacher_recipe(context), settings.model_dump(exclude={"models", "recipe"})
    if settings.models:
        options["tune"] = settings.recipe.steps != 0
        teachers = train_teachers(context.runner, models, recipe, masked=context.masked, **options)
    else:
        teachers = train_default_teachers(context.runner, recipe, masked=context.masked, **options)
    for number, teacher in enumerate(teachers):
        kept = teacher.trajectory
        kept.save(context.data("teachers") / f"{number:04}.safetensors")
        context.tracker.log_result(
            f"teacher {number} {teacher.name}",
            {**asdict(kept.architecture), **asdict(kept.recipe), "seed": kept.seed},
            {"seconds": kept.seconds, "best_step": kept.steps[kept.best]},
            {f"validation_{kept.metric}": dict(zip(kept.steps[1:], kept.curve, strict=True))},
        )
