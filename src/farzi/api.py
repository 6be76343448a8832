"""One file in, one summary out: Farzi with no workspace and no server."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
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
from farzi.data.source_records import keep_record
from farzi.data.splits import Split
from farzi.errors import FarziError, require
from farzi.experiments import baselines, comparison, pretrained
from farzi.experiments.capacity import check_memory
from farzi.experiments.default_teachers import (
    default_models,
    default_recipe,
    for_students,
    train_default_teachers,
)
from farzi.experiments.distillation import make_summaries
from farzi.experiments.membership import audit_twin
from farzi.experiments.plans import Plan, Students
from farzi.experiments.runner import Runner
from farzi.experiments.sizing import batches_in_search
from farzi.experiments.sources import (
    data_to_score,
    full_data_recipe,
    source_of,
    teachers_validation,
)
from farzi.experiments.teaching import train_teachers
from farzi.experiments.verdict import Verdict, cautions
from farzi.models.architecture import usual_student
from farzi.models.factory import ModelFactory, ModelSource
from farzi.runtime.devices import cards_of, choose_device
from farzi.runtime.files import cache_folder
from farzi.runtime.hub import is_pretrained
from farzi.runtime.jobs import Job, run_jobs, share_cores
from farzi.runtime.progress import Notify, Progress, Stages, silent
from farzi.runtime.settings import checked
from farzi.runtime.snapshots import Cache, Snapshot
from farzi.scoring.metrics import headline_metric
from farzi.summaries.copies import chance_matches, copied_share
from farzi.summaries.recipe import Recipe
from farzi.summaries.storage import SummarySource, as_summary, file_bytes
from farzi.summaries.summary import Summary
from farzi.synthesis.settings import Distillation, Method, check_context
from farzi.training.fitting import CHECKS

Masking = bool | Literal["auto"]

_log = logging.getLogger("farzi")


def distill(
    data: Any,
    size: str = "auto",
    *,
    method: Method | None = None,
    seed: int = 0,
    teacher: ModelSource | Sequence[ModelSource] | None = None,
    student: ModelSource | None = None,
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
        size: sequences by length, such as "50x50". "auto" grows the summary while a student gets
            better on validation data, up to 5% of the events or four positions an item.
        method: "soft-label" stops at the teachers' labels, and "farzi-labelled" refines them.
            `params.yaml` lists the others. By default, a summary is refined if its size, its
            `student_steps` or its `refinement` is given, for as long as validation rises.
        seed: fixes the teachers and the distillation.
        teacher: your trained module, which is copied and used as it is; or a model for Farzi to
            train, by name or as a function or class `make(tokens)`; or a list of these. By default
            it is a mix of models whose shapes follow the data. `hf:NAME` is a Hugging Face causal
            language model, by name or folder, which is tuned on the text and writes the summary.
        student: the model that judges each size for "auto", as in `evaluate`. By default it is a
            GRU with an output layer of its own. With `student_steps`, the summary is refined for
            this model, or by default for a tied and an untied one.
        numbering: your model's number for each of your ids, as in `SummaryDataset`.
        teacher_count: how many to train of each model that needs training, or of the default mix.
        teacher_steps: their steps; by default, a number that suits the amount of data. With 0, a
            pretrained language model is taken as it is.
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
        **settings: `quality`, a share of the student's full-data quality, for "auto" to take the
            smallest size that keeps it; `student_steps`, to refine for a student that takes only
            so many steps; `inputs`, "generated" or "real"; `precision`, "float32", "float16" or
            "int8"; `top`, to keep only so many likeliest tokens of each target; and `rank`,
            `temperature`, `start`, `recipe` and `refinement`.

    Example:
        >>> summary = farzi.distill("clicks.csv", "20x10", method="soft-label", rank=16)
        >>> summary.events, summary.rank
        (200, 16)
    """
    unknown = sorted(set(settings) - {field.name for field in fields(Distillation)})
    require(not unknown, f"distill has no setting {', '.join(unknown)}: see help(farzi.distill).")
    chosen = Distillation("farzi-labelled" if method is None else method, size, seed, **settings)
    sources = [] if teacher is None else _listed(teacher)
    language = pretrained.pretrained_teacher(sources, student)
    short = not language and (chosen.sized or chosen.student_steps)
    if method is None and not (short or "refinement" in settings):
        chosen = chosen.unrefined()  # For a long training, refinement adds time and no quality.
    count = _at_least(1, "teacher_count", teacher_count)
    steps = teacher_steps and _at_least(1, "teacher_steps", teacher_steps)
    mask_seen, place = checked("mask_seen", mask_seen, Masking), choose_device(device)
    workers = None if workers is None else _at_least(1, "workers", workers)
    reading = checked("reading", reading, Reading | None) or Reading()
    if language:
        sources, reading = [language], pretrained.reading_for(language, reading)
        chosen = pretrained.settings_for(chosen, language)
        workers = workers or 1  # One job with every thread takes the least memory.
    dataset = ingest(
        data,
        reading,
        checked("filters", filters, Filters | None) or Filters(),
        checked("split", split, Split | None) or Split(),
        notify=notify,
    )
    vocabulary, masked = dataset.vocabulary_size, dataset.masks_seen(mask_seen)
    recipe = Recipe.for_data(dataset.train_events, vocabulary)
    recipe = recipe if sources else default_recipe(dataset)
    if language:
        recipe = pretrained.tuning_recipe(dataset, language, chosen.student_recipe().context, steps)
    candidates = recipe.candidates if chosen.recipe.candidates is None else chosen.recipe.candidates
    recipe = replace(recipe, steps=steps or recipe.steps, candidates=candidates)
    check_context(chosen, recipe.context)
    context = max(recipe.context, chosen.student_recipe().context)
    make = partial(ModelFactory.of, corpus=dataset.corpus, context=context, device=place)
    models = [make(source, numbering=numbering) for source in sources]
    models = models or default_models(dataset, recipe, place)[:1]
    judge = None if student is None else make(student, numbering=numbering)
    if place.type == "cpu":
        at_once, _ = share_cores(workers, None)
        check_memory(vocabulary, models, count, recipe, CHECKS, [chosen], at_once)

    teaching = 0.9 if chosen.sized and not chosen.refined else 0.55
    stages = Stages(progress, teaching, 1 if sources else 2)
    runner = _runner(dataset, place, workers, stages, notify, snapshots, cache)
    options: dict[str, Any] = {"count": count, "seed": chosen.seed, "masked": masked}
    if sources:
        teachers = train_teachers(runner, models, recipe, tune=steps != 0, **options)
    else:
        teachers = train_default_teachers(runner, recipe, **options)
    stages.then(1.0, 1 if chosen.sized else batches_in_search(dataset, chosen))
    students = Students.choose(runner, judge, context, not sources)
    plan = Plan(chosen, tuple(range(len(teachers))))
    ((summary, _),) = make_summaries(runner, teachers, [plan], masked, students)
    keep_record(dataset, notify)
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
        data: what it was distilled from, which is filtered and split again in the same way; a
            workspace's `data/ingested`; or a later log, whose own training part is then the full
            data.
        student: a function or class `make(tokens)` that returns a fresh module, or a model's name.
            A module itself is copied, and each training starts from its weights. By default it is
            SASRec for logs, and a Transformer for text; or the `hf:NAME` that the summary was made
            for, whose every training takes the summary's own steps, also on the full data.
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
        histories that end in a token which the summary has as an input, and `copied` is the share
        of its rows that copy one user's events. `later_log` counts what of a
        later log could not be scored. `cost` is steps times
        positions a step. `validation` has the headline metric of the summary's teachers too.

    Example:
        >>> result = farzi.evaluate(summary, "clicks.csv", student="gru")
        >>> list(result["baselines"])
        ['popularity', 'markov', 'recent', 'random', 'equal-cost']
        >>> result["verdict"]
        'A 20x10 summary trains gru to ...% of its full-data quality (nDCG@100 ...'
    """
    given = summary
    seed, summary = _at_least(0, "seed", seed), as_summary(summary)
    mask_seen, place = checked("mask_seen", mask_seen, Masking), choose_device(device)
    workers = None if workers is None else _at_least(1, "workers", workers)
    reading = checked("reading", reading, Reading | None)
    manifest = summary.manifest
    if student is None and is_pretrained(manifest.student):
        student = manifest.student
    dataset, later = data_to_score(summary, data, reading, notify, student)
    recipe = for_students(full_data_recipe(summary, dataset), dataset)
    masked = dataset.masks_seen(mask_seen)
    if later:  # The teachers' steps were for another amount of data.
        recipe = replace(recipe, steps=default_recipe(dataset).steps)
    student = usual_student(dataset.corpus.kind) if student is None else student
    recipe = summary.recipe if is_pretrained(student) else recipe
    context = max(recipe.context, summary.recipe.context)
    model = ModelFactory.of(student, dataset.corpus, context, numbering, place)

    others = baselines.rivals(dataset, summary, recipe, model)
    full = others.pop("full")._replace(name="the full data")
    own = baselines.summary_subject("the summary", summary)
    subjects = {"full_data": full, "summary": own, **others}
    workers = workers or (1 if model.pretrained else None)
    trials = [
        comparison.Trial(s, model, seed, f"{model.name} on {s.name}") for s in subjects.values()
    ]
    runner = _runner(dataset, place, workers, Stages(progress), notify, snapshots, cache)
    trained = comparison.train_students(runner, trials, comparison.Protocol(masked))
    outcomes = dict(zip(subjects, trained, strict=True))
    progress(1.0)

    rivals = comparison.score_rules(dataset, masked)["test"]
    rivals.update({name: outcomes[name].test for name in others})
    if untouched := comparison.score_untouched(runner, model, recipe.context, masked):
        rivals["untouched"] = untouched["test"]
    metric, both = headline_metric(dataset.corpus.kind), ("summary", "full_data")
    doubts = cautions(manifest, outcomes["summary"].test.targets)
    doubts += later.cautions if later else []
    for caution in doubts:
        notify(f"Warning about this summary's scores: {caution}.")
    verdict = Verdict(
        str(summary.size),
        model.name,
        metric,
        outcomes["summary"].test.value(metric),
        outcomes["full_data"].test.value(metric),
        {name: scores.value(metric) for name, scores in rivals.items()},
        [later.clause, *doubts] if later else doubts,
        recipe.steps if model.pretrained else None,
    )
    stored = None if isinstance(given, Summary) else Path(given).expanduser().stat().st_size
    return {
        "verdict": verdict.sentence,
        "share": verdict.share,
        "coverage": comparison.coverage(dataset, summary),
        "copied": copied_share(dataset, summary),
        "chance_matches": chance_matches(dataset, summary),
        "later_log": later and later.counts,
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
            **({} if later else teachers_validation(summary, metric, masked)),
        },
        "events": {"summary": summary.events, "full_data": dataset.train_events},
        "bytes": {
            "summary": stored or file_bytes(summary),
            "full_data": full.columns["bytes"],
            "teacher": manifest.teacher_bytes,
        },
        "cost": {name: subjects[name].columns["cost"] for name in both},
        "seconds": {name: outcomes[name].seconds for name in both},
    }


def audit(
    summary: SummarySource,
    data: Any,
    *,
    teacher: ModelSource | Sequence[ModelSource] | None = None,
    numbering: Mapping[Any, int] | None = None,
    seed: int = 0,
    reading: Reading | None = None,
    device: str = "auto",
    workers: int | None = None,
    progress: Progress = silent,
    notify: Notify = _log.warning,
    snapshots: str | PathLike[str] | None = None,
    cache: bool = True,
) -> dict[str, Any]:
    """Test whether a summary like this one tells the users it was made from apart from others.

    A twin is distilled, with the same settings, from a third of the users. Another third is held
    out, and the last is given to the attacker, who also knows each tested user's id and events.

    Args:
        summary: a summary, or the path of one.
        data: what it was distilled from.
        teacher: the models for the twin's teachers, as in `distill`, which must be fresh. By
            default they are those that the summary names.
        seed: fixes the three groups, the teachers and the twin.

    The other arguments are as in `distill`.

    Returns:
        A dict with a `verdict`, the numbers of `members` and of users `held_out`, and `attacks` on
        the `inputs` and the `labels`. Each has its `auc`, its `true_positive_rate` at
        1% false positives, a 95% interval for each, and whether it `leaks`.

    Example:
        >>> list(farzi.audit(summary, "clicks.csv")["attacks"])
        ['inputs', 'labels']
    """
    seed, summary, place = _at_least(0, "seed", seed), as_summary(summary), choose_device(device)
    workers = None if workers is None else _at_least(1, "workers", workers)
    dataset = source_of(summary, data, checked("reading", reading, Reading | None), notify)
    given = None if teacher is None else _listed(teacher)
    stages = Stages(progress, batches=5)

    def runner_for(part: Dataset) -> Runner:
        return _runner(part, place, workers, stages, notify, snapshots, cache)

    result = audit_twin(summary, dataset, runner_for, given, numbering, seed)
    progress(1.0)
    return result


def _at_least(least: int, name: str, value: object) -> int:
    number: int = checked(name, value, int)
    require(number >= least, f"{name} must be {least} or more.")
    return number


def _listed(teacher: Any) -> list[ModelSource]:
    sources = list(teacher) if isinstance(teacher, list | tuple) else [teacher]
    require(sources, "teacher is an empty list: give a model, or leave it out.")
    return sources


def _runner(
    dataset: Dataset,
    device: torch.device,
    workers: int | None,
    stages: Stages,
    notify: Notify,
    snapshots: str | PathLike[str] | None,
    cache: bool,
) -> Runner:
    def execute(label: str, jobs: Sequence[Job[Any]]) -> list[Any]:
        jobs = [job._replace(run=partial(job.run, dataset)) for job in jobs]
        progress = silent if all(job.brief for job in jobs) else stages.next()
        return run_jobs(jobs, workers, progress, cards=cards_of(device))

    saved = Snapshot(Path(snapshots) / "job.safetensors" if snapshots else None)
    models = None
    with suppress(FarziError):  # With no home folder there is no cache.
        models = Cache(cache_folder() / "models")
    models = models if checked("cache", cache, bool) else None
    return Runner(dataset, device, device, execute, notify, saved, models)
