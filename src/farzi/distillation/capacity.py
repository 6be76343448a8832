"""Refusing, before it starts, a run that is too large, or cannot fit in its memory.

The estimates count the largest tensors, their copies on the way to a file or to another process,
and what each worker takes to start. They are a little below the true peak, so that a run which
would fit is not refused.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from farzi.config.distillation import Distillation
from farzi.config.tree import Config
from farzi.data.dataset import Dataset
from farzi.data.sizes import Size
from farzi.distillation.labels import DENSE_WIDTH
from farzi.distillation.polishing import DENSE_ELEMENTS
from farzi.distillation.sizing import usual_size
from farzi.errors import require
from farzi.jobs.executor import Executor
from farzi.jobs.pool import share_cores
from farzi.models.factory import ModelFactory
from farzi.runtime.memory import allowances
from farzi.summary.recipe import Recipe
from farzi.training.fitting import CHECKS

_WORKER_BYTES = 300 * 10**6  # This is for PyTorch itself.
_FLOAT, _KEPT_STEPS = 4, 100
_MOST_LABELS = 10**12


class Need(NamedTuple):
    """The bytes that one phase takes, and the settings that would lower them."""

    each_job: int
    jobs: int
    held: int
    """These bytes stay in the process that starts the jobs."""
    advice: list[str]


def check_catalogue(dataset: Dataset, config: Config) -> None:
    """Refuse a summary whose labelling, which scores every token at every position, takes hours."""
    tokens = dataset.vocabulary_size
    for _, settings in config.distill.entries():
        size = settings.shape if settings.sized else usual_size(dataset.train_events, tokens, 1)
        require(
            size.events * tokens <= _MOST_LABELS,
            f"A summary of {size.events:,} positions over {tokens:,} tokens has more than "
            f"{_MOST_LABELS:,} probabilities. Keep fewer tokens (--max-vocabulary), or lower the "
            "size (--size).",
        )


def check_memory(
    executor: Executor, models: Sequence[ModelFactory], recipe: Recipe, config: Config
) -> None:
    """Refuse teachers and summaries that need more than any limit on this process leaves."""
    if executor.env.device.type != "cpu" or executor.cluster:
        return
    vocabulary = executor.env.dataset.vocabulary_size
    count, checks = config.teachers.count, config.teachers.checks or CHECKS
    summaries = [settings for _, settings in config.distill.entries()]
    workers, _ = share_cores(config.runtime.workers, config.runtime.threads)
    limits = list(allowances())
    teachers = [model for model in models for _ in range(1 if model.ready_made else count)]
    for need in _needs(vocabulary, teachers, recipe, checks, summaries):
        at_once = min(workers, need.jobs)
        together = need.held + at_once * need.each_job + (at_once > 1) * at_once * _WORKER_BYTES
        alone = max(need.held, need.each_job) if at_once > 1 else together
        for free, source, shared in limits:
            wanted = together if shared else alone
            fewer = ["lower workers (--workers)"] if shared and at_once > 1 else []
            require(
                wanted <= free,
                f"With {vocabulary:,} tokens this run needs at least {wanted / 1e9:,.1f} GB more "
                f"memory, and {source} leaves {max(free, 0) / 1e9:.1f} GB. To fit, "
                f"{', or '.join([*need.advice, *fewer])}, or keep fewer tokens (--max-vocabulary).",
            )


def _needs(
    vocabulary: int,
    teachers: Sequence[ModelFactory],
    recipe: Recipe,
    checks: int,
    summaries: Sequence[Distillation],
) -> Iterator[Need]:
    weights = [_FLOAT * teacher.parameters for teacher in teachers]
    trained = [size for size, each in zip(weights, teachers, strict=True) if not each.ready_made]
    held = sum(weights) + checks * sum(trained)
    whole_logits = any(teacher.abilities.head is None for teacher in teachers)
    if trained:
        # A job holds its checkpoints and Adam's state, and two copies of them while it saves.
        job = 3 * (checks + 4) * max(trained)
        job += 3 * _FLOAT * recipe.batch_events * vocabulary if whole_logits else 0
        advice = ["train fewer teachers (--teacher-count)"] if len(trained) > 1 else []
        yield Need(job, len(trained), held, advice or ["use a smaller teacher (--teacher)"])
    width = sum(teacher.abilities.width for teacher in teachers)
    for settings in summaries:
        if not settings.sized:  # A search goes further only while that pays.
            settings = settings.at_size(Size(vocabulary // 4 + 1, 4))  # noqa: PLW2901
        size, own = settings.shape, settings.student_recipe(vocabulary)
        labels = 4 * _FLOAT * min(size.events * vocabulary, DENSE_ELEMENTS) if whole_logits else 0
        factoring = (
            _FLOAT * (DENSE_WIDTH if whole_logits else width) * (4 * size.events + 9 * vocabulary)
        )
        advice = [f"lower the size, {size} (--size)"]
        yield Need(sum(weights) + labels + factoring, len(summaries), held, advice)
        if settings.refined:
            columns = min(own.candidates or vocabulary, vocabulary)
            rows = min(size.events, max(own.batch_events, own.context))
            loop = settings.outer_loop(vocabulary)
            dense = _FLOAT * columns * (4 * rows + 2 * loop.real_events)
            kept = min(loop.window, settings.refinement.checkpoints or _KEPT_STEPS)
            unrolled = 5 * (kept + 4) * min(weights)
            advice = ["skip refinement (--method soft-label)"]
            advice += [] if own.candidates else ["score a sample of tokens (--candidates 4096)"]
            advice += [f"lower the size, {size} (--size)"] if rows == size.events else []
            yield Need(2 * sum(weights) + dense + unrolled, len(summaries), held, advice)
