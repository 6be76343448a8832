"""Measuring how much of a summary's inputs is real data."""

from typing import Any

import numpy as np

from farzi.data.dataset import Dataset, Integers
from farzi.data.runs import COPIED_RUN, Hashes, RealRows, among, run_hashes, runs_in
from farzi.data.samplers import Windows, WindowSampler, training_events
from farzi.summaries.manifest import ChanceMatches, Manifest
from farzi.summaries.summary import Summary

_HELD_OUT_RUNS = 20_000


def copied_share(dataset: Dataset, summary: Summary) -> float:
    """Return the share of the summary's rows that copy real data, as `RealRows` defines that."""
    rows = summary.in_rows(summary.recipe.context)
    tokens, lengths = summary.inputs().cpu().numpy(), summary.lengths.cpu().numpy()
    copies = RealRows(dataset, rows.size.length).copied(tokens, lengths)
    return int(copies.sum()) / int(rows.lengths.count_nonzero())


def chance_matches(dataset: Dataset, summary: Summary) -> dict[str, Any]:
    """Return how often runs as long as the summary's rows, or eight, occur in the training data.

    `summary` is the rate for the summary's runs. `held_out` is the rate for a real user's runs when
    that user is held out of the training data, which is what chance alone gives for real behaviour.
    """
    rows = summary.in_rows(summary.recipe.context)
    length = min(int(rows.lengths.max()), COPIED_RUN)
    own = runs_of(rows, length)
    real, owners = _some_real_runs(dataset, length)
    wanted = np.unique(np.concatenate([own, real]))
    # These are the first and the last sequence in which each wanted run occurs.
    first, last = np.full(len(wanted), len(dataset.train_end)), np.full(len(wanted), -1)
    for hashes, sequences in runs_in(dataset, dataset.train_end, length):
        found = among(hashes, wanted)
        places = np.searchsorted(wanted, hashes[found])
        np.minimum.at(first, places, sequences[found])
        np.maximum.at(last, places, sequences[found])
    places = np.searchsorted(wanted, real)
    elsewhere = (first[places] != owners) | (last[places] != owners)
    return {
        "length": length,
        "summary": float((last[np.searchsorted(wanted, own)] >= 0).mean()),
        "held_out": float(elsewhere.mean()) if len(real) else None,
    }


def copies_sentence(copied: float, matches: ChanceMatches) -> str:
    """Put what `copied_share` and `chance_matches` found into words."""
    share = f"{max(copied, 0.001):.1%} of its rows copy" if copied else "None of its rows copies"
    others = "" if matches.held_out is None else f", as do {matches.held_out:.1%} of a new user's"
    return (
        f"{share} one user's events. {matches.summary:.1%} of its runs of {matches.length} occur "
        f"in the training data{others}."
    )


def originality(manifest: Manifest) -> str:
    """Say how far a summary's inputs are real, from the check that its manifest records."""
    if manifest.settings.get("inputs") != "generated" or not manifest.chance_matches:
        return "It holds, or starts from, real sequences."
    found = copies_sentence(manifest.copied or 0, manifest.chance_matches)
    return f"Its inputs are generated. {found}"


def runs_of(summary: Summary, length: int) -> Hashes:
    """Return the hashes of the runs of this length in a summary's inputs."""
    tokens, lengths = summary.inputs().cpu().numpy(), summary.lengths.cpu().numpy()
    used = np.arange(length, tokens.shape[1] + 1) <= lengths[:, None]
    hashes: Hashes = run_hashes(tokens, length)[used]
    return hashes


def _some_real_runs(dataset: Dataset, length: int) -> tuple[Hashes, Integers]:
    """Draw runs evenly from the training data, and return their hashes and their sequences."""
    events = training_events(dataset)
    starts = events._replace(counts=np.maximum(events.counts - length + 1, 0))
    if not starts.counts.any():
        return np.zeros(0, np.uint64), np.zeros(0, np.int64)
    starts = Windows(*(array[starts.counts > 0] for array in starts))
    drawn = WindowSampler(starts, 1).draw(_HELD_OUT_RUNS, np.random.default_rng(0))
    tokens = drawn._replace(counts=drawn.counts * length).tokens(dataset, length)
    return run_hashes(tokens, length)[:, 0], drawn.sequences
