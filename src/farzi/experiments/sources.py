"""Preparing data as a summary's source was prepared, and telling whether it is that source."""

from dataclasses import dataclass, replace
from typing import Any

from farzi.data.dataset import Dataset
from farzi.data.filters import Filters
from farzi.data.ingestion import ingest
from farzi.data.overview import counts_hash
from farzi.data.readers.reader import as_paths
from farzi.data.readers.settings import Reading
from farzi.data.samplers import cut_training_data
from farzi.data.splits import Split
from farzi.data.store import load_dataset
from farzi.errors import FarziError, require
from farzi.experiments.later_logs import LaterLog, later_log
from farzi.experiments.pretrained import check_tokenizer, reading_for
from farzi.runtime.hub import is_pretrained
from farzi.runtime.progress import Notify
from farzi.summaries.recipe import Recipe
from farzi.summaries.storage import stored_recipe
from farzi.summaries.summary import Summary


def source_of(summary: Summary, data: Any, reading: Reading | None, notify: Notify) -> Dataset:
    """Read, filter and split `data` by the summary's provenance, and refuse any other data."""
    dataset = _Preparation.of(summary, reading).prepared(data, notify)
    require(
        _is_source(summary, dataset),
        f"{dataset.name} is not the summary's source: its ids, its events or its split differ. "
        f"Give the data that the summary was distilled from ({summary.provenance.get('dataset')}).",
    )
    return dataset


def data_to_score(
    summary: Summary, data: Any, reading: Reading | None, notify: Notify, student: object = None
) -> tuple[Dataset, LaterLog | None]:
    """Return the summary's source; or, for other data, what of it can be scored and how much.

    A pretrained `student` lends its tokenizer, so that the teacher's need not be at hand.
    """
    preparation, messages = _Preparation.of(summary, reading), list[str]()
    if is_pretrained(student):
        check_tokenizer(str(student), summary.provenance.get("tokenizer"), "the summary's")
        preparation = replace(preparation, reading=reading_for(str(student), preparation.reading))
    dataset = preparation.prepared(data, messages.append)
    later = None
    if not _is_source(summary, dataset):
        same_counts = summary.source.get("counts_hash") == counts_hash(dataset)
        # The summary's own vocabulary now decides which tokens are kept, and the rest are counted.
        plain = replace(preparation, filters=Filters(min_length=preparation.filters.min_length))
        if (plain := replace(plain, share=1.0)) != preparation:
            messages.clear()
            dataset = plain.prepared(data, messages.append)
        later = later_log(summary, dataset, same_counts)
    for message in messages:
        notify(message)
    return later.dataset if later else dataset, later


@dataclass(frozen=True)
class _Preparation:
    """How a summary's source was read, filtered, split and cut."""

    reading: Reading
    filters: Filters
    split: Split
    share: float
    seed: int

    @classmethod
    def of(cls, summary: Summary, reading: Reading | None) -> "_Preparation":
        known = summary.provenance
        try:
            stored = dict(known.get("split") or {})
            share, seed = stored.pop("cut", (1, 0))
            return cls(
                reading or Reading(**known.get("reading") or {}),
                Filters(**known.get("filters") or {}),
                Split() if stored.get("method") == "given" else Split(**stored),
                float(share),
                abs(int(seed)),
            )
        except (TypeError, ValueError) as error:
            reason = str(error).rstrip(".")
            raise FarziError(f"The summary's provenance cannot be read: {reason}.") from error

    def prepared(self, data: Any, notify: Notify) -> Dataset:
        paths = as_paths(data)
        if paths and len(paths) == 1 and (paths[0] / "dataset.json").is_file():
            dataset = load_dataset(paths[0])
        else:
            dataset = ingest(data, self.reading, self.filters, self.split, notify=notify)
        return cut_training_data(dataset, self.share, self.seed)


def _is_source(summary: Summary, dataset: Dataset) -> bool:
    same_hash = (summary.provenance.get("data_hash") or dataset.digest) == dataset.digest
    return same_hash and summary.vocabulary == dataset.corpus.vocabulary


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
