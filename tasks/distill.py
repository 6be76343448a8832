"""Stage 4: start and refine the summaries."""

from dataclasses import asdict

from farzi.config.plans import plans_of, variant_of
from farzi.data.source_records import keep_record
from farzi.distillation.drafts import Draft
from farzi.method import summarise
from farzi.refine.refinement import History
from farzi.runtime.console import say
from farzi.runtime.files import settings_digest, write_json
from farzi.runtime.settings import as_tree
from farzi.summary.storage import save_summary
from farzi.tasks.teachers import load_knowledge
from farzi.workspace.stage import Stage, load_cut


def run(stage: Stage) -> None:
    """Write each summary's file, and an index of them all."""
    config, folder, knowledge = stage.config, stage.data("summaries"), load_knowledge(stage)
    names, index = [teacher.name for teacher in knowledge.teachers], []
    # Each refined summary brings its start, against which its gain is measured.
    plans = dict.fromkeys(x for plan in plans_of(config.distill, names) for x in (plan.start, plan))
    for draft in summarise(stage.executor, config, knowledge, [*plans]):
        plan, history = draft.plan, History(**draft.history)
        save_summary(draft.summary, path := folder / f"{plan.name}.safetensors")
        columns = _columns(draft) | {
            "variant": variant_of(plan, config, names),
            "bytes": path.stat().st_size,
        }
        start = plan.start.name if plan.settings.refined else None
        index.append(
            {"name": plan.name, "start": start, "columns": columns, "history": asdict(history)}
        )
        checks = dict(zip(history.check_steps, history.check_values, strict=True))
        stage.tracker.log_result(
            plan.name,
            asdict(plan.settings),
            {"seconds": draft.seconds, "bytes": path.stat().st_size, "skipped": history.skipped},
            {
                "outer_loss": dict(enumerate(history.losses, 1)),
                "meta_gradient_norm": dict(enumerate(history.norms, 1)),
                f"validation_{stage.executor.env.validation.metric}": checks,
            },
        )
    keep_record(load_cut(stage.workspace), stage.executor.env.dataset.digest, say)
    write_json(folder / "summaries.json", {"format_version": 1, "summaries": index})


def _columns(draft: Draft) -> dict[str, object]:
    """Return what tells this summary's rows apart in the results."""
    settings, summary, teachers = draft.plan.settings, draft.summary, draft.knowledge.teachers
    return {
        "method": settings.method,
        "size": str(summary.size),
        "teacher": "+".join(dict.fromkeys(teacher.name for teacher in teachers)),
        "teacher_count": len(teachers),
        "form": summary.form,
        "precision": settings.precision,
        "inner_optimizer": settings.refinement.optimizer if settings.refined else None,
        "inner_steps": settings.outer_loop().window if settings.refined else None,
        "outer_steps": len(draft.history.get("norms", ())),
        "distill_seed": settings.seed,
        "inputs": settings.inputs,
        "copied": draft.manifest.copied,
        "sequences": summary.size.sequences,
        "teacher_seconds": sum(teacher.trajectory.seconds for teacher in teachers),
        "distill_seconds": draft.seconds,
        "settings_hash": settings_digest(
            [asdict(draft.plan), as_tree(draft.manifest.teacher_recipe)]
        ),
    }
