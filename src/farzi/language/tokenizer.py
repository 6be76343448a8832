"""The tokenizer of a pretrained model."""

import json
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import pyarrow as pa

from farzi.errors import require
from farzi.language.hub import load_part, model_config
from farzi.runtime.files import settings_digest

LONGEST_PASSAGE = 512
_PROBE = "Dr. O'Neil paid  $1,250.50\n\tfor the NAÏVE café's 東京 e-mails."


@dataclass(frozen=True)
class ModelTokenizer:
    """Turns text into the ids that a model knows."""

    name: str
    backend: Any
    """This is its `tokenizers.Tokenizer`."""
    special_tokens: dict[str, int]

    def split(self, texts: pa.Array) -> pa.Array:
        """Return each text as a list of ids, for the readers."""
        return pa.array(self.encode(texts.fill_null("").to_pylist()), pa.list_(pa.int64()))

    def encode(self, texts: list[str]) -> list[list[int]]:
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
