"""Running text in a pretrained model's own tokens, cut into passages that can be held out."""

import json
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from farzi.data.dataset import Corpus, Dataset
from farzi.data.filters import Filters
from farzi.data.ingestion import Input, announced
from farzi.data.readers.reader import read_corpus
from farzi.data.splits import Split, split_corpus
from farzi.data.vocabulary import Vocabulary
from farzi.errors import require
from farzi.language.hub import load_part, model_config
from farzi.runtime.files import settings_digest
from farzi.runtime.progress import Notify

LONGEST_PASSAGE = 512

_SHORTEST_PASSAGE, _PASSAGES = 64, 400
_HELD_OUT_TOKENS = 12_000  # A large model takes about as long to score as to train.
_PROBE = "Dr. O'Neil paid  $1,250.50\n\tfor the NAÏVE café's 東京 e-mails."


@dataclass(frozen=True)
class ModelTokenizer:
    """The tokenizer of a pretrained model."""

    name: str
    backend: Any
    """This is its `tokenizers.Tokenizer`."""
    special_tokens: dict[str, int]

    def split(self, texts: pa.Array) -> pa.Array:
        """Return each text as a list of ids, for the readers."""
        return pa.array(self.encode(texts.fill_null("").to_pylist()), pa.list_(pa.int64()))

    def encode(self, texts: list[str]) -> list[list[int]]:
        """Return the ids of each text, with no special token added."""
        return [each.ids for each in self.backend.encode_batch(texts, add_special_tokens=False)]

    @cached_property
    def first_token(self) -> int | None:
        """Return the BOS with which the model expects every row to begin, if it expects one."""
        bos = self.special_tokens.get("bos")
        added = self.backend.encode("a").ids[:1] == [bos]
        return bos if added or bos != self.special_tokens.get("eos") else None

    @cached_property
    def vocabulary(self) -> list[str | None]:
        """Return the token of each id that the model has a row for."""
        count = 1 + max(self.backend.get_vocab().values())
        rows = model_config(self.name).get_text_config().vocab_size
        return [self.backend.id_to_token(number) for number in range(min(count, rows))]

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Return its name, a hash that only a like tokenizer shares, and how it writes text."""
        return {
            "name": self.name,
            "hash": settings_digest([self.vocabulary, self.encode([_PROBE])]),
            "decoder": json.loads(self.backend.to_str())["decoder"],
        }


@cache
def model_tokenizer(name: str) -> ModelTokenizer:
    """Load the tokenizer of `hf:NAME`."""
    rows = model_config(name).get_text_config().vocab_size
    loaded = load_part("AutoTokenizer", name)
    backend: Any = getattr(loaded, "backend_tokenizer", None)
    require(
        backend and backend.get_vocab_size() > len(loaded.all_special_ids),
        f"{name} has no tokenizer that Farzi can use. Save a tokenizer.json beside its weights.",
    )
    backend.no_padding()
    backend.no_truncation()
    ids = {role: getattr(loaded, f"{role}_token_id") for role in ("bos", "eos", "unk", "pad")}
    special = {role: n for role, n in ids.items() if n is not None and n < rows}
    return ModelTokenizer(name, backend, special)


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
