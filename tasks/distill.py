"""Stage 4: start and refine the summaries."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import torch

from farzi.console import say
from farzi.data.dataset import Dataset
from farzi.files import settings_digest, write_json
from farzi.parallel import Job
from farzi.progress import Progress
from farzi.synthesis.distiller import distill_summary
from farzi.synthesis.outer import History
from farzi.synthesis.storage import save_summary
from farzi.synthesis.summary import Summary
from farzi.tasks.context import Context
from farzi.tasks.plans import Plan, plan_summaries, variant_of
from farzi.training.fitting import Trajectory, load_trajectories
from farzi.training.snapshots import Snapshot


def run(context: Context) -> None:
    section, folder = context.parameters.distill, context.data("summaries")
    context.check_memory()
    teachers = load_trajectories(context.data("teachers"), torch.device("cpu"))
    names = [teacher.architecture.name for teacher in teachers]
    plans = plan_summaries(section, names)
    computed = list(dict.fromkeys(plan.computed for plan in plans))
    work = partial(_distill, teachers=context.data("teachers"), device=context.device)
    jobs = [
        Job(partial(work, plan=plan, snapshot=context.snapshot(plan.name)), _cost(plan), plan.name)
        for plan in computed
    ]
    results = dict(
        zip(computed, context.run(f"Distilling {len(jobs)} summaries", jobs), strict=True)
    )

    index = []
    for plan in plans:
        (summary, history), settings = results[plan.computed], plan.settings
        if history.warning:
            say(f"Warning: {plan.name}: {history.warning}")
        path = folder / f"{plan.name}.safetensors"
        summary = replace(summary, provenance={**summary.provenance, "settings": asdict(settings)})
        save_summary(summary.to("cpu", getattr(torch, settings.precision)), path)
        columns = _columns(plan, summary, history, [teachers[number] for number in plan.teachers])
        columns.update(variant=variant_of(plan, section, names), bytes=path.stat().st_size)
        start = plan.start.name if settings.refined else None
        index.append(
            {"name": plan.name, "start": start, "columns": columns, "history": asdict(history)}
        )
        checks = dict(zip(history.check_steps, history.check_values, strict=True))
        context.tracker.log_result(
            plan.name,
            asdict(settings),
            {"seconds": history.seconds, "bytes": path.stat().st_size, "skipped": history.skipped},
            {
                "outer_loss": dict(enumerate(history.losses, 1)),
                "meta_gradient_norm": dict(enumerate(history.norms, 1)),
                f"validation_{teachers[0].metric}": checks,
            },
        )
    write_json(folder / "summaries.json", {"format_version": 1, "summaries": index})


def _distill(
    dataset: Dataset,
    teachers: Path,
    device: torch.device,
    plan: Plan,
    snapshot: Snapshot,
    progress: Progress,
) -> tuple[Summary, History]:
    every = load_trajectories(teachers, device)
    chosen = [every[number] for number in plan.teachers]
    return distill_summary(dataset, chosen, plan.settings, progress=progress, snapshot=snapshot)


def _cost(plan: Plan) -> float:
    settings, refinement = plan.settings, plan.settings.refinement
    events = min(settings.shape.events, settings.recipe.batch_events)
    return events * refinement.steps * refinement.window if settings.refined else events


def _columns(
    plan: Plan, summary: Summary, history: History, teachers: list[Trajectory]
) -> dict[str, object]:
    """What tells this summary's rows apart in the results."""
    settings = plan.settings
    return {
        "method": settings.method,
        "size": settings.size,
        "teacher": "+".join(dict.fromkeys(teacher.architecture.name for teacher in teachers)),
        "teacher_count": len(teachers),
        "form": summary.form,
        "rank": summary.rank,
        "precision": settings.precision,
        "inner_optimizer": settings.refinement.optimizer if settings.refined else None,
        "inner_steps": settings.refinement.window if settings.refined else None,
        "outer_steps": len(history.norms),
        "distill_seed": settings.seed,
        "sequences": summary.size.sequences,
        "events": summary.events,
        "teacher_seconds": sum(teacher.seconds for teacher in teachers),
        "distill_seconds": history.seconds,
        "settings_hash": settings_digest([asdict(plan), summary.provenance["teacher_recipe"]]),
    }
