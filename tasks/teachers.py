"""Stage 3: train the teachers side by side, or take the user's, and keep their checkpoints."""

from dataclasses import asdict

from farzi.experiments.teaching import train_teachers
from farzi.tasks.support.context import Context
from farzi.tasks.support.models import check_capacity, teacher_models


def run(context: Context) -> None:
    """Write one trajectory file for each teacher."""
    settings, models = context.parameters.teachers, teacher_models(context)
    check_capacity(context, models)
    teachers = train_teachers(
        context.runner,
        models,
        settings.recipe.for_data(context.dataset),
        count=settings.count,
        seed=settings.seed,
        masked=context.masked,
        checks=settings.checks,
    )
    for number, teacher in enumerate(teachers):
        kept = teacher.trajectory
        kept.save(context.data("teachers") / f"{number:04}.safetensors")
        context.tracker.log_result(
            f"teacher {number} {teacher.name}",
            {**asdict(kept.architecture), **asdict(kept.recipe), "seed": kept.seed},
            {"seconds": kept.seconds, "best_step": kept.steps[kept.best]},
            {f"validation_{kept.metric}": dict(zip(kept.steps[1:], kept.curve, strict=True))},
        )
