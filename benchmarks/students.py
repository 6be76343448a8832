"""Scoring students that follow a summary's own recipe."""

from collections.abc import Iterable
from functools import partial

from farzi.config.sections import Student
from farzi.config.tree import Config
from farzi.data.dataset import Dataset
from farzi.jobs.environment import Environment
from farzi.jobs.executor import Executor, Job
from farzi.loading.models import load_model
from farzi.models.factory import ModelFactory
from farzi.runtime.progress import silent
from farzi.summary.recipe import Recipe
from farzi.summary.summary import Summary
from farzi.training.fitting import fit

METRIC, SEEDS = "ndcg_at_100", (0, 1, 2)
STUDENTS = {
    "gru": Student("gru", 64, 1, 1),
    "transformer": Student("untied-transformer", 64, 1, 2),
    "tied": Student("sasrec", 32, 1, 1),
}


def scores_on_test(
    dataset: Dataset, student: str, trials: Iterable[tuple[Summary, int]]
) -> list[float]:
    """Train the student on each summary with each seed, side by side."""
    executor = Executor.of(dataset, Config(), silent, print, None, None)
    model = load_model(executor.env, STUDENTS[student], Recipe.context)
    calls = (partial(_scored, model=model, summary=x, seed=seed) for x, seed in trials)
    return executor.run([Job(call, student) for call in calls])


def _scored(env: Environment, model: ModelFactory, summary: Summary, seed: int) -> float:
    run = fit(env, model, summary, summary.recipe, seed=seed, checks=1)
    return env.evaluator("test").score(run.model(model, env.device)).value(METRIC)
