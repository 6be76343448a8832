"""The outer loop: improving a summary by meta-gradients, and keeping the best by validation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from farzi.config.distillation import Distillation, OuterLoop
from farzi.engine.optimizers import Adam
from farzi.jobs.environment import Environment
from farzi.models.factory import ModelFactory
from farzi.refine.gains import transfer
from farzi.refine.objectives import Objective
from farzi.runtime.devices import clock, memory_advice, seeded
from farzi.scoring.metrics import Check, signed
from farzi.summary.summary import Summary
from farzi.teachers.knowledge import Knowledge
from farzi.training.batches import SummaryBatches
from farzi.training.fitting import validated
from farzi.training.tuning import Option

_OUTER = Adam(betas=(0.9, 0.99), eps=1e-12)
_MOST_FAILURES = 5  # in a row


@dataclass
class History:
    """What happened in the outer loop."""

    losses: list[float] = field(default_factory=list)
    norms: list[float] = field(default_factory=list)
    """These are the norms of the meta-gradient, before clipping."""
    check_steps: list[int] = field(default_factory=list)
    check_values: list[float] = field(default_factory=list)
    """These are the validation metric of a fresh student, at each of `check_steps`."""
    check_losses: list[float] = field(default_factory=list)
    best_step: int = 0
    last_step: int = 0
    """The loop ends here, which is earlier than planned once validation has stopped rising."""
    seconds: float = 0.0
    running_norm: float | None = None

    @property
    def skipped(self) -> int:
        """Return the number of steps whose meta-gradient was not finite."""
        return sum(not math.isfinite(norm) for norm in self.norms)

    @property
    def warning(self) -> str | None:
        """Return why the loop stopped early, if it did."""
        recent = self.norms[-_MOST_FAILURES:]
        if len(recent) < _MOST_FAILURES or any(map(math.isfinite, recent)):
            return None
        return (
            f"Refinement stopped after {_MOST_FAILURES} outer steps in a row that were not finite, "
            f"and kept its best summary (step {self.best_step}). Lower refinement.inner_lr, "
            "refinement.window or refinement.lr."
        )

    def note(self, check: Check, metric: str) -> bool:
        """Record a check of the present step, and tell whether its summary is the best so far."""
        step, best = len(self.norms), True
        if step:
            place = self.check_steps.index(self.best_step)
            best = check.beats(Check(self.check_values[place], self.check_losses[place]), metric)
            # A summary that is worse than its start by the metric is never kept.
            best &= signed(metric, check.value) > signed(metric, self.check_values[0])
        self.check_steps.append(step)
        self.check_values.append(check.value)
        self.check_losses.append(check.loss)
        self.best_step = step if best else self.best_step
        return best


def refine(
    env: Environment,
    start: Summary,
    knowledge: Knowledge,
    settings: Distillation,
    students: Sequence[ModelFactory],
    objective: type[Objective],
) -> tuple[Summary, History, dict[str, Any]]:
    """Return the refined summary, what happened in the loop, and a record of the gain."""
    teachers, whole = knowledge.ensemble(env.device), settings.whole_trainings
    judges, start = students if whole else students[:1], start.to(env.device)
    # The teachers' predictions have little to give a student that is as good already.
    taught = whole and settings.refinement.targets == "teachers"
    ceiling = env.validation.check(teachers) if taught else None

    def validate(summary: Summary) -> Check:
        return validated(env.aside(), judges, Option(summary, summary.recipe), settings.seed)

    loss = objective(env.dataset, teachers, students, settings)
    with memory_advice("the size, recipe.batch_events or refinement.real_events"):
        summary, history = outer_loop(env, start, loss, validate, ceiling)
    values = dict(zip(history.check_steps, history.check_values, strict=True))
    record = {
        "metric": env.validation.metric,
        "outer_steps": len(history.norms),
        "best_step": history.best_step,
        "students": [student.name for student in judges],
        "own": {
            "student": judges[0].name,
            "start": values[0],
            "refined": values[history.best_step],
        },
    }
    if whole and history.best_step:
        record |= transfer(env, judges, start, summary, settings.seed)
    return summary.to("cpu"), history, record


def outer_loop(
    env: Environment,
    start: Summary,
    objective: Objective,
    validate: Callable[[Summary], Check],
    ceiling: Check | None = None,
) -> tuple[Summary, History]:
    """Return the summary that `validate` scores best, the start included.

    Unless the number of steps is given, a start that nears the `ceiling` is not refined.
    """
    loop, metric, snapshot = objective.loop, env.validation.metric, env.snapshot
    checks = sorted({loop.steps * check // loop.checks for check in range(1, loop.checks + 1)})

    def summary_of(flat: Tensor) -> Summary:
        latent, decoder = flat.split([start.latent.numel(), start.decoder.numel()])
        latent, decoder = latent.view(start.latent.shape), decoder.view(start.decoder.shape)
        return replace(start, targets=replace(start.factors, latent=latent, decoder=decoder))

    if saved := snapshot.load():
        vectors = tuple(vector.to(objective.device) for vector in saved["vectors"])
        best, history = saved["best"].to(objective.device), History(**saved["history"])
        objective.load_state_dict(saved["objective"])
    else:
        started = clock(objective.device)
        best = torch.cat([start.latent.ravel(), start.decoder.ravel()])
        vectors = best, torch.zeros_like(best), torch.zeros_like(best)
        first = validate(start)
        needless = loop.patience and ceiling and first.nears(ceiling, metric)
        history = History(last_step=0 if needless else loop.steps)
        history.note(first, metric)
        history.seconds = clock(objective.device) - started

    draws = SummaryBatches.of(start, objective.recipe, unrolled=True).draws
    while (step := len(history.norms)) < history.last_step and not history.warning:
        started = clock(objective.device)
        flat = vectors[0].detach().requires_grad_()
        with seeded(objective.step_seed(step), objective.device), torch.enable_grad():
            batches = SummaryBatches.of(
                summary_of(flat), objective.recipe, unrolled=True, draws=draws
            )
            loss = objective.loss(batches, step)
            (gradient,) = torch.autograd.grad(loss, flat)
        history.losses.append(loss.item())
        history.norms.append(norm := gradient.norm().item())
        if math.isfinite(norm):
            lr = flat.new_tensor(_rate(loop, step, history.last_step))
            if objective.normalised:
                gradient = gradient / (norm or 1)
            else:
                gradient = _clipped(gradient, norm, history)
            vectors = _OUTER.update(vectors, gradient, lr, step + 1 - history.skipped)
        else:
            objective.forget()
        if step + 1 in checks:
            if history.note(validate(summary_of(vectors[0])), metric):
                best = vectors[0]
            history.last_step = min(history.last_step, _end(loop, history, checks))
        history.seconds += clock(objective.device) - started
        if snapshot.due(final=step + 1 == history.last_step):
            state = {"vectors": vectors, "best": best, "history": asdict(history)}
            snapshot.save({**state, "objective": objective.state_dict()})
        env.progress((step + 1) / history.last_step)
    return summary_of(best), history


def _rate(loop: OuterLoop, step: int, last_step: int) -> float:
    """Hold the rate for half of the steps, and then let it fall to zero at the last."""
    early_end = (last_step - step) * loop.checks / loop.steps if last_step < loop.steps else 1
    return loop.lr * min(1, 2 * (1 - step / loop.steps), early_end)


def _end(loop: OuterLoop, history: History, checks: list[int]) -> int:
    """Return the step at which to stop. After a gain, the rate first falls for one more check."""
    now = history.check_steps[-1]
    if not loop.patience or history.best_step in history.check_steps[-loop.patience :]:
        return loop.steps
    return next((step for step in checks if step > now and history.best_step), now)


def _clipped(gradient: Tensor, norm: float, history: History) -> Tensor:
    """Limit the gradient to twice the running norm, and update that."""
    running = history.running_norm or norm
    kept = min(norm, 2 * running)
    history.running_norm = 0.9 * running + 0.1 * kept
    return gradient * (kept / norm) if kept < norm else gradient
