"""Preparing new events for a summary to take in: each once, and in the summary's numbering."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farzi.config.sections import Ingest
from farzi.data.dataset import Corpus, Dataset
from farzi.data.filters import Filters, apply_filters
from farzi.data.pending import admitted
from farzi.data.reading import Reading
from farzi.data.sketches import overlap_share
from farzi.data.source_records import find_record
from farzi.data.splits import Split, require_every_part, split_corpus
from farzi.data.vocabulary import Vocabulary
from farzi.errors import TakenInAlready, require
from farzi.runtime.progress import Notify
from farzi.runtime.settings import checked
from farzi.summary.manifest import Manifest
from farzi.summary.memory import idle_updates
from farzi.summary.storage import as_summary
from farzi.summary.summary import Summary

_MOST_EARLIER, _MUCH_OVERLAP, _CHECKED_UPDATES = 0.75, 0.35, 8
_IDLE_HALF_LIVES, _FEWEST_IDLE, _USUAL_IDLE, _MOST_IDLE = 4, 3, 12, 200
_FEWEST_PENDING = 2000


def carried_over(old: Summary, reading: Reading | None, filters: Filters | None) -> dict[str, Any]:
    """Return the settings of a summary's making that its update keeps, by their short names."""
    manifest = old.manifest
    kept = {name: manifest.settings.get(name) for name in ("top", "student_steps", "rank")}
    own = manifest.filters
    if "min_users" not in old.provenance.get("filters", ()):  # A release kept every id.
        own = replace(own, min_users=Filters.min_users)
    reading = (reading or Reading()).over(manifest.reading)
    for last in manifest.privacy.releases[-1:]:
        kept |= {"epsilon": last.epsilon, "delta": last.delta}
    return kept | {"reading": reading, "filters": filters or own}


def continuing(dataset: Dataset, settings: Ingest, notify: Notify) -> Dataset:
    """Return new events, which still have every id, in the vocabulary that the update will have."""
    old = as_summary(settings.continues)
    manifest, corpus = old.manifest, dataset.corpus
    require(
        corpus.vocabulary.special.keys() - {"unknown"} == old.special_tokens.keys() - {"unknown"},
        f"{dataset.name} was read as {corpus.kind}, unlike the summary's source. Check the format.",
    )
    require(
        dataset.simulated or not manifest.privacy.releases,
        "The summary is private, and its update must be too. Give epsilon.",
    )
    _refuse_known(old, dataset, dataset.origin["events_hash"])
    timed = manifest.until is not None and dataset.origin["until"] is not None
    if timed and settings.half_life != math.inf:
        dataset = _later(manifest, dataset, settings, notify)
    elif corpus.kind == "events" and not dataset.simulated:
        refuse_overlap(manifest, dataset)
    vocabulary, pending = old.vocabulary, ""
    if manifest.tokenizer:
        require(dataset.corpus.vocabulary == vocabulary, "The summary has another tokenizer.")
    else:
        vocabulary, pending = _extended(old, dataset, settings)
        dataset = require_every_part(dataset.in_vocabulary(vocabulary))
    known = int((old.vocabulary.tokens_for(vocabulary) >= 0).sum())
    notify(
        f"The summary keeps {known:,} of its {len(old.vocabulary):,} ids, and takes in "
        f"{len(vocabulary) - known:,} new ones."
    )
    before = manifest.events_hash is not None and manifest.until  # A release kept an exact time.
    until = max(filter(None, [before, dataset.origin.get("until")]), default=None)
    return replace(dataset, origin=dataset.origin | {"pending": pending, "until": until})


def _refuse_known(old: Summary, dataset: Dataset, hashed: str) -> None:
    manifest = old.manifest
    if hashed in (manifest.events_hash, *(each.events_hash for each in manifest.lineage or ())):
        raise TakenInAlready(f"The summary has taken in the events of {dataset.name} already.")
    if manifest.split.get("method") in ("last-event", "user", "time") and not manifest.events_hash:
        split = checked("provenance.split", manifest.split, Split, stored=True)
        same = split_corpus(dataset.name, dataset.corpus, split).in_vocabulary(old.vocabulary)
        if same.digest == manifest.data_hash:
            raise TakenInAlready(f"{dataset.name} is the summary's own source.")


def _later(manifest: Manifest, dataset: Dataset, settings: Ingest, notify: Notify) -> Dataset:
    """Leave out the events from before the summary's end, as exports often overlap."""
    corpus = dataset.corpus
    assert corpus.times is not None and manifest.until is not None
    earlier = corpus.times < manifest.until
    require(
        earlier.mean() <= _MOST_EARLIER,
        f"{earlier.mean():.0%} of the events of {dataset.name} are from before the summary's end, "
        "so they are out of order or were taken in already. If they are other users' events of "
        "the same time, give half_life (--half-life) as inf.",
    )
    if not earlier.any():
        return dataset
    notify(f"Left out {earlier.sum():,} events from before the summary's end, to count each once.")
    corpus, _ = apply_filters(corpus.keeping(~earlier), settings.filters)
    return replace(split_corpus(dataset.name, corpus, settings.split), origin=dataset.origin)


def refuse_overlap(manifest: Manifest, dataset: Dataset) -> None:
    """Only the owner's cache can tell earlier events, where they have no times or are private."""
    hashes = [*(update.parent for update in manifest.lineage or ()), manifest.data_hash]
    for record in filter(None, map(find_record, dict.fromkeys(hashes[-_CHECKED_UPDATES:]))):
        if record.counts_hash == dataset.origin["counts_hash"] and manifest.privacy.releases:
            raise TakenInAlready(f"The summary has taken in the events of {dataset.name} already.")
        share = overlap_share(record.sketch, dataset, ["pairs"])
        require(
            share < _MUCH_OVERLAP,
            f"About {min(share, 1):.0%} of {dataset.name} is events that the summary has taken in "
            "already. Give only the new ones. If people really repeat so much, give a time column, "
            "or run farzi purge first.",
        )


def _extended(old: Summary, dataset: Dataset, settings: Ingest) -> tuple[Vocabulary, str]:
    """Keep the old ids in their order, but for those long unused, and add the new ones."""
    manifest, ours, corpus = old.manifest, old.vocabulary, dataset.corpus
    longest, half_life = _USUAL_IDLE, settings.half_life
    if half_life:
        longest = math.ceil(min(max(_IDLE_HALF_LIVES * half_life, _FEWEST_IDLE), _MOST_IDLE))
    used = corpus.vocabulary.tokens_for(ours) >= 0
    stays = used | (idle_updates(old) + 1 < longest) | (half_life == math.inf)
    stays[[*ours.special.values()]] = True
    ids = [(name, token) for token, name in enumerate(ours) if stays[token]]
    # A release listed them by first appearance, which spells out users.
    if manifest.events_hash is None:
        ids.sort(key=lambda pair: (pair[0] is None, pair[0] or ""))
    places = {token: place for place, (_, token) in enumerate(ids)}
    unknown, min_users = ours.tokens_for(corpus.vocabulary) < 0, settings.filters.min_users
    users = dataset.train_users()
    new, pending = admitted(
        manifest.memory.pending if manifest.memory else "",
        _uses(dataset, unknown & (users < min_users)) if min_users > 1 else (),
        min_users,
        longest,
        max(len(ids) // 2, _FEWEST_PENDING),
        len(manifest.lineage or ()),
    )
    common = np.flatnonzero(unknown & (users >= min_users * (min_users > 1)))
    new |= {name for token in common if (name := corpus.vocabulary[token]) is not None}
    special = {name: places[token] for name, token in ours.special.items()}
    vocabulary = Vocabulary([*(name for name, _ in ids), *sorted(new)], special)
    lacking = corpus.kind == "text" and vocabulary.unknown is None
    if lacking and (vocabulary.tokens_for(corpus.vocabulary) < 0).any():
        vocabulary = vocabulary.with_special("unknown")
    return vocabulary, pending


def _uses(dataset: Dataset, rare: NDArray[np.bool_]) -> list[tuple[str, str]]:
    """Return each of these ids with each user who has it in training."""
    corpus: Corpus = dataset.corpus
    events = np.flatnonzero(rare[corpus.tokens])
    owners = np.searchsorted(corpus.offsets, events, side="right") - 1
    trained = events - corpus.offsets[owners] < dataset.train_end[owners]
    events, owners = events[trained], owners[trained]
    pairs = (
        (corpus.vocabulary[x], corpus.ids[y])
        for x, y in zip(corpus.tokens[events], owners, strict=True)
    )
    return [(name, user) for name, user in pairs if name is not None]
