"""Training students on summaries and on their baselines, with the same effort for each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from farzi.config.sections import Evaluate, Student
from farzi.config.tree import Config
from farzi.data.dataset import Dataset, Part
from farzi.errors import require
from farzi.evaluation.baselines import Subject, baselines_of, full_data_subject, under_own_recipe
from farzi.evaluation.students import PARTS, Outcome, scores_of, train_student
from farzi.evaluation.verdict import Verdict
from farzi.jobs.environment import Environment
from farzi.jobs.executor import Executor, Job
from farzi.loading.models import load_model
from farzi.models.architecture import usual_student
from farzi.models.factory import ModelFactory
from farzi.runtime.devices import CPU
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import Scores, signed
from farzi.scoring.rules import Rules, beats_popularity
from farzi.summary.recipe import Recipe
from farzi.summary.summary import Summary
from farzi.teachers.defaults import long_steps
from farzi.teachers.rivals import full_data_recipes
from farzi.training.batches import check_reads
from farzi.training.tuning import lr_scales_of, work_of

_BASELINE_SCALE = 3


class Trial(NamedTuple):
    """One student on one subject."""

    subject: Subject
    student: Student
    model: ModelFactory
    seed: int


@dataclass(frozen=True)
class Comparison:
    """All that an evaluation measured."""

    metric: str
    outcomes: list[tuple[Trial, Outcome]]
    rules: dict[Part, dict[str, Scores]]
    """These are the scores of the rules that need no training."""
    untouched: list[tuple[Student, dict[Part, Scores]]]
    """These are the scores, before any step, of the students that came trained."""


def default_student(summary: Summary) -> str:
    """Return the model that the summary was made for, or the usual one for its data."""
    kind = "text" if "boundary" in summary.special_tokens else "events"
    return summary.manifest.student or usual_student(kind).name


def compare(executor: Executor, config: Config, summaries: Sequence[Subject]) -> Comparison:
    """Train and score each student on the full data, the summaries and their baselines."""
    settings = config.evaluate
    executor = replace(executor, env=(env := replace(executor.env, metric=settings.metric)))
    usual = Recipe.for_data(env.dataset.train_events, env.dataset.vocabulary_size)
    recipe = replace(usual, steps=long_steps(env.dataset))
    recipe = settings.full_recipe.over(usual) if settings.full_recipe else recipe
    longest = max(recipe.context, *(each.summary.recipe.context for each in summaries))
    default = Student(default_student(summaries[0].summary))

    trials, untouched = [], []
    for student in settings.students or [default]:
        model = load_model(env, student, longest)
        subjects = _subjects(env.dataset, config, student, model, summaries, recipe)
        trials += [
            Trial(x, student, model, n) for x, n in product(subjects, dict.fromkeys(settings.seeds))
        ]
        if scores := _untouched(executor, model, subjects[0].options[0].recipe.context):
            untouched.append((student, scores))
    outcomes = [*zip(trials, train_students(executor, trials, settings), strict=True)]
    metric = env.validation.metric
    outcomes = [(x, _at_its_best(x, own, outcomes, metric)) for x, own in outcomes]
    return Comparison(metric, outcomes, score_rules(env), untouched)


def _at_its_best(
    trial: Trial, own: Outcome, outcomes: Sequence[tuple[Trial, Outcome]], metric: str
) -> Outcome:
    """Training at equal cost is training on the full data too, which reports the better score."""
    if trial.subject.name != "full":
        return own
    same = ((x, y) for x, y in outcomes if x.model is trial.model and x.seed == trial.seed)
    short = (y for x, y in same if x.subject.columns["method"] == "equal-cost")
    runs = [each.scores["validation"] for each in (own, *short)]
    best = {
        part: max((run[part] for run in runs), key=lambda x: signed(metric, x.value(metric)))
        for part in PARTS
    }
    return replace(own, scores={**own.scores, "validation": best})


def train_students(
    executor: Executor, trials: Sequence[Trial], settings: Evaluate
) -> list[Outcome]:
    """Tune and score the students that the cache does not have already."""
    executor.stages.expect(1.0, 1)
    jobs = [_job(trial, settings) for trial in trials]
    return [*map(Outcome.from_tree, executor.run(jobs, "students"))]


def score_rules(env: Environment) -> dict[Part, dict[str, Scores]]:
    """Score the rules that need no training, on both parts."""
    from farzi.scoring.neighbours import Neighbours

    env = replace(env, device=CPU)
    rules, neighbours = Rules(env.validation), Neighbours(env.validation)
    evaluators = {part: env.evaluator(part) for part in PARTS}
    return {
        part: rules.score(x) | {"neighbours": neighbours.score(x)} for part, x in evaluators.items()
    }


def coverage(dataset: Dataset, summary: Summary) -> float:
    """Return the share of test histories that end in a token which the summary has as an input."""
    last = Evaluator(dataset, "test", False, CPU).last_tokens()
    return float(np.isin(last, summary.input_tokens().cpu().numpy()).mean())


def verdict_on(found: Comparison, summary: Subject, student: Student, doubts: list[str]) -> Verdict:
    """Hold one student's test scores on a summary against its others, over all its seeds."""
    scores = defaultdict[str, list[Scores]](list, {x: [y] for x, y in found.rules["test"].items()})
    steps, own = None, summary.columns
    for trial, outcome in (pair for pair in found.outcomes if pair[0].student is student):
        method, size, cost = map(trial.subject.columns.get, ("method", "size", "cost"))
        if trial.subject.name == summary.name:
            scores["summary"].append(outcome.test)
        elif method == "full":
            scores[method].append(outcome.test)
            steps = outcome.steps["recipe"] if trial.model.pretrained else None
        elif trial.subject.baseline and size == own["size"]:
            scores[str(method)] += [outcome.test] * (method != "equal-cost" or cost == own["cost"])
    scores["untouched"] = [parts["test"] for each, parts in found.untouched if each is student]
    return Verdict.of(own["size"], student.label, found.metric, scores, doubts, steps)


def _subjects(
    dataset: Dataset,
    config: Config,
    student: Student,
    model: ModelFactory,
    summaries: Sequence[Subject],
    recipe: Recipe,
) -> list[Subject]:
    """Return the full data, and the summaries and baselines that the student's limits allow."""
    unsized = (each for each in summaries if each.summary.manifest.settings.get("size") == "auto")
    searched = {each.columns["size"] for each in unsized}

    def allowed(subject: Subject) -> bool:
        method, size = subject.columns["method"], subject.columns["size"]
        sizes = [size, "auto"] if size in searched else [size]
        return student.trains_on(method, sizes, subject.columns.get("rank"))

    own = [*filter(allowed, summaries)]
    for summary in (each.summary for each in own):
        check_reads(summary, model.abilities, model.name)
        require(  # Pretrained weights are public, and the untouched model is a baseline.
            model.pretrained or model.weights_digest not in summary.manifest.brought_teachers,
            f"The student {model.name} has the weights of the summary's teacher, so its score "
            "would say nothing of the summary. Give a function make(tokens) that makes a new one.",
        )
    if model.pretrained and own:
        groups = [under_own_recipe(dataset, each, config) for each in own]
        full = max((group[0] for group in groups), key=lambda each: each.columns["cost"])
        baselines = [each for group in groups for each in group[1:]]
    else:
        recipes = [recipe] if config.evaluate.full_recipe else full_data_recipes(dataset, model)
        full = full_data_subject(dataset, recipes)
        baselines = baselines_of(dataset, own, recipe, config)
    return [full, *own, *{each.name: each for each in filter(allowed, baselines)}.values()]


def _untouched(executor: Executor, model: ModelFactory, context: int) -> dict[Part, Scores] | None:
    """Score a student before any training, if it starts from weights that know this data."""
    if not model.fixed_weights:
        return None
    env, built = executor.env, model.build(context, 0, executor.env.device)
    if model.pretrained:
        executor.notify(f"Scoring {model.name} as it is, before any training.")
    elif not beats_popularity(env.validation.score(built), env.validation):
        return None
    return scores_of(env, built)


def _job(trial: Trial, settings: Evaluate) -> Job:
    subject, student, model, seed = trial
    scales = [*(settings.lr_scales or lr_scales_of(model))]
    if subject.name == "full" and len(subject.options) > 1 and not settings.lr_scales:
        scales = [scale for scale in scales if scale <= 1]  # Its recipes have high rates already.
    elif subject.baseline and len(scales) == 1:
        scales.append(_BASELINE_SCALE * scales[0])
    if model.pretrained:  # A check would take as long as its whole training.
        settings = replace(settings, checks=1, collapse=None)
    options = [option.scaled(student.lr_scale) for option in subject.options]
    call = partial(train_student, factory=model, options=options, lr_scales=scales, seed=seed)
    call = partial(call, checks=settings.checks, collapse=settings.collapse)
    cost = work_of(model, options[0].recipe, subject.columns["cost"]) * (
        len(options) + len(scales) - 1
    )
    data = "the full data" if subject.name == "full" else subject.name
    return Job(call, f"{student.label} on {data}", cost)
