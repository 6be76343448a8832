"""A reader of coded summaries, written from docs/formats.md. It imports nothing of Farzi."""

import json
import lzma

import constriction
import numpy as np
from safetensors.numpy import load_file


def read(path):
    """Returns the vocabulary, the tokens or None, the latent and the decoder."""
    file = load_file(path)
    vocabulary, tables = (json.loads(lzma.decompress(file[x])) for x in ("vocabulary", "tables"))

    def table(name, groups=None):
        about = tables[name]
        contexts = np.array(about["contexts"])[[0] * about["rows"] if groups is None else groups]
        coder = constriction.stream.stack.AnsCoder(file[name].view("<u4").copy())
        cells = np.zeros(contexts.shape)
        for context, (lowest, *counts) in enumerate(about["histograms"]):
            model = constriction.stream.model.Categorical(np.array(counts, float), perfect=False)
            cells[contexts == context] = lowest + coder.decode(model, (contexts == context).sum())
        return cells

    shape = len(table("lengths")), tables["length"]
    tokens = table("tokens")[:, 0].astype(int) if "tokens" in tables else None
    places = np.arange(shape[0] * shape[1]) % shape[1] % tables["row"]
    steps = table("steps")
    columns = steps * table("decoder", np.unique(steps[:, 0], return_inverse=True)[1])
    first, later = (
        table(name) * 2.0 ** np.array(shifts)[:, None]
        for name, shifts in zip(("first", "later"), tables["shifts"], strict=True)
    )
    results = 16 * table("residuals", np.minimum(places, 1))
    for position, place in enumerate(places):
        known = [1, *([] if tokens is None else columns[tokens[position]])]
        results[position] += np.rint(
            [*known, *results[position - 1]] @ later if place else known @ first
        )
    *scales, last = tables["scales"]
    latent, decoder = (results * scales).reshape(*shape, -1), columns.T * last
    return vocabulary, tokens, latent.astype("f4"), decoder.astype("f4")
