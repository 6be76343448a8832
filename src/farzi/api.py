"""One file in, one summary out: Farzi with no workspace and no server."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from farzi.capacity import check_memory
from farzi.data.dataset import Dataset
from farzi.data.filters import Filters
from farzi.data.ingestion import ingest
from farzi.data.readers.reader import as_paths
from farzi.data.readers.settings import Reading
from farzi.data.samplers import cut_training_data
from farzi.data.splits import Split
from farzi.data.store import load_dataset
from farzi.devices import choose_device
from farzi.errors import FarziError, require
from farzi.evaluation.metrics import headline_metric
from farzi.evaluation.students import evaluate_student
from farzi.files import settings_digest
from farzi.models.architecture import Architecture
from farzi.models.registry import model_class
from farzi.parallel import Job, run_jobs
from farzi.progress import Progress, portion, silent
from farzi.synthesis.distiller import distill_summary
from farzi.synthesis.settings import Distillation, Method, check_context
from farzi.synthesis.storage import load_summary
from farzi.synthesis.summary import Summary
from farzi.training.recipe import Recipe
from farzi.training.snapshots import Snapshot
from farzi.training.teachers import CHECKS, train_teacher
from farzi.version import VERSION

_log = logging.getLogger("farzi")


def distill(
    data: Any,
    size: str = "50x50",
    *,
    method: Method = "farzi-labelled",
    seed: int = 0,
    teacher: str | Architecture | None = None,
    teacher_count: int = 4,
    teacher_steps: int | None = None,
    reading: Reading | None = None,
    filters: Filters | None = None,
    split: Split | None = None,
    device: str = "auto",
    workers: int | None = None,
    progress: Progress = silent,
    notify: Callable[[str], None] = _log.warning,
    snapshots: str | PathLike[str] | None = None,
    **settings: Any,
) -> Summary:
    """Split the data, train teachers on its training part, and distil that into a summary.

    Args:
        data: a path, several paths, a named source, or a pandas or Arrow table.
        size: sequences by length, such as "50x50".
        method: as in `params.yaml`.
        seed: for the teachers and the distillation.
        teacher: a model; by default SASRec for logs, and a Transformer for text.
        teacher_count: how many to train.
        teacher_steps: by default, a number that suits the amount of data.
        reading: how to read the data, where detection is not enough.
        filters: which sequences and tokens to drop.
        split: how to hold out validation and test events.
        device: "auto", "cpu", "cuda" or "cuda:N".
        workers: teachers trained at once; by default one a core.
        progress: called with the share of the work that is done.
        notify: called with each guess, count and warning that a user should see.
        snapshots: a folder for work in progress. The same call goes on from what it finds there.
        **settings: `rank`, `temperature`, `precision`, `start`, `recipe` and `refinement`.
    """
    chosen = Distillation(method, size, seed, **settings)
    require(teacher_count >= 1, "teacher_count must be 1 or more.")
    place = choose_device(device)
    dataset = ingest(
        data, reading or Reading(), filters or Filters(), split or Split(), notify=notify
    )
    architecture = _architecture(teacher, dataset)
    recipe = Recipe.for_data(dataset.train_events)
    recipe = replace(
        recipe, steps=teacher_steps or recipe.steps, candidates=chosen.recipe.candidates
    )
    check_context(chosen, recipe.context)
    if place.type == "cpu":
        check_memory(dataset.vocabulary_size, [architecture] * teacher_count, CHECKS, [chosen])
    train = partial(train_teacher, dataset, architecture, recipe, seed=seed, device=place)
    saved = _snapshot(snapshots, dataset, asdict(architecture), asdict(recipe), seed, place.type)
    jobs = [Job(partial(train, number=n, snapshot=saved.part(n))) for n in range(teacher_count)]
    half = 0.5 if chosen.refined else 1.0
    teachers = run_jobs(jobs, workers, portion(progress, 0, half), on_gpu=place.type == "cuda")
    saved = saved.part(settings_digest([teacher_count, asdict(chosen)]))
    summary, history = distill_summary(
        dataset, teachers, chosen, progress=portion(progress, half, 1), snapshot=saved
    )
    if history.warning:
        notify(history.warning)
    return summary


def evaluate(
    summary: Summary | str | PathLike[str],
    data: Any,
    *,
    student: str | Architecture | None = None,
    seed: int = 0,
    mask_seen: bool | Literal["auto"] = "auto",
    reading: Reading | None = None,
    device: str = "auto",
    workers: int | None = None,
    progress: Progress = silent,
    notify: Callable[[str], None] = _log.warning,
    snapshots: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """Train a fresh student on the summary and one on the full data, and score both on test data.

    `data` is what the summary was distilled from, and is filtered and split again in the same way;
    or it is a workspace's `data/ingested`. The other options are as in `distill`.
    The result has `metrics` and `full_data`, both stopped where validation was best, and
    `recipe_metrics`, from the end of the summary's stored recipe.
    """
    require(seed >= 0, "seed must not be negative.")
    summary = summary if isinstance(summary, Summary) else load_summary(summary)
    place = choose_device(device)
    dataset = _dataset_of(summary, data, reading, notify)
    architecture, masked = _architecture(student, dataset), dataset.masks_seen(mask_seen)
    stored = summary.provenance.get("teacher_recipe")
    full_recipe = Recipe(**stored) if stored else Recipe.for_data(dataset.train_events)
    train = partial(
        evaluate_student, architecture=architecture, seed=seed, masked=masked, device=place
    )
    factors = b"".join(
        x.detach().cpu().float().numpy().tobytes() for x in (summary.latent, summary.decoder)
    )
    inputs = hashlib.sha256(factors).hexdigest(), asdict(summary.recipe), asdict(full_recipe)
    saved = _snapshot(snapshots, dataset, inputs, asdict(architecture), seed, masked, place.type)
    jobs = [
        Job(
            partial(train, dataset, material, recipe, snapshot=saved.part(number)),
            recipe.steps * recipe.batch_events,
        )
        for number, (material, recipe) in enumerate(
            [(summary, summary.recipe), (None, full_recipe)]
        )
    ]
    own, full = run_jobs(jobs, workers, progress, on_gpu=place.type == "cuda")
    return {
        "metrics": own.scores["validation", "test"].metrics(),
        "recipe_metrics": own.scores["recipe", "test"].metrics(),
        "full_data": full.scores["validation", "test"].metrics(),
        "headline": headline_metric(dataset.corpus.kind),
        "student": architecture.name,
        "seed": seed,
        "split": dataset.split["method"],
        "masked": masked,
        "repeat_share": dataset.repeat_share,
        "events": {"summary": summary.events, "full_data": dataset.train_events},
        "seconds": {"summary": own.seconds, "full_data": full.seconds},
    }


def _snapshot(folder: str | PathLike[str] | None, dataset: Dataset, *settings: object) -> Snapshot:
    """Other data, settings or versions give another file."""
    name = settings_digest([VERSION, dataset.digest, *settings])
    return Snapshot(Path(folder) / f"{name}.safetensors" if folder else None)


def _architecture(model: str | Architecture | None, dataset: Dataset) -> Architecture:
    model = model or ("transformer" if dataset.corpus.kind == "text" else "sasrec")
    architecture = Architecture(model) if isinstance(model, str) else model
    model_class(architecture)  # Fail now, not in a worker.
    return architecture


def _dataset_of(
    summary: Summary, data: Any, reading: Reading | None, notify: Callable[[str], None]
) -> Dataset:
    """Prepare `data` as the summary's source was, and check that it is that source."""
    known = summary.provenance
    try:
        stored = dict(known.get("split") or {})
        cut = stored.pop("cut", (1, 0))
        split = Split() if stored.get("method") == "given" else Split(**stored)
        reading = reading or Reading(**known.get("reading") or {})
        filters = Filters(**known.get("filters") or {})
    except (TypeError, AttributeError) as error:
        raise FarziError(f"The summary's provenance cannot be read: {error}.") from error
    paths = as_paths(data)
    if paths and len(paths) == 1 and (paths[0] / "dataset.json").is_file():
        dataset = load_dataset(paths[0])
    else:
        dataset = ingest(data, reading, filters, split, notify=notify)
    dataset = cut_training_data(dataset, *cut)
    ours, theirs = summary.vocabulary, dataset.corpus.vocabulary
    differing = sorted(map(str, set(ours) ^ set(theirs)))
    require(
        not differing,
        f"The vocabularies differ: the summary has {len(ours):,} tokens and {dataset.name} has "
        f"{len(theirs):,}; {len(differing):,} are in only one, such as {differing[:3]}. "
        "Give the data that the summary was distilled from.",
    )
    require(
        known.get("data_hash", dataset.digest) == dataset.digest,
        f"{dataset.name} has the summary's vocabulary, but other events, another order or another "
        "split, so its test events may have been trained on. Give the data that the summary was "
        f"distilled from ({known.get('dataset')}).",
    )
    require(ours == theirs, f"The summary has the tokens of {dataset.name}, but in another order.")
    return dataset
