"""Reading a log for a private summary, so that no user changes what is kept of another."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from farzi.config.sections import Ingest
from farzi.data.dataset import Dataset
from farzi.data.filters import Filters
from farzi.data.ingestion import Input, ingest
from farzi.data.readers.selection import read_list
from farzi.data.splits import Split
from farzi.data.vocabulary import Vocabulary
from farzi.errors import require
from farzi.loading.updates import refuse_overlap
from farzi.runtime.progress import Notify
from farzi.summary.storage import as_summary

_HEADERS = "id", "item", "item_id", "itemid", "item id", "product", "product_id", "sku"
_TEXT = "epsilon protects users, and text has none. It needs a log."


def for_mechanism(source: Input, settings: Ingest, notify: Notify) -> Dataset:
    """Return the real events. Only the mechanism and the owner's evaluation may read them."""
    filters, split = settings.filters, settings.split
    old = as_summary(settings.continues) if settings.continues else None
    require(source.reading.format != "text" and not source.parts, _TEXT)
    require(
        not old or old.manifest.privacy.releases,
        "The old summary was made without epsilon, so its update can have no guarantee. Distil "
        "again with epsilon, or leave it out.",
    )
    require(
        split.method in ("auto", "hashed", "last-event"),
        f"With the {split.method} split, one user changes what is held out of others, which "
        "epsilon cannot allow. Use hashed or last-event.",
    )
    require(
        filters.min_count == 1 and filters.min_users <= Filters.min_users,
        "min_count and min_users count without noise, which epsilon cannot allow. Leave them out.",
    )
    catalogue = _catalogue(settings, old.vocabulary if old else [])
    own = Filters(min_length=filters.min_length, min_users=1)
    split = Split("hashed") if split.method == "auto" else split
    dataset = ingest(source, own, split, notify, catalogue)
    require(dataset.corpus.kind == "events", _TEXT)
    if old:
        refuse_overlap(old.manifest, dataset)
    return replace(dataset, origin=dataset.origin | {"filters": asdict(filters)})


def _catalogue(settings: Ingest, earlier: Sequence[str | None]) -> Vocabulary | None:
    if (ids := settings.catalogue) is None:
        return None
    if isinstance(ids, str):
        ids = read_list(ids, "id")
        ids = ids[bool(ids and ids[0].lower() in {*_HEADERS, str(settings.reading.item).lower()}) :]
    require(len(set(ids)) >= 2, "The catalogue needs at least two ids.")
    catalogue = Vocabulary({*ids, *earlier}).sorted()
    require(
        len(catalogue) <= (settings.filters.max_vocabulary or len(catalogue)),
        "The catalogue has more ids than max_vocabulary allows. Shorten it, or leave that out.",
    )
    return catalogue
