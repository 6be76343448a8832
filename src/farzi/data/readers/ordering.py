"""Sorting the events that were gathered into each user's sequence."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from farzi.data.dataset import Corpus, Integers, count_tokens
from farzi.data.readers import times
from farzi.data.readers.database import query
from farzi.data.readers.events import Collector
from farzi.data.vocabulary import Vocabulary
from farzi.errors import require

_MOST_SORTS, _SORT_EVENTS = 16, 1 << 22  # A large log is sorted some users at a time.
_MANY_TIES = 0.1
_BOT_SHARE, _BOT_TIMES = 0.05, 20  # of all events, and times the mean user's
_NOBODY = r"(?im)^[(<#]?(n/?a|nan|null|none|undefined|unknown|anonymous|-1?)[)>]?$"


def to_corpus(where: str, collector: Collector) -> Corpus:
    """Number users by their first event, and sort by time. Ties keep the order of the files."""
    require(collector.pieces, f"{where} holds no events.")
    collector.check_size()
    timings = {bool({*piece.column_names} & {*times.FIELDS}) for _, piece in collector.pieces}
    require(len(timings) == 1, f"{where}: only some files have a time. Set time, or time: none.")
    (timed,), (ids, items, offsets, events) = timings, _one_table(collector.pieces)
    reading, findings = collector.reading, collector.findings
    readings = times.readings(where, events, reading, findings) if timed else ["0"]
    once = timed and not reading.keep_duplicates
    (tokens, moments, offsets), *others = (_sorted(events, offsets, x, once) for x in readings)
    findings.drop("an exact duplicate", twice := len(events) - len(tokens))
    if twice:
        findings.guess(
            f"Of {len(events):,} rows, those that repeat exactly count once (--keep-duplicates)."
        )
    for other_tokens, other_moments, _ in others:
        require(
            np.array_equal(tokens, other_tokens),
            f"{where}: the dates can be read in more than one way, and the order of events depends "
            "on it. Set day_first (--day-first or --month-first), or time_format, as %y-%m-%d.",
        )
        order, other_order = (np.argsort(x, kind="stable") for x in (moments, other_moments))
        timed &= np.array_equal(order, other_order)
    corpus = Corpus(ids, Vocabulary(items), tokens, offsets, moments if timed else None)
    if "text" in collector.layouts:
        return replace(corpus, kind="text")
    _check_ids(where, corpus, collector)
    if timed and not (collector.lists_share_times or _further_keys(events)):
        _note_ties(moments, offsets, collector)
    return corpus


def _one_table(pieces: list[tuple[int, pa.Table]]) -> tuple[Any, Any, Integers, pa.Table]:
    """Return the users, the items, where each user's events will start, and all the events."""
    names = []
    for column, role in enumerate(("user", "item")):
        encoded = _encoded([piece[role].chunk(0) for _, piece in pieces])
        names.append(encoded.chunk(0).dictionary.cast(pa.string()).to_pylist())
        for place, numbered in enumerate(encoded.chunks):
            pieces[place] = (
                pieces[place][0],
                pieces[place][1].set_column(column, role, numbered.indices),
            )
    in_order = [piece for _, piece in sorted(pieces, key=itemgetter(0))]
    events = pa.concat_tables(in_order, promote_options="default")
    for name in {*times.FIELDS, "rest"} - set(events.column_names):
        events = events.append_column(name, pa.nulls(len(events)))
    counts = count_tokens(events["user"].to_numpy(), len(names[0]))
    return names[0], names[1], np.cumsum(np.append(0, counts)), events


def _encoded(users: list[pa.Array]) -> pa.ChunkedArray:
    """Give the pieces' users one dictionary. Each has integers, or a dictionary of its own."""
    if all(each.type == pa.int32() for each in users):
        return pa.chunked_array(users).dictionary_encode()
    own = [x.cast(pa.string()).dictionary_encode() if x.type == pa.int32() else x for x in users]
    return pa.chunked_array(own).unify_dictionaries()


def _further_keys(events: pa.Table) -> list[str]:
    return sorted(name for name in events.column_names if name.startswith("then"))


def _sorted(events: pa.Table, offsets: Integers, time: str, once: bool) -> tuple[Integers, ...]:
    """Return the tokens, times and offsets. With `once`, equal rows give one event."""
    keys = "".join(f"coalesce({name}, 0), " for name in _further_keys(events))
    order = f"user, time, {keys}"
    rest = f"GROUP BY {order} item, rest ORDER BY {order} min" if once else f"ORDER BY {order}"
    sql = f"SELECT user, item, ({time})::BIGINT AS time FROM rows {rest}(place)"
    tokens, moments = np.empty(len(events), np.int32), np.empty(len(events), np.int64)
    counts, done = np.zeros(len(offsets), np.int64), 0
    step = max(_SORT_EVENTS, len(events) // _MOST_SORTS)
    cuts = np.searchsorted(offsets, [*range(0, len(events), step), len(events)])
    turn_of = np.repeat(np.arange(len(cuts) - 1, dtype=np.uint8), np.diff(cuts))
    batches = [(batch, turn_of[batch["user"].to_numpy()]) for batch in events.to_batches()]

    def rows_of(turn: int) -> pa.Table:
        rows = pa.Table.from_batches([x.take(np.flatnonzero(own == turn)) for x, own in batches])
        return rows.append_column("place", pa.array(np.arange(len(rows), dtype=np.uint32)))

    with ThreadPoolExecutor(1) as thread:  # It gathers the next rows while these are sorted.
        coming = thread.submit(rows_of, 0)
        for turn in range(1, len(cuts)):
            rows, coming = coming.result(), thread.submit(rows_of, turn)
            users, *columns = query(sql, rows).columns
            own = slice(done, done := done + len(users))
            tokens[own], moments[own] = columns
            counts[1:] += np.bincount(users, minlength=len(counts) - 1)
    return tokens[:done], moments[:done], counts.cumsum()


def _check_ids(where: str, corpus: Corpus, collector: Collector) -> None:
    """Refuse, or else mention, ids which suggest that the file means something else."""
    guess, firsts = collector.findings.guess, corpus.tokens[corpus.offsets[:-1][:500]]
    for ids in corpus.ids[:500], [str(corpus.vocabulary[token]) for token in firsts]:
        printed = [name for name in ids if re.match(r"(np\.\w+|array|tensor)\([\[\d']", name)]
        require(
            2 * len(printed) <= len(ids),
            f"{where}: {printed[:1]} is as Python printed it. Save plain ids.",
        )
    if found := re.search(_NOBODY, "\n".join(map(str, [*corpus.ids, *corpus.vocabulary]))):
        guess(f"Took {found[0]!r} as an id. If it stands for none, set missing (--missing) to it.")
    share = corpus.lengths[busiest := corpus.lengths.argmax()] / len(corpus.tokens)
    if share > max(_BOT_SHARE, _BOT_TIMES / len(corpus.ids)):
        guess(f"The user {corpus.ids[busiest]!r} has {share:.0%} of the events: is it a bot?")
    if collector.lists > len(corpus.ids):
        guess("Joined the lists in each user's several rows. If they repeat one history, keep one.")


def _note_ties(moments: Integers, offsets: Integers, collector: Collector) -> None:
    ties = moments[1:] == moments[:-1]
    ties[offsets[1:-1] - 1] = False
    if (share := ties.sum() / len(moments)) > _MANY_TIES:
        time = collector.findings.detected.get("time", "").replace(" + ", "+")
        spare = collector.findings.detected.get("ignored", "")
        collector.findings.guess(
            f"{share:.0%} of the events share their time with the one before, and keep file order."
            + (spare and f" To order them, set time (--time) to {time}+COLUMN, from: {spare}.")
        )
