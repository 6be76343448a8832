"""What a summary records of its source, so that it can be compared with it when it is not there."""

from typing import Any

import numpy as np

from farzi.data.dataset import Dataset
from farzi.data.filters import count_tokens
from farzi.data.sketches import sketch
from farzi.runtime.files import settings_digest


def size_of(sequences: int, events: int, vocabulary: int) -> dict[str, int]:
    """Describe real events. Their bytes are those of packed tokens, the smallest fair form."""
    token_bytes = 2 if vocabulary <= 2**16 else 4
    return {"sequences": sequences, "events": events, "bytes": token_bytes * events + 4 * sequences}


def training_size(dataset: Dataset) -> dict[str, int]:
    """Return the sequences, the events and the bytes of the training data."""
    sequences = int(np.count_nonzero(dataset.train_end))
    return size_of(sequences, dataset.train_events, dataset.vocabulary_size)


def overview(dataset: Dataset) -> dict[str, Any]:
    """Return the training data's size, and the means to recognise its events in another log."""
    return {
        **training_size(dataset),
        "last_time": dataset.origin.get("last_time"),
        "counts_hash": counts_hash(dataset),
        "sketch": sketch(dataset),
    }


def counts_hash(dataset: Dataset) -> str:
    """Return a hash of how often each id occurs, which no order and no split changes."""
    corpus = dataset.corpus
    counts = count_tokens(corpus.tokens, dataset.vocabulary_size)
    return settings_digest(sorted(zip(map(str, corpus.vocabulary), counts.tolist(), strict=True)))
