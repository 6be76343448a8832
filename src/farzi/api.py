"""One file in, one summary out: Farzi with no workspace and no server."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import torch

from farzi.data.dataset import Dataset
from farzi.data.filters import Filters
from farzi.data.ingestion import ingest
from farzi.data.readers.settings import Reading
from farzi.data.samplers import draw_samples
from farzi.data.splits import Split
from farzi.errors import require
from farzi.experiments import baselines, comparison
from farzi.experiments.capacity import check_memory
from farzi.experiments.distillation import Plan, make_summaries
from farzi.experiments.runner import Execute, Runner
from farzi.experiments.sources import full_data_recipe, source_of, teachers_validation
from farzi.experiments.teaching import train_teachers
from farzi.experiments.verdict import Verdict, cautions
from farzi.models.factory import ModelFactory, ModelSource
from farzi.runtime.devices import choose_device
from farzi.runtime.files import cache_folder
from farzi.runtime.jobs import Job, run_jobs, share_cores
from farzi.runtime.progress import Notify, Progress, portion, silent
from farzi.runtime.settings import checked
from farzi.runtime.snapshots import Cache, Snapshot
from farzi.scoring.metrics import headline_metric
from farzi.summaries.recipe import Recipe
from farzi.summaries.storage import SummarySource, as_summary
from farzi.summaries.summary import Summary
from farzi.synthesis.settings import Distillation, Method, check_context
from farzi.training.fitting import CHECKS

Masking = bool | Literal["auto"]

_log = logging.getLogger("farzi")


def distill(
    data: Any,
    size: str = "50x50",
    *,
    method: Method = "farzi-labelled",
    seed: int = 0,
    teacher: ModelSource | Sequence[ModelSource] | None = None,
    numbering: Mapping[Any, int] | None = None,
    teacher_count: int = 4,
    teacher_steps: int | None = None,
    mask_seen: Masking = "auto",
    reading: Reading | None = None,
    filters: Filters | None = None,
    split: Split | None = None,
    device: str = "auto",
    workers: int | None = None,
    progress: Progress = silent,
    notify: Notify = _log.warning,
    snapshots: str | PathLike[str] | None = None,
    cache: bool = True,
    **settings: Any,
) -> Summary:
    """Split the data, train teachers on its training part or take yours, and distil a summary.

    Args:
        data: a path, several paths, a named source, or a pandas or Arrow table.
        size: sequences by length, such as "50x50".
        method: "soft-label" stops at the teachers' labels, and "farzi-labelled" refines them.
            `params.yaml` lists the others.
        seed: fixes the teachers and the distillation.
        teacher: your trained module, which is copied and used as it is; or a model for Farzi to
            train, by name or as a function or class `make(tokens)`; or a list of these. By default
            it is SASRec for logs, and a Transformer for text.
        numbering: your model's number for each of your ids, as in `SummaryDataset`.
        teacher_count: how many to train of each model that needs training.
        teacher_steps: their steps; by default, a number that suits the amount of data.
        mask_seen: whether validation ranks without the items already seen, as in `evaluate`.
        reading: how to read the data, where detection is not enough.
        filters: which sequences and tokens to drop.
        split: how to hold out validation and test events.
        device: "auto", "cpu", "cuda" or "cuda:N".
        workers: how many jobs run at once; by default one a core.
        progress: called with the share of the work that is done.
        notify: called with each guess, count and warning that a user should see.
        snapshots: a folder for work in progress. The same call goes on from what it finds there.
        cache: whether to keep trained models under `~/.cache/farzi/models`, and reuse them.
        **settings: `rank`, `temperature`, `precision`, `start`, `recipe` and `refinement`.

    Example:
        >>> summary = farzi.distill("clicks.csv", "20x10", method="soft-label", rank=16)
        >>> summary.events, summary.rank
        (200, 16)
    """
    unknown = sorted(set(settings) - {field.name for field in fields(Distillation)})
    require(not unknown, f"distill has no setting {', '.join(unknown)}: see help(farzi.distill).")
    chosen = Distillation(method, size, seed, **settings)
    count = _at_least(1, "teacher_count", teacher_count)
    steps = teacher_steps and _at_least(1, "teacher_steps", teacher_steps)
    mask_seen, place = checked("mask_seen", mask_seen, Masking), choose_device(device)
    workers = None if workers is None else _at_least(1, "workers", workers)
    dataset = ingest(
        data,
        checked("reading", reading, Reading | None) or Reading(),
        checked("filters", filters, Filters | None) or Filters(),
        checked("split", split, Split | None) or Split(),
        notify=notify,
    )
    vocabulary, masked = dataset.vocabulary_size, dataset.masks_seen(mask_seen)
    recipe = Recipe.for_data(dataset.train_events)
    candidates = chosen.student_recipe(vocabulary).candidates
    recipe = replace(recipe, steps=steps or recipe.steps, candidates=candidates)
    check_context(chosen, recipe.context)
    sources: list[Any] = list(teacher) if isinstance(teacher, list | tuple) else [teacher]
    require(sources, "teacher is an empty list: give a model, or leave it out.")
    context = max(recipe.context, chosen.student_recipe().context)
    models = [_factory(source, dataset, context, numbering, place) for source in sources]
    if place.type == "cpu":
        at_once, _ = share_cores(workers, None, False)
        check_memory(vocabulary, models, count, recipe, CHECKS, [chosen], at_once)

    half = 0.5 if chosen.refined else 0.95
    execute = partial(_execute, dataset, workers, place)
    runner = _runner(
        dataset, place, partial(execute, portion(progress, 0, half)), notify, snapshots, cache
    )
    teachers = train_teachers(runner, models, recipe, count=count, seed=chosen.seed, masked=masked)
    runner = replace(runner, execute=partial(execute, portion(progress, half, 1)))
    plan = Plan(chosen, tuple(range(len(teachers))))
    ((summary, _),) = make_summaries(runner, teachers, [plan], masked)
    progress(1.0)
    return summary


def evaluate(
    summary: SummarySource,
    data: Any,
    *,
    student: ModelSource | None = None,
    numbering: Mapping[Any, int] | None = None,
    seed: int = 0,
    mask_seen: Masking = "auto",
    reading: Reading | None = None,
    device: str = "auto",
    workers: int | None = None,
    progress: Progress = silent,
    notify: Notify = _log.warning,
    snapshots: str | PathLike[str] | None = None,
    cache: bool = True,
) -> dict[str, Any]:
    """Train fresh students on a summary, on the full data and on its rivals, and score them.

    Args:
        summary: a summary, or the path of one.
        data: what it was distilled from, which is filtered and split again in the same way; or a
            workspace's `data/ingested`.
        student: a function or class `make(tokens)` that returns a fresh module, or a model's name.
            A module itself is copied, and each training starts from its weights. By default it is
            SASRec for logs, and a Transformer for text.
        numbering: your model's number for each of your ids, as in `SummaryDataset`.
        seed: fixes the students' weights, batches and dropout.
        mask_seen: whether to rank without the items already seen. By default they are masked,
            except in text and in logs with many repeats.

    The other arguments are as in `distill`.

    Returns:
        A dict of results on test data. `verdict` is a sentence, and `share` is the summary's
        `headline` metric as a share of the full data's, where above 1 is better. `metrics`,
        `full_data` and each of `baselines` are stopped where validation was best, and
        `recipe_metrics` are from the end of the summary's recipe. `coverage` is the share of test
        histories that end in a token which the summary has as an input. `cost` is steps times
        positions a step. `validation` has the headline metric of the summary's teachers too.

    Example:
        >>> result = farzi.evaluate(summary, "clicks.csv", student="gru")
        >>> list(result["baselines"])
        ['popularity', 'markov', 'recent', 'random', 'equal-cost']
        >>> result["verdict"]
        'A 20x10 summary trains gru to ...% of its full-data quality (nDCG@100 ...'
    """
    seed, summary = _at_least(0, "seed", seed), as_summary(summary)
    mask_seen, place = checked("mask_seen", mask_seen, Masking), choose_device(device)
    workers = None if workers is None else _at_least(1, "workers", workers)
    dataset = source_of(summary, data, checked("reading", reading, Reading | None), notify)
    recipe, masked = full_data_recipe(summary, dataset), dataset.masks_seen(mask_seen)
    model = _factory(
        student, dataset, max(recipe.context, summary.recipe.context), numbering, place
    )

    rows = summary.in_rows(summary.recipe.context).size.length
    samples = draw_samples(dataset, "random", summary.size, [rows])
    own = baselines.summary_subject("the summary", summary)
    subjects = {
        "full_data": baselines.full_data_subject(dataset, recipe)._replace(name="the full data"),
        "summary": own,
        "random": baselines.sample_subject(dataset, "random", str(summary.size), samples, recipe),
        "equal-cost": baselines.equal_cost_subject(dataset, recipe, own),
    }
    trials = [
        comparison.Trial(s, model, seed, f"{model.name} on {s.name}") for s in subjects.values()
    ]
    execute = partial(_execute, dataset, workers, place, progress)
    runner = _runner(dataset, place, execute, notify, snapshots, cache)
    trained = comparison.train_students(runner, trials, comparison.Protocol(masked))
    outcomes = dict(zip(subjects, trained, strict=True))
    progress(1.0)

    rivals = comparison.score_rules(dataset, masked)["test"]
    rivals.update({name: outcomes[name].test for name in ("random", "equal-cost")})
    if untouched := comparison.score_untouched(runner, model, recipe.context, masked):
        rivals["untouched"] = untouched["test"]
    metric, both = headline_metric(dataset.corpus.kind), ("summary", "full_data")
    verdict = Verdict(
        str(summary.size),
        model.name,
        metric,
        outcomes["summary"].test.value(metric),
        outcomes["full_data"].test.value(metric),
        {name: scores.value(metric) for name, scores in rivals.items()},
        cautions(summary.provenance, len(outcomes["summary"].test.rank)),
    )
    for caution in verdict.cautions:
        notify(f"Warning about this summary's scores: {caution}.")
    return {
        "verdict": verdict.sentence,
        "share": verdict.share,
        "coverage": comparison.coverage(dataset, summary),
        "metrics": outcomes["summary"].test.metrics(),
        "recipe_metrics": outcomes["summary"].scores["recipe"]["test"].metrics(),
        "full_data": outcomes["full_data"].test.metrics(),
        "baselines": {name: scores.metrics() for name, scores in rivals.items()},
        "headline": metric,
        "student": model.name,
        "seed": seed,
        "split": dataset.split["method"],
        "masked": masked,
        "repeat_share": dataset.repeat_share,
        "validation": {
            **{name: outcomes[name].validation for name in both},
            **teachers_validation(summary, metric, masked),
        },
        "events": {"summary": summary.events, "full_data": dataset.train_events},
        "cost": {name: subjects[name].columns["cost"] for name in both},
        "seconds": {name: outcomes[name].seconds for name in both},
    }


def _at_least(least: int, name: str, value: object) -> int:
    number: int = checked(name, value, int)
    require(number >= least, f"{name} must be {least} or more.")
    return number


def _factory(
    model: ModelSource | None,
    dataset: Dataset,
    context: int,
    numbering: Mapping[Any, int] | None,
    device: torch.device,
) -> ModelFactory:
    if model is None:
        model = "transformer" if dataset.corpus.kind == "text" else "sasrec"
    return ModelFactory.of(model, dataset.corpus, context, numbering, device)


def _runner(
    dataset: Dataset,
    device: torch.device,
    execute: Execute,
    notify: Notify,
    snapshots: str | PathLike[str] | None,
    cache: bool,
) -> Runner:
    saved = Snapshot(Path(snapshots) / "job.safetensors" if snapshots else None)
    models = Cache(cache_folder() / "models") if checked("cache", cache, bool) else None
    return Runner(dataset, device, device, execute, notify, saved, models)


def _execute(
    dataset: Dataset,
    workers: int | None,
    device: torch.device,
    progress: Progress,
    label: str,
    jobs: Sequence[Job[Any]],
) -> list[Any]:
    jobs = [job._replace(run=partial(job.run, dataset)) for job in jobs]
    return run_jobs(jobs, workers, progress, on_gpu=device.type == "cuda")
