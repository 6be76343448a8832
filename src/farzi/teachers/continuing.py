"""The teachers of an update, and their choice of how fast the past fades."""

import math
from collections.abc import Sequence
from dataclasses import replace

from farzi.data.dataset import Dataset
from farzi.jobs.environment import Environment
from farzi.scoring.metrics import Scores
from farzi.summary.recipe import Recipe
from farzi.teachers.defaults import default_recipe
from farzi.teachers.ensemble import Teacher
from farzi.teachers.past import Past
from farzi.teachers.starts import PLACED_RATE, starts_from_counts

_PACE, _MOST_STEPS = 1.0, 4000
_LOSS = "cross_entropy"
_CLEAR_NATS = 0.01  # What has faded cannot come back, so fading must clearly help.


def continuing_recipe(dataset: Dataset, past: Past) -> Recipe:
    """Return a recipe that is long enough for the new events, and for the summary."""
    usual, own = default_recipe(dataset), past.summary.recipe
    needed = own.steps * own.batch_events / usual.batch_events
    if starts_from_counts(dataset):  # Its teachers start with most of what the summary knows.
        needed, usual = _PACE * math.sqrt(past.summary.events), replace(usual, lr=PLACED_RATE)
    return replace(usual, steps=max(usual.steps, min(50 * round(needed / 50), _MOST_STEPS)))


def with_chosen_half_life(env: Environment, teachers: Sequence[Teacher], past: Past) -> Past:
    """Keep the longest half-life whose teacher is about the best on the newest events."""
    tried = [*zip(past.half_lives, teachers, strict=False)]
    if len(tried) == 1 or len({teacher.name for _, teacher in tried}) > 1:
        return replace(past, half_lives=past.half_lives[:1])
    scores = {half: env.validation.score(teacher.model(env.device)) for half, teacher in tried}
    best = min(scores.values(), key=lambda each: each.value(_LOSS))

    def as_good(own: Scores) -> bool:
        return not own.value(_LOSS) - best.value(_LOSS) > _CLEAR_NATS + own.margin(best, _LOSS)

    return replace(past, half_lives=(max(half for half in scores if as_good(scores[half])),))
