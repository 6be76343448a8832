"""The check for copies: how much of a summary's inputs is real data."""

import numpy as np
from numpy.typing import NDArray

from farzi.data.dataset import Dataset, Integers
from farzi.data.runs import COPIED_RUN, Hashes, among, mixed, run_hashes, runs_in
from farzi.data.samplers import Windows, WindowSampler, training_events
from farzi.summary.manifest import ChanceMatches, Manifest
from farzi.summary.summary import Summary

_SHORTEST_COPY, _HELD_OUT_RUNS = 3, 20_000
_MULTIPLIER = np.uint64(0xD1342543DE82EF95)


class RealRows:
    """Tells whether rows of up to `length` events copy real data. A row does if it:

    - holds a run of eight that occurs in the training data;
    - is shorter than that, and is a run that one user alone has in the training data; or
    - begins with a whole history of three events or more that one user alone has, with its
      held-out events or without. In text, each sentence of a row counts as a beginning.
    """

    def __init__(self, dataset: Dataset, length: int) -> None:
        special, self._length = dataset.corpus.vocabulary.special, length
        self._start = special.get("boundary", special.get("bos", -1))
        lengths = {COPIED_RUN, min(max(length, _SHORTEST_COPY), COPIED_RUN)}
        self._runs = {each: _runs_to_avoid(dataset, each) for each in lengths}
        both = (
            _lone_histories(dataset, ends, length)
            for ends in (dataset.train_end, dataset.corpus.lengths)
        )
        self._histories = np.sort(np.concatenate([*both]))

    def copy_ends(self, rows: Integers) -> NDArray[np.bool_]:
        """Tell for each place of `rows` (count, length) whether a copy ends there."""
        ends, history = np.zeros(rows.shape, bool), np.zeros(len(rows), np.uint64)
        for length, runs in self._runs.items():
            ends[:, length - 1 :] |= among(run_hashes(rows, length), runs)
        hashes = mixed(rows)
        for place in range(rows.shape[1]):
            history = history * _MULTIPLIER + hashes[:, place]
            ends[:, place] |= among(history, self._histories)
            history = np.where(rows[:, place] == self._start, hashes[:, place], history)
        return ends

    def copied(self, sequences: Integers, lengths: Integers) -> NDArray[np.bool_]:
        """Tell for each row of `sequences` whether it copies, alone or with the rows before it."""
        padded = np.pad(sequences, ((0, 0), (0, -sequences.shape[1] % self._length)))
        ends = self.copy_ends(padded.reshape(-1, self._length)).reshape(padded.shape)
        ends[:, COPIED_RUN - 1 :] |= among(run_hashes(padded, COPIED_RUN), self._runs[COPIED_RUN])
        ends &= np.arange(padded.shape[1]) < lengths[:, None]
        return np.asarray(ends.reshape(-1, self._length).any(axis=1))


def _runs_to_avoid(dataset: Dataset, length: int) -> Hashes:
    """Return the sorted hashes, at eight bytes an event."""
    found, filled = np.empty(np.maximum(dataset.train_end - length + 1, 0).sum(), np.uint64), 0
    for hashes, owners in runs_in(dataset, dataset.train_end, length):
        own = hashes
        if length < COPIED_RUN:  # A user who repeats a run still has it alone.
            own = hashes[np.unique(hashes + mixed(owners), return_index=True)[1]]
        found[filled : (filled := filled + len(own))] = own
    (found := found[:filled]).sort()
    return found if length == COPIED_RUN else _lone(found)


def _lone_histories(dataset: Dataset, ends: Integers, longest: int) -> Hashes:
    chosen = np.flatnonzero((ends >= _SHORTEST_COPY) & (ends <= longest))
    starts, ends = dataset.corpus.offsets[chosen], ends[chosen]
    hashes = np.zeros(len(chosen), np.uint64)
    for place in range(ends.max(initial=0)):
        own = ends > place
        hashes[own] = hashes[own] * _MULTIPLIER + mixed(dataset.corpus.tokens[starts[own] + place])
    return _lone(np.sort(hashes))


def _lone(ordered: Hashes) -> Hashes:
    edges = np.pad(ordered[1:] != ordered[:-1], 1, constant_values=True)
    lone: Hashes = ordered[(edges[1:] & edges[:-1])[: len(ordered)]]
    return lone


def copied_share(dataset: Dataset, summary: Summary) -> float:
    """Return the share of the summary's rows that copy real data, as `RealRows` defines that."""
    rows = summary.in_rows(summary.recipe.context)
    tokens, lengths = summary.inputs().cpu().numpy(), summary.lengths.cpu().numpy()
    copies = RealRows(dataset, rows.size.length).copied(tokens, lengths)
    return int(copies.sum()) / int(rows.lengths.count_nonzero())


def chance_matches(dataset: Dataset, summary: Summary) -> ChanceMatches:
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
    rate = float((last[np.searchsorted(wanted, own)] >= 0).mean())
    return ChanceMatches(length, rate, float(elsewhere.mean()) if len(real) else None)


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
    if manifest.privacy.mode == "differential":
        return "It was made from simulated users."
    if manifest.settings.get("inputs") != "generated" or not manifest.chance_matches:
        return "It holds, or starts from, real sequences."
    found = copies_sentence(manifest.copied or 0, manifest.chance_matches)
    return f"Its inputs are generated. {found}"


def statement(manifest: Manifest) -> str:
    """Say what a summary gives away."""
    return f"{originality(manifest)} {manifest.privacy.statement}"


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
