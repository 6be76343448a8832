"""Running text in a pretrained model's own tokens, cut into passages that can be held out."""

from dataclasses import replace

import numpy as np

from farzi.data.dataset import Corpus, Dataset
from farzi.data.filters import Filters
from farzi.data.ingestion import Input, announced
from farzi.data.readers.reader import read_corpus
from farzi.data.splits import Split, split_corpus
from farzi.data.vocabulary import Vocabulary
from farzi.errors import require
from farzi.language.tokenizer import LONGEST_PASSAGE, ModelTokenizer, model_tokenizer
from farzi.runtime.progress import Notify

_SHORTEST_PASSAGE, _PASSAGES = 64, 400
_HELD_OUT_TOKENS = 12_000  # A large model takes about as long to score as to train.


def in_passages(corpus: Corpus, tokenizer: ModelTokenizer) -> Corpus:
    """Mark each document's ends, and cut it into passages. A passage's id is its document's number.

    The corpus has the tokenizer's ids as its vocabulary, and the result has them as its tokens.
    """
    tokens, offsets = np.array(corpus.vocabulary, np.int32)[corpus.tokens], corpus.offsets
    special, highest = tokenizer.special_tokens, int(tokens.max())
    require(
        highest < len(tokenizer.vocabulary),
        f"The text holds {tokenizer.backend.id_to_token(highest)!r}, which the tokenizer of "
        f"{tokenizer.name} has and its model lacks. Take it out of the text.",
    )
    for role, places in (("bos", slice(-1)), ("eos", slice(1, None))):
        if role in special:
            tokens = np.insert(tokens, offsets[places], special[role])
            offsets = offsets + np.arange(len(offsets))
    longest = np.clip(len(tokens) // _PASSAGES, _SHORTEST_PASSAGE, LONGEST_PASSAGE)
    lengths = np.diff(offsets)
    counts = -(-lengths // longest)
    documents = np.repeat(np.arange(len(counts)), counts)
    turns = np.arange(len(documents)) - np.repeat(np.cumsum(counts) - counts, counts)
    starts = offsets[documents] + turns * lengths[documents] // counts[documents]
    ids, edges = list(map(str, documents)), np.append(starts, len(tokens))
    return Corpus(ids, Vocabulary(tokenizer.vocabulary, special), tokens, edges, None, "text")


def ingest_documents(source: Input, filters: Filters, split: Split, notify: Notify) -> Dataset:
    """Read text as its model does. By default, hold out no more than a large model soon scores."""
    tokenizer = model_tokenizer(source.reading.tokenizer)
    corpus, findings = read_corpus(source.data, source.reading, tokenizer.split)
    require(
        corpus.kind == "text" and replace(filters, min_users=Filters.min_users) == Filters(),
        f"{tokenizer.name} reads text, and keeps all its tokens. Set format (--format) to text, "
        "and leave the filters out.",
    )
    corpus = in_passages(corpus, tokenizer)
    if replace(split, seed=0) == Split():
        share = min(split.test, float(f"{_HELD_OUT_TOKENS / len(corpus.tokens):.2g}"))
        split = Split("user", share, share, split.seed)
    source.origin["tokenizer"] = tokenizer.identity
    return announced(split_corpus(source.name, corpus, split), source, filters, findings, notify)
