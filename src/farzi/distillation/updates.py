"""What an update adds to a distillation: a comparison with the old summary, and a lineage."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from farzi.distillation.drafts import Draft
from farzi.jobs.environment import Environment
from farzi.jobs.executor import Executor, Job
from farzi.models.architecture import Architecture
from farzi.models.factory import ModelFactory
from farzi.scoring.metrics import METRIC_NAMES, Scores, signed
from farzi.summary.manifest import Memory, Update
from farzi.summary.memory import as_characters, counts_as_characters
from farzi.summary.recipe import SAMPLED_FROM
from farzi.summary.storage import file_bytes
from farzi.summary.summary import Summary
from farzi.teachers.past import Past
from farzi.teachers.starts import PLACED_RATE, place_items, starts_from_counts
from farzi.training.fitting import fit

_SEED = 10_009
_QUICK, _QUICK_STEPS = Architecture("cosine", 64, 1, 1, 0.0), 200


def record_updates(
    executor: Executor, drafts: Sequence[Draft], past: Past, judge: ModelFactory
) -> None:
    """Score a model of the old summary and of each new one, and add that to their lineages."""
    dataset, old = executor.env.dataset, past.whole.manifest
    score = partial(_scores, judge=judge)
    summaries = [past.summary, *(draft.summary for draft in drafts)]
    before, *others = executor.run(
        [Job(partial(score, summary=x), judge.name, 0) for x in summaries]
    )
    # The old summary reads a new word as unknown, which would flatter its perplexity.
    words = dataset.corpus.kind == "text" and not judge.pretrained
    metric = "accuracy" if words else executor.env.validation.metric
    lineage = old.lineage or []
    counts = (past.faded() + dataset.train_counts) * dataset.worth
    (half_life,) = past.half_lives
    characters = counts_as_characters(counts, len(lineage)), as_characters(past.idle)
    memory = Memory(round(float(counts.sum()), 1), *characters, dataset.origin["pending"])
    kept = len(past.summary.vocabulary)
    items = len(counts), len(counts) - kept, len(past.whole.vocabulary) - kept
    for draft, after in zip(drafts, others, strict=True):
        values = before.value(metric), after.value(metric)
        worse = signed(metric, values[0] - values[1]) > before.margin(after, metric)
        hashes = old.data_hash, dataset.origin["events_hash"]
        fading = half_life if math.isfinite(half_life) else None
        events = round(dataset.train_events * dataset.worth)
        update = Update(*hashes, events, *items, fading, metric, *values, worse)
        for _ in range(2):  # The record of the file's size is a part of the file.
            draft.manifest = replace(
                draft.manifest,
                events_hash=old.events_hash or "",
                lineage=[*lineage, update],
                memory=memory,
            )
            draft.summary = replace(draft.summary, provenance=draft.manifest.as_provenance())
            update = replace(update, bytes=file_bytes(draft.summary))
        executor.notify(described(update))


def described(update: Update) -> str:
    """Say how an update did."""
    fading = (
        f"fades with a half-life of {update.half_life:g}" if update.half_life else "does not fade"
    )
    verdict = "Warning: the update does worse than the old summary. " * update.worse
    return (
        f"{verdict}On the newest validation events, a trial model's {METRIC_NAMES[update.metric]} "
        f"went from {update.before:.2f} to {update.after:.2f}. The past {fading}."
    )


def _scores(env: Environment, summary: Summary, judge: ModelFactory) -> Scores:
    """Train a model in the summary's own vocabulary, where any other target is a miss."""
    own = replace(env.aside(), dataset=env.dataset.in_vocabulary(summary.vocabulary))
    recipe, start = summary.recipe, None
    if not judge.pretrained:
        shape, large = judge.architecture, len(summary.vocabulary) >= SAMPLED_FROM
        if large and starts_from_counts(env.dataset) and not summary.top:
            # From noise, this check would take longer than the update.
            shape, recipe = _QUICK, replace(recipe, steps=_QUICK_STEPS, lr=PLACED_RATE)
            start = partial(place_items, dataset=own.dataset, old=summary)
        judge = ModelFactory.of(shape, summary.vocabulary, recipe.context, device=env.device)
    run = fit(own, judge, summary, recipe, seed=_SEED, checks=1, prepare=start)
    return own.evaluator("validation").score(run.model(judge, env.device))
