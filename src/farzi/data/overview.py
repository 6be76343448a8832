"""What a summary records of its source, so that it can be compared with it when it is not there."""

import numpy as np

from farzi.data.dataset import Corpus, Dataset, count_tokens
from farzi.runtime.files import settings_digest


def size_of(sequences: int, events: int, vocabulary: int) -> dict[str, int]:
    """Describe real events. Their bytes are those of packed tokens, the smallest fair form."""
    token_bytes = 2 if vocabulary <= 2**16 else 4
    return {"sequences": sequences, "events": events, "bytes": token_bytes * events + 4 * sequences}


def training_size(dataset: Dataset) -> dict[str, int]:
    """Return the sequences, the events and the bytes of the training data."""
    sequences = int(np.count_nonzero(dataset.train_end))
    return size_of(sequences, dataset.train_events, dataset.vocabulary_size)


def counts_hash(corpus: Corpus) -> str:
    """Return a hash of how often each id occurs, which no order and no split changes."""
    counts = count_tokens(corpus.tokens, len(corpus.vocabulary))
    return settings_digest(sorted(zip(map(str, corpus.vocabulary), counts.tolist(), strict=True)))
