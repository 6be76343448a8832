"""The gate of a private summary: a log goes in, and simulated users come out."""

from dataclasses import asdict, replace

import numpy as np

from farzi.config.sections import Ingest
from farzi.data.dataset import Dataset
from farzi.data.filters import Filters
from farzi.data.overview import size_of
from farzi.data.sketches import events_hash
from farzi.data.splits import Split, split_corpus
from farzi.data.vocabulary import Vocabulary
from farzi.loading.updates import continuing
from farzi.privacy.accounting import USUAL_DELTA, guarantee, spending
from farzi.privacy.mechanism import Mechanism
from farzi.privacy.release import release_of
from farzi.privacy.simulation import simulated
from farzi.runtime.progress import Notify
from farzi.summary.storage import as_summary


def stand_in(real: Dataset, settings: Ingest, notify: Notify) -> Dataset:
    """Return simulated events whose every part, with its record of origin, is private."""
    assert settings.epsilon
    old = as_summary(settings.continues) if settings.continues else None
    ids, public = real.corpus.vocabulary, settings.catalogue is not None
    known = set(ids) if public else set(old.vocabulary if old else ())
    real = real.in_vocabulary(ids := Vocabulary({*ids, *known}).sorted())
    cost = spending(settings.epsilon, settings.delta or USUAL_DELTA, not public)
    mechanism = Mechanism(real, np.array([name in known for name in ids]), cost)
    release = release_of(mechanism, not public, settings.filters.max_vocabulary)
    notify(f"At epsilon {cost.epsilon:g}, the summary learns of {len(release.vocabulary):,} ids.")

    corpus, earlier = simulated(release), old.manifest.privacy.releases if old else []
    dataset = replace(split_corpus("the simulated log", corpus, Split()), split=real.split)
    origin = {
        **{key: real.origin[key] for key in ("reading", "filters")},
        "privacy": asdict(guarantee([*earlier, cost], public)),
        "source": size_of(round(release.lengths.sum()), release.events, len(release.vocabulary)),
        "events_hash": events_hash(corpus),
        "until": None,
    }
    dataset, every_id = replace(dataset, origin=origin), Filters(min_users=1)
    return continuing(dataset, replace(settings, filters=every_id), notify) if old else dataset
