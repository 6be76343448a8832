"""Preparing data again as a summary's source was prepared, and checking that it is that source."""

from typing import Any

from farzi.data.dataset import Dataset
from farzi.data.filters import Filters
from farzi.data.ingestion import ingest
from farzi.data.readers.reader import as_paths
from farzi.data.readers.settings import Reading
from farzi.data.samplers import cut_training_data
from farzi.data.splits import Split
from farzi.data.store import load_dataset
from farzi.errors import FarziError, require
from farzi.runtime.progress import Notify
from farzi.summaries.recipe import Recipe
from farzi.summaries.storage import stored_recipe
from farzi.summaries.summary import Summary


def source_of(summary: Summary, data: Any, reading: Reading | None, notify: Notify) -> Dataset:
    """Read, filter and split `data` by the summary's provenance, and refuse any other data."""
    known = summary.provenance
    try:
        stored = dict(known.get("split") or {})
        share, seed = stored.pop("cut", (1, 0))
        split = Split() if stored.get("method") == "given" else Split(**stored)
        reading = reading or Reading(**known.get("reading") or {})
        filters = Filters(**known.get("filters") or {})
        share, seed = float(share), abs(int(seed))
    except (TypeError, ValueError) as error:
        reason = str(error).rstrip(".")
        raise FarziError(f"The summary's provenance cannot be read: {reason}.") from error
    paths = as_paths(data)
    if paths and len(paths) == 1 and (paths[0] / "dataset.json").is_file():
        dataset = load_dataset(paths[0])
    else:
        dataset = ingest(data, reading, filters, split, notify=notify)
    dataset = cut_training_data(dataset, share, seed)
    ours, theirs = summary.vocabulary, dataset.corpus.vocabulary
    differing = sorted(map(str, set(ours) ^ set(theirs)))
    require(
        not differing,
        f"The vocabularies differ: the summary has {len(ours):,} tokens and {dataset.name} has "
        f"{len(theirs):,}; {len(differing):,} are in only one, such as {differing[:3]}. "
        "Give the data that the summary was distilled from.",
    )
    require(
        (known.get("data_hash") or dataset.digest) == dataset.digest,
        f"{dataset.name} has the summary's vocabulary, but other events, another order or another "
        "split, so its test events may have been trained on. Give the data that the summary was "
        f"distilled from ({known.get('dataset')}).",
    )
    require(ours == theirs, f"The summary has the tokens of {dataset.name}, but in another order.")
    return dataset


def full_data_recipe(summary: Summary, dataset: Dataset) -> Recipe:
    """Return the recipe of the summary's teachers, or the usual one for such data."""
    if not (stored := summary.provenance.get("teacher_recipe")):
        return Recipe.for_data(dataset.train_events, dataset.vocabulary_size)
    try:
        return stored_recipe(stored, "teacher_recipe")
    except FarziError as error:
        raise FarziError(f"The summary's provenance cannot be read: {error}") from None


def teachers_validation(summary: Summary, metric: str, masked: bool) -> dict[str, float]:
    """Return the teachers' validation score, if the summary has it under this masking rule."""
    stored = summary.provenance.get("teachers_validation")
    usable = isinstance(stored, dict) and stored.get("masked") == masked
    score = stored.get(metric) if stored and usable else None
    return {"teachers": score} if isinstance(score, float) else {}
