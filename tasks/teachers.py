"""Stage 3: train the teachers side by side, and keep their checkpoints."""

from dataclasses import asdict
from functools import partial

from farzi.parallel import Job
from farzi.tasks.artifacts import load_cut_dataset
from farzi.tasks.context import Context
from farzi.training.teachers import train_teacher


def run(context: Context) -> None:
    settings = context.parameters.teachers
    dataset = load_cut_dataset(context.data("ingested"), context.data("cut"))
    context.check_memory(dataset.vocabulary_size)
    jobs = [
        Job(
            partial(
                train_teacher,
                dataset,
                architecture,
                settings.recipe,
                seed=settings.seed,
                number=number,
                device=context.device,
                checks=settings.checks,
                snapshot=context.snapshot(number),
            ),
            architecture.width * architecture.layers,
        )
        for number, architecture in enumerate(settings.models * settings.count)
    ]
    context.tracker.log(tags={"data_hash": dataset.digest})
    for number, teacher in enumerate(context.run(f"Training {len(jobs)} teachers", jobs)):
        teacher.save(context.data("teachers") / f"{number:04}.safetensors")
        context.tracker.log_result(
            f"teacher {number} {teacher.architecture.name}",
            {**asdict(teacher.architecture), **asdict(teacher.recipe), "seed": teacher.seed},
            {"seconds": teacher.seconds, "best_step": teacher.steps[teacher.best]},
            {
                f"validation_{teacher.metric}": dict(
                    zip(teacher.steps[1:], teacher.curve, strict=True)
                )
            },
        )
