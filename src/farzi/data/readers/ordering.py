"""Sorting the events that were gathered into each user's sequence."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from operator import itemgetter

import numpy as np
import pyarrow as pa

from farzi.data.dataset import Corpus, Integers
from farzi.data.readers import times
from farzi.data.readers.database import query
from farzi.data.readers.events import Collector
from farzi.errors import FarziError, require

_MOST_SORTS, _SORT_EVENTS = 16, 1 << 22  # A large log is sorted some users at a time.
_MANY_TIES = 0.1
_NOBODY = r"#?n/?a|<na>|nan|null|none|undefined|unknown|anonymous|\\N|-1?"


def to_corpus(where: str, collector: Collector) -> Corpus:
    """Number users by their first event, and sort by time. Ties keep the order of the files."""
    require(collector.pieces, f"{where} holds no events.")
    timings = {piece.num_columns > 2 for _, piece in collector.pieces}
    require(len(timings) == 1, f"{where}: only some files have a time. Set time, or time: none.")
    (timed,), (ids, offsets, events) = timings, _one_table(collector.pieces)
    readings = (
        times.readings(where, events, collector.reading, collector.findings) if timed else ["0"]
    )
    (tokens, moments), *others = (_sorted(events, offsets, each) for each in readings)
    for other_tokens, other_moments in others:
        require(
            np.array_equal(tokens, other_tokens),
            f"{where}: the dates can be read in more than one way, and the order of events depends "
            "on it. Set day_first (--day-first or --month-first), or time_format, as %y-%m-%d.",
        )
        order, other_order = (np.argsort(x, kind="stable") for x in (moments, other_moments))
        timed &= np.array_equal(order, other_order)
    corpus = Corpus(ids, collector.items.to_pylist(), tokens, offsets, moments if timed else None)
    if "text" in collector.layouts:
        return replace(corpus, kind="text")
    _check_ids(where, corpus, collector)
    if timed and not (collector.lists_share_times or _further_keys(events)):
        _note_ties(moments, offsets, collector)
    return corpus


def _one_table(pieces: list[tuple[int, pa.Table]]) -> tuple[list[str], Integers, pa.Table]:
    """Return the users, where each one's events will start, and all events in the files' order."""
    users = _encoded([piece["user"].chunk(0) for _, piece in pieces])
    ids = users.chunk(0).dictionary.cast(pa.string()).to_pylist()
    counts = np.zeros(len(ids), np.int64)
    for place, ((rank, piece), numbered) in enumerate(zip(pieces, users.chunks, strict=True)):
        pieces[place] = rank, piece.set_column(0, "user", numbered.indices)
        counts += np.bincount(numbered.indices, minlength=len(ids))
    events = pa.concat_tables(
        [piece for _, piece in sorted(pieces, key=itemgetter(0))], promote_options="default"
    )
    for name in set(times.FIELDS) - set(events.column_names):
        events = events.append_column(name, pa.nulls(len(events)))
    return ids, np.cumsum(np.append(0, counts)), events


def _encoded(users: list[pa.Array]) -> pa.ChunkedArray:
    """Give the pieces' users one dictionary. Each has integers, or a dictionary of its own."""
    if all(each.type == pa.int32() for each in users):
        return pa.chunked_array(users).dictionary_encode()
    own = [x.cast(pa.string()).dictionary_encode() if x.type == pa.int32() else x for x in users]
    return pa.chunked_array(own).unify_dictionaries()


def _further_keys(events: pa.Table) -> list[str]:
    return sorted(name for name in events.column_names if name.startswith("then"))


def _sorted(events: pa.Table, offsets: Integers, time: str) -> tuple[Integers, Integers]:
    keys = "".join(f"coalesce({name}, 0), " for name in _further_keys(events))
    sql = f"SELECT item, ({time})::BIGINT AS time FROM rows ORDER BY user, time, {keys} place"
    tokens, moments = np.empty(len(events), np.int32), np.empty(len(events), np.int64)
    step = max(_SORT_EVENTS, len(events) // _MOST_SORTS)
    cuts = np.searchsorted(offsets, [*range(0, len(events), step), len(events)])
    turn_of = np.repeat(np.arange(len(cuts) - 1, dtype=np.uint8), np.diff(cuts))
    batches = [(batch, turn_of[batch["user"].to_numpy()]) for batch in events.to_batches()]

    def rows_of(turn: int) -> pa.Table:
        rows = pa.Table.from_batches([x.take(np.flatnonzero(own == turn)) for x, own in batches])
        return rows.append_column("place", pa.array(np.arange(len(rows), dtype=np.uint32)))

    with ThreadPoolExecutor(1) as thread:  # It gathers the next rows while these are sorted.
        coming = thread.submit(rows_of, 0)
        for turn, (first, end) in enumerate(pairwise(offsets[cuts]), 1):
            rows, coming = coming.result(), thread.submit(rows_of, turn)
            tokens[first:end], moments[first:end] = query(sql, rows).columns
    return tokens, moments


def _check_ids(where: str, corpus: Corpus, collector: Collector) -> None:
    """Refuse, or else mention, ids which suggest that the file means something else."""
    ids = "\n".join(map(str, [*corpus.ids, *corpus.vocabulary]))
    if printed := re.search(r"\b(np\.\w+|array|tensor)\([\[\d'].*", ids):
        raise FarziError(f"{where}: {printed[0]!r:.80} is as Python printed it. Save plain ids.")
    require(
        not (collector.lists and "..." in corpus.vocabulary),
        f"{where}: a list was shortened with '...' when it was saved, so its events are missing.",
    )
    if re.fullmatch(_NOBODY, busiest := corpus.ids[corpus.lengths.argmax()], re.IGNORECASE):
        collector.findings.guess(
            f"The user {busiest!r} has the most events. If it stands for nobody, drop its rows."
        )
    if collector.lists > len(corpus.ids):
        collector.findings.guess(
            "Joined the lists in each user's several rows. If they repeat one history, keep only "
            "one row for each user."
        )


def _note_ties(moments: Integers, offsets: Integers, collector: Collector) -> None:
    ties = moments[1:] == moments[:-1]
    ties[offsets[1:-1] - 1] = False
    if (share := ties.sum() / len(moments)) > _MANY_TIES:
        time = collector.findings.detected.get("time", "").replace(" + ", "+")
        spare = ", ".join(collector.spare_columns)
        collector.findings.guess(
            f"{share:.0%} of the events share their time with the one before, and keep file order."
            + (spare and f" To order them, set time (--time) to {time}+COLUMN, from: {spare}.")
        )
