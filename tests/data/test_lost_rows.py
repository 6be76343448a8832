"""Every row is an event, or is counted with its reason."""

import csv
import io

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from farzi import FarziError, Reading
from farzi.data.readers import files
from farzi.data.readers.reader import read_corpus
from tests.data.support import CASES, notes_of, sequences_of

SEPARATORS, LINE_ENDS = st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n", "\r"])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("rows") / "log.csv"


@pytest.mark.parametrize(("name", "events"), [("open-quote.csv", 200), ("open-quote.tsv", 8)])
@pytest.mark.parametrize("chunk", [1 << 24, 50])
def test_a_quote_that_never_closes_loses_nothing(name, events, chunk, monkeypatch):
    monkeypatch.setattr(files, "_CHUNK", chunk)
    assert sum(map(len, sequences_of(CASES / name).values())) == events


def test_two_stray_quotes_do_not_enclose_the_rows_between_them(read):
    log = 'user,item,title\nu,A,"Morning\nu,B,Noon\nu,C,Night 12"\nu,D,End\n'
    assert read(log) == {"u": ["A", "B", "C", "D"]}


def test_lines_inside_a_quoted_field_are_counted(saved):
    path = saved('user,item,review\nu,A,"Good.\nVery good, I say."\nu,B,Bad\n')
    assert sequences_of(path) == {"u": ["A", "B"]}
    assert "inside a quoted field: 1" in notes_of(path)


@settings(max_examples=150)
@given(st.lists(st.text('ab "",;\t|', max_size=5), min_size=1, max_size=12), SEPARATORS, LINE_ENDS)
def test_lines_are_events_plus_counted_drops(path, titles, separator, end):
    rows = [["user", "item", "title", "time"], ["u", "first", "a", "1"]]
    rows += [["u", f"i{n}", title, str(n + 2)] for n, title in enumerate(titles)]
    path.write_bytes("".join(separator.join(row) + end for row in rows).encode())
    reading = Reading(separator=separator, header=True, format="table", skip_bad_rows=True)
    corpus, findings = read_corpus(path, reading)
    assert len(corpus.tokens) + sum(findings.dropped_rows.values()) == len(rows)
    if not any(separator in title for title in titles):
        assert len(corpus.tokens) == len(rows) - 1
    if findings.skipped_rows:
        with pytest.raises(FarziError, match=r"line \d+"):
            read_corpus(path, Reading(separator=separator, header=True, format="table"))


@settings(max_examples=150)
@given(st.lists(st.text('ab "",;\t|\n', max_size=6), min_size=1, max_size=8), SEPARATORS, LINE_ENDS)
@example([" b\t\n", "|\n||,a"], "|", "\r")
def test_a_well_quoted_file_keeps_every_row(path, titles, separator, end):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=end, quoting=csv.QUOTE_ALL)
    writer.writerow(["user", "item", "title", "time"])
    writer.writerows(["u", f"i{n}", title, n] for n, title in enumerate(titles))
    path.write_bytes(text.getvalue().encode())
    assert sequences_of(path) == {"u": [f"i{n}" for n in range(len(titles))]}


def test_each_reason_has_its_count(saved):
    log = "Clicks\nuser,item,time\nu,A,1\n,B,2\nu,,3\nu,,4\nu,C,soon\nu,D\nu,E,5\nu,F,6\nu,G,7\n"
    corpus, findings = read_corpus(saved(log), Reading(skip_bad_rows=True))
    assert (len(corpus.tokens), findings.skipped_rows) == (4, 5)
    assert findings.dropped_rows == {
        "a title": 1,
        "a header": 1,
        "no user": 1,
        "no item": 2,
        "an unreadable time": 1,
        "the wrong width": 1,
    }


def test_half_an_emoji_is_a_bad_row_only_in_an_id(read):
    assert read(r'{"user": "u", "item": "\ud83d\ude00", "title": "\ud83d"}') == {"u": ["😀"]}
    with pytest.raises(FarziError, match="line 2"):
        sequences_of(CASES / "half-emoji.jsonl")
    assert sequences_of(CASES / "half-emoji.jsonl", skip_bad_rows=True) == {"u": ["ok"]}
