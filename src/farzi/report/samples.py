"""A look inside a summary: the likeliest tokens along its first sequences."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from farzi.summary.storage import load_summary
from farzi.summary.text import readable_tokens

_SEQUENCES, _POSITIONS, _TOKENS = 3, 6, 3


class Position(NamedTuple):
    """One position of a summary, with its likeliest tokens and their probabilities."""

    token: str | None
    """This is the input, in the labelled form."""
    likeliest: list[tuple[str, float]]


def sample_sequences(path: Path, titles: Mapping[str, str]) -> list[list[Position]]:
    """Return the first positions of a summary's first sequences, with titles for ids."""
    summary = load_summary(path)
    names = [titles.get(name, name) for name in readable_tokens(summary)]
    sequences = []
    for row, length in enumerate(summary.lengths[:_SEQUENCES].tolist()):
        distributions = summary.distributions_of(row)[: min(length, _POSITIONS)]
        positions = []
        for place, distribution in enumerate(distributions):
            chances, tokens = distribution.topk(min(_TOKENS, len(names)))
            likeliest = [(names[x], float(p)) for x, p in zip(tokens, chances, strict=True)]
            token = None if summary.tokens is None else names[summary.tokens[row, place]]
            positions.append(Position(token, likeliest))
        sequences.append(positions)
    return sequences
