"""One file in, one summary out: Farzi with no workspace and no server."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from farzi.config.distillation import Method
from farzi.config.options import config_from
from farzi.config.tree import Config
from farzi.data.dataset import Dataset
from farzi.data.filters import Filters
from farzi.data.reading import Reading
from farzi.data.source_records import keep_record
from farzi.data.splits import Split
from farzi.errors import FarziError
from farzi.evaluation.comparison import default_student
from farzi.evaluation.result import judge
from farzi.evaluation.sources import data_to_score
from farzi.jobs.executor import Executor
from farzi.loading.data import load_data
from farzi.loading.updates import carried_over
from farzi.method import distill_summary
from farzi.models.architecture import is_pretrained
from farzi.models.layout import Padding
from farzi.models.making import ModelSource
from farzi.privacy.gate import stand_in
from farzi.privacy.membership import audit_twin, audited_parts
from farzi.runtime.files import cache_folder
from farzi.runtime.progress import Notify, Progress, silent
from farzi.runtime.settings import Count, checked
from farzi.summary.storage import SummarySource, as_summary, file_bytes
from farzi.summary.summary import Summary

Masking = bool | Literal["auto"]
Folder = str | PathLike[str] | None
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
    padding: Padding | None = None,
    length: int | None = None,
    epsilon: float | None = None,
    catalogue: Iterable[Any] | str | PathLike[str] | None = None,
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
    snapshots: Folder = None,
    cache: bool = True,
    **settings: Any,
) -> Summary:
    """Split the data, train teachers on its training part or take yours, and distil a summary.

    Args:
        data: a path, several paths, a named source, or a pandas or Arrow table.
        size: sequences by length, such as "50x50". "auto" follows the catalogue, or `quality`.
        method: "soft-label" stops at the teachers' labels, and "farzi-labelled" refines them. By
            default, a summary is refined if its size, `student_steps` or `refinement` is given.
        seed: fixes the teachers and the distillation.
        teacher: your trained module, which is copied and used as it is; or a model for Farzi to
            train, by name or as a function or class `make(tokens)`; or a list of these. By default
            it is a mix of models whose shapes follow the data. `hf:NAME` is a Hugging Face causal
            language model, by name or folder, which is tuned on the text and writes the summary.
        student: the model that judges each size for `quality`, as in `evaluate`. By default it is a
            GRU with an output layer of its own. With `student_steps`, the summary is refined for
            this model, or by default for a tied and an untied one.
        numbering: your model's number for each of your ids, as in `SummaryDataset`.
        padding: the side on which the teacher's and the student's rows are padded, as in `train`.
            For a trained teacher it is otherwise found on validation data, or asked for.
        length: the length to which they are padded, or their longest history.
        epsilon: make the summary differentially private for each user, with a `delta` of 1e-6
            unless you give one. Its noise does not follow from `seed`.
        catalogue: with `epsilon`, the ids that are public, or a file that has one a line. Without
            it, only the ids that many users share are kept.
        teacher_count: how many to train of each model that needs training, or of the default mix.
            Each leaves out a fold of the users, so with one, nobody's influence is bounded.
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
        **settings: any other setting of the `distill` section of `params.yaml`, such as `quality`,
            `student_steps`, `inputs`, `precision`, `rank`, `top`, `recipe` or `refinement`.

    Example:
        >>> summary = farzi.distill("clicks.csv", "20x10", method="soft-label", rank=16)
        >>> summary.events, summary.rank
        (200, 16)
    """
    method = method or (settings.get("refinement") and "farzi-labelled")
    settings |= {"size": size, "method": method, "padding": padding, "length": length}
    settings |= {"epsilon": epsilon, "catalogue": catalogue}
    settings |= {"teacher_count": teacher_count, "teacher_steps": teacher_steps, "seed": seed}
    settings |= {"reading": reading, "filters": filters, "split": split, "mask_seen": mask_seen}
    config = config_from(
        teacher, student, numbering, device=device, workers=workers, cache=cache, **settings
    )
    if (padding or length) and teacher is None and student is None:
        notify("A summary suits any padding and length. Give them again to train and evaluate.")
    return _distilled(data, config, progress, notify, snapshots)


def update(
    summary: SummarySource,
    data: Any,
    *,
    half_life: float | None = None,
    seed: int = 0,
    teacher: ModelSource | Sequence[ModelSource] | None = None,
    numbering: Mapping[Any, int] | None = None,
    teacher_count: int = 4,
    reading: Reading | None = None,
    filters: Filters | None = None,
    device: str = "auto",
    workers: int | None = None,
    progress: Progress = silent,
    notify: Notify = _log.warning,
    snapshots: Folder = None,
    cache: bool = True,
    **settings: Any,
) -> Summary:
    """Return a new summary of all that an old one stands for, and of new events.

    It needs no old event. Events that the summary has taken in already are refused, or left out by
    their times. If the new summary does worse than the old on the newest validation events,
    `notify` is told, and `manifest.lineage[-1].worse` is true.

    Args:
        summary: the old summary, or its path. It is not changed.
        data: the new events. They are read and filtered as the summary's source was, but for what
            `reading` changes, or unless `filters` is given.
        half_life: the number of updates after which events count half. `math.inf` keeps all,
            whatever their times. By default validation on the newest events chooses.
        teacher: the models to train, which must be fresh. By default Farzi chooses, or tunes the
            `hf:NAME` that wrote the summary.
        teacher_count: how many to train. Up to four each try a half-life of their own.
        **settings: any other setting of `distill`, such as `size`, `precision` or `teacher_steps`.
            A private summary's update spends `epsilon` again: by default as much as the last time.

    The other arguments are as in `distill`.

    Example:
        >>> new = farzi.update(summary, "next-week.csv")
        >>> len(new.manifest.lineage), new.vocabulary[:60] == summary.vocabulary
        (1, True)
    """
    old = as_summary(summary)
    settings = carried_over(old, reading, filters) | {
        k: v for k, v in settings.items() if v is not None
    }
    settings |= {"half_life": half_life, "teacher_count": teacher_count, "seed": seed}
    teacher = teacher or next(
        (x.name for x in old.manifest.teachers if is_pretrained(x.name)), None
    )
    student = settings.pop("student", old.manifest.student)
    config = config_from(
        teacher, student, numbering, device=device, workers=workers, cache=cache, **settings
    )
    config = replace(config, ingest=replace(config.ingest, continues=old))
    return _distilled(data, config, progress, notify, snapshots)


def evaluate(
    summary: SummarySource,
    data: Any,
    *,
    student: ModelSource | None = None,
    numbering: Mapping[Any, int] | None = None,
    padding: Padding | None = None,
    length: int | None = None,
    metric: str | None = None,
    seed: int = 0,
    mask_seen: Masking = "auto",
    reading: Reading | None = None,
    device: str = "auto",
    workers: int | None = None,
    progress: Progress = silent,
    notify: Notify = _log.warning,
    snapshots: Folder = None,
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
        padding: the side on which the student's rows are padded when it is served, as in `train`.
            It is trained and scored so, on every kind of data.
        length: the length to which they are padded, or its longest history.
        metric: the headline, such as "ndcg_at_10", "hr_at_20" or "mrr". Students are tuned for it.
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
        of its rows that copy one user's events. `later_log` counts what of a later log could not be
        scored. `cost` is steps times positions a step. `validation` has the teachers' score too.
        `ties` names the baselines that are within noise of the summary, and `break_even` is about
        how many trainings repay its making.

    Example:
        >>> result = farzi.evaluate(summary, "clicks.csv", student="gru")
        >>> list(result["baselines"])
        ['popularity', 'markov', 'recent', 'neighbours', 'random', 'equal-cost']
        >>> result["verdict"]
        'A 20x10 summary trains gru to ...% of its full-data quality (nDCG@100 ...'
    """
    loaded = as_summary(summary)
    student = default_student(loaded) if student is None else student
    options: dict[str, Any] = {"seed": seed, "mask_seen": mask_seen, "reading": reading}
    options |= {"padding": padding, "length": length, "metric": metric, "cache": cache}
    config = config_from(None, student, numbering, device=device, workers=workers, **options)
    dataset, later = data_to_score(loaded, data, config.ingest.reading, notify)
    stored = not isinstance(summary, Summary) and Path(summary).expanduser().stat().st_size
    executor = _executor(dataset, config, progress, notify, snapshots)
    result = judge(executor, config, loaded, later, stored or file_bytes(loaded))
    progress(1.0)
    return result


def audit(
    summary: SummarySource,
    data: Any,
    *,
    updates: Sequence[Any] = (),
    references: int = 3,
    teacher: ModelSource | Sequence[ModelSource] | None = None,
    numbering: Mapping[Any, int] | None = None,
    padding: Padding | None = None,
    length: int | None = None,
    seed: int = 0,
    reading: Reading | None = None,
    device: str = "auto",
    workers: int | None = None,
    progress: Progress = silent,
    notify: Notify = _log.warning,
    snapshots: Folder = None,
    cache: bool = True,
) -> dict[str, Any]:
    """Test whether a summary like this one tells the users it was made from apart from others.

    A twin is distilled, with the same settings, from a third of the users and a few planted ones.
    Another third is held out. The attacker has the last, and knows each tested user's events.

    Args:
        summary: a summary, or the path of one.
        data: what it was distilled from; for an updated summary, the first of its events.
        updates: the events of each update, in turn, which the twin takes in too.
        references: how many summaries the attacker makes, to compare the twin with.
        teacher: the models for the twin's teachers, as in `distill`, which must be fresh. By
            default they are those that the summary names.
        seed: fixes the three groups, the teachers and the twin.

    The other arguments are as in `distill`.

    Returns:
        A dict with a `verdict`, the numbers of `members` and of users `held_out`, and `attacks` on
        the `inputs` and the `labels`. Each has its `auc`, its `true_positive_rate` at
        1% false positives, a 95% interval for each, and whether it `leaks`. With 3,000 users held
        out, `rate_at_one_in_1000` is the rate at 0.1%. `planted` tells how many odd `runs` a
        student completed, and how many odd `histories` were found.

    Example:
        >>> list(farzi.audit(summary, "clicks.csv")["attacks"])
        ['inputs', 'labels']
    """
    options: dict[str, Any] = {"seed": seed, "reading": reading, "cache": cache}
    options |= {"padding": padding, "length": length}
    config = config_from(teacher, None, numbering, device=device, workers=workers, **options)
    summary, references = as_summary(summary), checked("references", references, Count)
    parts = audited_parts(summary, [data, *updates], config.ingest.reading, notify)
    executor = _executor(parts[0], config, progress, notify, snapshots)
    result = audit_twin(executor, config, summary, parts, references)
    progress(1.0)
    return result


def _distilled(
    data: Any, config: Config, progress: Progress, notify: Notify, snapshots: Folder
) -> Summary:
    real = load_data(data, config.ingest, notify)
    dataset = stand_in(real, config.ingest, notify) if config.ingest.epsilon else real
    summary = distill_summary(_executor(dataset, config, progress, notify, snapshots), config)
    keep_record(real, dataset.digest, notify)
    progress(1.0)
    return summary


def _executor(
    dataset: Dataset, config: Config, progress: Progress, notify: Notify, snapshots: Folder
) -> Executor:
    cache = None
    with suppress(FarziError):  # With no home folder there is no cache.
        cache = cache_folder() / "models"
    return Executor.of(
        dataset, config, progress, notify, Path(snapshots) if snapshots else None, cache
    )
