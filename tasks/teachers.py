"""Stage 3: train the teachers side by side, and keep their checkpoints."""

from dataclasses import asdict
from functools import partial
from typing import Any

from farzi.data.dataset import Dataset
from farzi.parallel import Job
from farzi.tasks.context import Context
from farzi.training.fitting import Trajectory
from farzi.training.teachers import train_teacher


def run(context: Context) -> None:
    settings = context.parameters.teachers
    context.check_memory()
    jobs = [
        Job(
            partial(
                _train,
                architecture=architecture,
                recipe=settings.recipe,
                seed=settings.seed,
                number=number,
                device=context.device,
                checks=settings.checks,
                snapshot=context.snapshot(number),
            ),
            architecture.width * architecture.layers,
            f"teacher {number} {architecture.name}",
        )
        for number, architecture in enumerate(settings.models * settings.count)
    ]
    teachers = context.run(f"Training {len(jobs)} teachers", jobs)
    for number, (job, teacher) in enumerate(zip(jobs, teachers, strict=True)):
        teacher.save(context.data("teachers") / f"{number:04}.safetensors")
        curve = dict(zip(teacher.steps[1:], teacher.curve, strict=True))
        context.tracker.log_result(
            job.name,
            {**asdict(teacher.architecture), **asdict(teacher.recipe), "seed": teacher.seed},
            {"seconds": teacher.seconds, "best_step": teacher.steps[teacher.best]},
            {f"validation_{teacher.metric}": curve},
        )


def _train(dataset: Dataset, **options: Any) -> Trajectory:
    return train_teacher(dataset, **options).to("cpu")
