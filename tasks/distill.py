"""Stage 4: start and refine the summaries."""

from dataclasses import asdict

from farzi.data.source_records import keep_record
from farzi.experiments.distillation import make_summaries
from farzi.experiments.plans import Plan, Students
from farzi.runtime.files import settings_digest, write_json
from farzi.summaries.storage import save_summary
from farzi.summaries.summary import Summary
from farzi.synthesis.refinement import History
from farzi.tasks.support.context import Context
from farzi.tasks.support.models import (
    check_capacity,
    factory_of,
    load_teachers,
    longest_row,
    teacher_models,
)
from farzi.tasks.support.plans import plan_summaries, variant_of
from farzi.training.teachers import Teacher


def run(context: Context) -> None:
    """Write each summary's file, and an index of them all."""
    section, folder = context.parameters.distill, context.data("summaries")
    models = teacher_models(context)
    check_capacity(context, models)
    teachers = load_teachers(context, models)
    names = [teacher.name for teacher in teachers]
    plans, index = plan_summaries(section, names), []
    longest, default = longest_row(context), not context.parameters.teachers.models
    judge = factory_of(context, section.student, longest) if section.student else None
    students = Students.choose(context.runner, judge, longest, default)
    made = make_summaries(context.runner, teachers, plans, context.masked, students)
    for plan, (summary, history) in zip(plans, made, strict=True):
        path = folder / f"{plan.name}.safetensors"
        save_summary(summary, path)
        columns = _columns(plan, summary, history, [teachers[number] for number in plan.teachers])
        columns.update(variant=variant_of(plan, section, names, default), bytes=path.stat().st_size)
        start = plan.start.name if plan.settings.refined else None
        index.append(
            {"name": plan.name, "start": start, "columns": columns, "history": asdict(history)}
        )
        checks = dict(zip(history.check_steps, history.check_values, strict=True))
        context.tracker.log_result(
            plan.name,
            asdict(plan.settings),
            {"seconds": history.seconds, "bytes": path.stat().st_size, "skipped": history.skipped},
            {
                "outer_loss": dict(enumerate(history.losses, 1)),
                "meta_gradient_norm": dict(enumerate(history.norms, 1)),
                f"validation_{teachers[0].trajectory.metric}": checks,
            },
        )
    keep_record(context.dataset, context.runner.notify)
    write_json(folder / "summaries.json", {"format_version": 1, "summaries": index})


def _columns(
    plan: Plan, summary: Summary, history: History, teachers: list[Teacher]
) -> dict[str, object]:
    """Return what tells this summary's rows apart in the results."""
    settings = plan.settings
    return {
        "method": settings.method,
        "size": str(summary.size),
        "teacher": "+".join(dict.fromkeys(teacher.name for teacher in teachers)),
        "teacher_count": len(teachers),
        "form": summary.form,
        "rank": summary.encoding["rank"],
        "precision": settings.precision,
        "inner_optimizer": settings.refinement.optimizer if settings.refined else None,
        "inner_steps": settings.outer_loop().window if settings.refined else None,
        "outer_steps": len(history.norms),
        "distill_seed": settings.seed,
        "searched": not settings.sized,
        "inputs": settings.inputs,
        "copied": summary.provenance["copied"],
        "sequences": summary.size.sequences,
        "events": summary.events,
        "teacher_seconds": sum(teacher.trajectory.seconds for teacher in teachers),
        "distill_seconds": history.seconds,
        "settings_hash": settings_digest([asdict(plan), summary.provenance["teacher_recipe"]]),
    }
