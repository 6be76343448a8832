"""Stage 3: train the teachers side by side, or take the user's, and keep their checkpoints."""

from dataclasses import asdict

from farzi.method import knowledge_of, learn, past_of, teacher_models
from farzi.teachers.ensemble import Teacher
from farzi.teachers.knowledge import Knowledge
from farzi.teachers.teaching import built_in
from farzi.training.fitting import Trajectory
from farzi.workspace.stage import Stage


def run(stage: Stage) -> None:
    """Write one trajectory file for each teacher."""
    for number, teacher in enumerate(learn(stage.executor, stage.config).teachers):
        kept = teacher.trajectory
        kept.save(stage.data("teachers") / f"{number:04}.safetensors")
        stage.tracker.log_result(
            f"teacher {number} {teacher.name}",
            {**asdict(kept.architecture), **asdict(kept.recipe), "seed": kept.seed},
            {"seconds": kept.seconds, "best_step": kept.steps[kept.best]},
            {f"validation_{kept.metric}": dict(zip(kept.steps[1:], kept.curve, strict=True))},
        )


def load_knowledge(stage: Stage) -> Knowledge:
    """Read what `run` wrote."""
    env, files = stage.executor.env, sorted(stage.data("teachers").glob("[0-9]*.safetensors"))
    past = past_of(env, stage.config)
    models = {model.architecture: model for model in teacher_models(env, stage.config, past)}
    teachers = [  # Default teachers may have been narrowed.
        Teacher(models.get(run.architecture) or built_in(env, run.architecture, run.context), run)
        for run in map(Trajectory.load, files)
    ]
    return knowledge_of(env, stage.config, teachers, past)
