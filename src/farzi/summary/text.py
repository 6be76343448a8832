"""A summary's inputs as plain text."""

import json
from collections.abc import Callable, Iterator
from itertools import groupby

from farzi.errors import FarziError, require
from farzi.summary.summary import Summary


def texts_of(summary: Summary) -> Iterator[str]:
    """Yield the text of each row, which is cut where a sentence or a document ends."""
    write, names = _writer(summary), summary.token_names()
    ends = {summary.special_tokens.get(name) for name in ("boundary", "bos", "eos")}
    rows = summary.in_rows(summary.recipe.context)
    for tokens, length in zip(rows.inputs().tolist(), rows.lengths.tolist(), strict=True):
        for is_end, run in groupby(tokens[:length], ends.__contains__):
            if not is_end:
                yield write([names[token] for token in run])


def readable_tokens(summary: Summary) -> list[str]:
    """Return each token's name. A pretrained model's is its text, quoted so that spaces show."""
    if not summary.manifest.tokenizer:
        return summary.token_names()
    write = _writer(summary)
    return [json.dumps(write([name]), ensure_ascii=False) for name in summary.token_names()]


def _writer(summary: Summary) -> Callable[[list[str]], str]:
    """Return what joins tokens. A pretrained model's way is stored, so no download is needed."""
    if not (identity := summary.manifest.tokenizer):
        name = summary.manifest.reading.tokenizer
        require(
            "boundary" in summary.special_tokens and name in ("word", "character"),
            "Only a summary of words, of characters or of an hf: model's tokens can be written as "
            "text. End the name in .parquet, .csv or .inter.",
        )
        return (" " if name == "word" else "").join
    try:
        from tokenizers import Tokenizer

        empty = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
        decoder = Tokenizer.from_str(json.dumps({"model": empty, "decoder": identity.decoder}))
    except Exception as error:  # The library raises nothing more specific.
        raise FarziError(
            f"Cannot rebuild the summary's tokenizer ({error}). It needs Farzi's `hf` extra."
        ) from error
    return decoder.decoder.decode if decoder.decoder else " ".join
