"""All that a summary's file holds, for someone who is about to hand it over."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from farzi.runtime.tensorfiles import read_tensors
from farzi.summary.storage import FORMAT_VERSION, load_summary

_ROWS, _EVENTS, _LIKELIEST = 3, 8, 3
PARTS = {
    "header": "the tensors' names, the recipe and any other metadata",
    "vocabulary": "your ids",
    "provenance": "the manifest: settings, counts and scores",
    "lengths": "the length of each sequence",
    "tokens": "the inputs",
    "latent": "the targets' factor for the positions",
    "residuals": "the targets' factor for the positions, less its prediction",
    "first": "the weights that predict it at a row's start",
    "later": "the weights that predict it further on",
    "decoder": "the targets' factor for the ids",
    "steps": "how finely each id's part of that is rounded",
    "tables": "the entropy coder's histograms",
    **dict.fromkeys(["latent_scale", "decoder_scale"], "the scales of an eight-bit factor"),
    "top_tokens": "each target's likeliest tokens",
    **dict.fromkeys(["top_probabilities", "top_levels"], "their probabilities"),
    "background": "how the other tokens share the rest",
    "padding": "zeros",
}
"""This says what each part of a file is."""
_KEYS = {"format_version", "form", "temperature", "requires", "recipe", "special_tokens"}


def contents_of(path: Path) -> dict[str, Any]:
    """Describe a summary file. Its `parts` are the bytes of each part, and add up to the file's."""
    summary = load_summary(path)
    tensors, metadata = read_tensors(path, "summary file", FORMAT_VERSION)
    parts, size = {name: tensor.nbytes for name, tensor in tensors.items()}, path.stat().st_size
    in_header = metadata.keys() & {"vocabulary", "provenance"} - parts.keys()
    parts |= {key: len(json.dumps(metadata[key])) for key in in_header}
    parts["header"] = size - sum(parts.values())
    rows, names, samples = summary.in_rows(summary.recipe.context), summary.token_names(), []
    for row in range(min(_ROWS, len(rows.lengths))):
        length = max(min(int(rows.lengths[row]), _EVENTS), 1)
        own = rows.targets.rearranged(lambda tensor: tensor[row, None, :length])  # noqa: B023
        chances = own.distributions()[0]
        inputs = chances.argmax(dim=1) if rows.tokens is None else rows.tokens[row, :length]
        best = zip(
            *(x.tolist() for x in chances[-1].topk(min(_LIKELIEST, len(names)))), strict=True
        )
        target = {names[token]: round(chance, 4) for chance, token in best}
        samples.append({"inputs": [names[token] for token in inputs.tolist()], "target": target})
    return {
        "path": str(path),
        "bytes": size,
        "parts": dict(sorted(parts.items(), key=lambda part: (-part[1], part[0]))),
        "format_version": int(metadata["format_version"]),
        "requires": json.loads(metadata["requires"]),
        "form": summary.form,
        "size": str(summary.size),
        "events": summary.events,
        **summary.encoding,
        "vocabulary": summary.vocabulary,
        "special_tokens": summary.special_tokens,
        "recipe": asdict(summary.recipe),
        "privacy": asdict(summary.manifest.privacy),
        "provenance": summary.provenance,
        "other_metadata": {key: metadata[key] for key in metadata.keys() - _KEYS - in_header},
        "samples": samples,
    }
