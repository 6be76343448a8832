"""Files as people save them, each with its right result."""

import bz2
import gzip
import json
import lzma
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from farzi import FarziError, Reading
from farzi.data.readers import events, files
from farzi.data.readers.reader import read_corpus
from tests.data.support import sequences_of, timed

ROWS = [
    ("u1", "é", 978300760),
    ("u2", "C", 978300700),
    ("u1", "B", 978300750),
    ("u2", "A", 978400000),
]
EXPECTED = {"u1": ["B", "é"], "u2": ["C", "A"]}
CLEAN = "user,item,time\n" + "".join(f"{u},{i},{t}\n" for u, i, t in ROWS)
BODY = CLEAN.split("\n", 1)[1]


SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "semicolons": CLEAN.replace(",", ";"),
    "Excel's sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "MovieLens": "".join(f"{u}::{i}::5::{t}\n" for u, i, t in ROWS),
    "RecBole": "user_id:token\titem_id:token\ttimestamp:float\n" + BODY.replace(",", "\t"),
    "no header": BODY,
    "no last newline": CLEAN.strip(),
    "title": "Clicks, by user\nExported today\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "other names": " UserID , movie id ,Timestamp\n" + BODY,
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "other columns": "note,time,item,user\n"
    + "".join(f'"a,\nb",{t},{i},{u}\n' for u, i, t in ROWS),
    "header twice": CLEAN.replace("u1,B", "user,item,time\nu1,B"),
    "milliseconds": BODY.replace("\n", "000\n"),
    "decimal commas": CLEAN.replace(",", ";").replace("0\n", "0,0\n"),
    "ISO dates": "".join(f"{u},{i},{pd.Timestamp(t, unit='s').isoformat()}\n" for u, i, t in ROWS),
    "JSON Lines": "\n".join(json.dumps({"user": u, "item": i, "ts": t}) for u, i, t in ROWS),
    "lists in JSON": "\n".join(
        json.dumps({"id": u, "items": items}) for u, items in EXPECTED.items()
    ),
    "lists in CSV": pd.DataFrame({"user": [*EXPECTED], "items": [*EXPECTED.values()]}).to_csv(),
    "pairs": "u1 B\nu2 C\nu1 é\nu2 A\n",
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("chunk", [1 << 24, 7], ids=["whole", "in pieces"])
@pytest.mark.parametrize("form", SAVED_AS)
def test_one_log_in_any_form_gives_the_same_sequences(read, form, chunk, monkeypatch):
    monkeypatch.setattr(files, "_CHUNK", chunk)
    assert read(SAVED_AS[form]) == EXPECTED


def test_parquet_zip_and_tables_in_memory(tmp_path):
    frame = pd.DataFrame(ROWS, columns=["user_id", "item_id", "timestamp"])
    dated = frame.assign(timestamp=pd.to_datetime(frame.timestamp, unit="s", utc=True))
    dated.to_parquet(tmp_path / "log.parquet")
    lists = pa.table(
        {"user": ["u1", "u2"], "items": [["é", "B"], ["C", "A"]], "times": [[2, 1], [1, 2]]}
    )
    pq.write_table(lists, tmp_path / "lists.parquet")
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        archive.writestr("export/README.txt", "Not data.")
        archive.writestr("export/log.csv", CLEAN)
    tables = [
        frame,
        dated,
        frame.astype("category"),
        frame.set_index("user_id"),
        pa.table(frame),
        lists,
    ]
    for data in [*tables, *tmp_path.iterdir()]:
        assert sequences_of(data) == EXPECTED


def test_ties_keep_file_order(read):
    assert read("user,item,time\nu,9,5\nu,2,5\nu,5,5\n") == {"u": ["9", "2", "5"]}


def test_a_users_rows_may_be_spread_over_files(tmp_path):
    (tmp_path / "a.csv").write_text("user,item,time\nu,C,1700000003\nu,A,1700000001\n")
    (tmp_path / "b.tsv").write_text("ts\titem\tuser\n1700000002000\tB\tu\n")
    assert sequences_of(tmp_path) == sequences_of([*tmp_path.iterdir()]) == {"u": ["A", "B", "C"]}


def test_ids_stay_as_written(read):
    items = [
        "007",
        "7",
        "9007199254740992",
        "9007199254740993",
        "NA",
        "null",
        "0",
        "=1+1",
        "<script>",
    ]
    assert read("user,item\n" + "".join(f"NA,{item}\n" for item in items)) == {"NA": items}
    assert read('{"user": 1, "item": 9007199254740993}\n{"user": "1", "item": "007"}') == {
        "1": [items[3], "007"]
    }


@pytest.mark.parametrize("ids", [[1, 2], [1.0, 2.0], ["1", 2]])
def test_numbers_in_a_frame_are_the_ids_in_a_file(read, ids):
    assert sequences_of(pd.DataFrame({"user": [1, 1], "item": ids})) == read(
        "user,item\n1,1\n1,2\n"
    )


def test_a_guess_at_columns_is_stated_and_can_be_overruled(tmp_path):
    path = tmp_path / "ratings.csv"
    path.write_text(
        "B000000001,A1234567890,5.0,1005177600\nB000000002,A1234567890,4.0,1004486400\n"
    )
    assert sequences_of(path) == {"A1234567890": ["B000000002", "B000000001"]}
    assert "column 2 as the user" in read_corpus(path)[1].guesses[0]
    assert [*sequences_of(path, user=1, item="2")] == ["B000000001", "B000000002"]


def test_lines_as_sequences_and_as_text(read):
    assert (
        read("5 3 8\n\n3 0\n")
        == read("5,3,8\n3,0\n")
        == read("[5,3,8]\n[3,0]")
        == {"0": ["5", "3", "8"], "1": ["3", "0"]}
    )
    assert read("a 5 3\nb 3\n", format="keyed-sequences") == {"a": ["5", "3"], "b": ["3"]}
    assert read("the cat sat\nyes, the user saw an item\n")["1"] == [
        "yes,",
        "the",
        "user",
        "saw",
        "an",
        "item",
    ]
    assert read("a é\n", tokenizer="character") == {"0": ["a", " ", "é"]}


def test_a_hugging_face_tokenizer(read, tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordPiece({"?": 0, "cat": 1, "##s": 2}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert read("cats cat\n", tokenizer=str(tmp_path / "tokenizer.json")) == {
        "0": ["cat", "##s", "cat"]
    }


@pytest.mark.parametrize("chunk", [1 << 24, 7])
def test_netflix_blocks(read, chunk, monkeypatch):
    monkeypatch.setattr(files, "_CHUNK", chunk)
    blocks = "1:\n7,5,2005-08-27\n8,2,2005-03-14\n24:\n7,3,2004-01-01\n"
    assert read(blocks) == {"7": ["24", "1"], "8": ["1"]}


BAD_ROWS = {
    "u3,,978300999": "no item",
    ",A,978300999": "no user",
    "u3,A,soon": "'soon'",
    "u3,A,": "time",
    "u3,A": "2 fields",
}


@pytest.mark.parametrize("row", BAD_ROWS)
def test_a_bad_row_is_refused_by_line_or_skipped_and_counted(read, row, tmp_path):
    log = "Title\n" + CLEAN.replace("u1,B", f"\n{row}\nu1,B")
    with pytest.raises(FarziError, match=f"log.csv, line 6: .*{BAD_ROWS[row]}.*skip_bad_rows"):
        read(log)
    assert read(log, skip_bad_rows=True) == EXPECTED
    assert read_corpus(tmp_path / "log.csv", Reading(skip_bad_rows=True))[1].skipped_rows == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("user,item,time\n", "no events"),
        ("who,what,when\n" + BODY, "which column is the item"),
        ("user,session,item\na,b,c\n", "which column is the user"),
        ("user,item,timestamp,created_at\na,b,1,2\n", "which column is the time"),
        ("u,A,120\nu,B,110\n", "may or may not be the time"),
        ("1 5 6\n1 7 8\n", "format"),
        ("".join(f"{n} {'7 ' * n}\n" for n in range(1, 7)), "keyed-sequences"),
        (timed("13/01/2024", "01/13/2024"), "mix day first and month first"),
        (timed("9.78301E+08", "9.78302E+08"), "lost their last digits"),
        (timed("30/02/2024", "01/03/2024"), "line 2"),
        ('{"user": 1, "item": 2}\n{"user": 1, "item"', "line 2"),
        ('[\n{"user": 1}\n]', "JSON Lines"),
        ("// Exported today\n" + SAVED_AS["JSON Lines"], "line 1: not one JSON object"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "whole"),
        (b"PAR1 cut short", "Cannot read"),
        (bytes(range(256)), "not text"),
    ],
)
def test_what_cannot_be_read_safely_is_explained(read, content, message):
    with pytest.raises(FarziError, match=message):
        read(content)


def test_limits(read, monkeypatch):
    with pytest.raises(FarziError, match="line 2: longer than the limit"):
        read(gzip.compress(b"1 2 3\n" + b"4 " * 10_000_000, 1))
    monkeypatch.setattr(files, "_FREE_EXPANSION", 1000)
    with pytest.raises(FarziError, match="expands to more than"):
        read(bz2.compress(b"u,A\n" * 100_000))
    monkeypatch.setattr(events, "MOST_TOKENS", 3)
    with pytest.raises(FarziError, match="more than 3 distinct items"):
        read(CLEAN)


IDS = st.text("ab0é,;\"' |", min_size=1, max_size=4).filter(lambda text: text == text.strip())


@given(
    st.lists(
        st.tuples(st.sampled_from(["u", "v", "0 1"]), IDS, st.integers(0, 5)),
        min_size=1,
        max_size=30,
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
)
def test_any_log_reads_back_as_a_stable_sort(tmp_path_factory, rows, separator, encoding):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    pd.DataFrame(rows, columns=["user", "item", "time"]).to_csv(
        path, sep=separator, encoding=encoding, index=False
    )
    expected = {
        user: [i for u, i, _ in sorted(dict.fromkeys(rows), key=lambda row: row[2]) if u == user]
        for user, _, _ in rows
    }
    assert [*sequences_of(path).items()] == [*expected.items()]


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("ml-100k", (943, 100_000, 1682)),
        ("ml-1m", (6040, 999_611, 3416)),
        ("ptb/ptb.valid.txt", (3370, 70_390, 6021)),
    ],
)
def test_public_data_needs_no_settings(public_data, name, counts):
    corpus, _ = read_corpus(public_data(name))
    assert (len(corpus.ids), len(corpus.tokens), len(corpus.vocabulary)) == counts
    assert (corpus.kind == "text") == name.startswith("ptb")


@pytest.mark.parametrize("odd_users", [[], ["007", "+7", "0x7", "-0", "u", "9999999999"]])
def test_a_log_read_and_sorted_in_pieces_keeps_its_ids_and_order(tmp_path, monkeypatch, odd_users):
    monkeypatch.setattr(files, "_CHUNK", 60)
    monkeypatch.setattr("farzi.data.readers.ordering._SORT_EVENTS", 20)
    users = [str(n * n % 23 % 9) for n in range(300)]
    users[100 : 100 + 30 * len(odd_users) : 30] = odd_users
    rows = [(user, f"i{n}", n * 7 % 5) for n, user in enumerate(users)]
    text = "".join("{},{},{}\n".format(*row) for row in [("user", "item", "time"), *rows])
    (tmp_path / "log.csv").write_text(text)
    corpus, _ = read_corpus(tmp_path / "log.csv", Reading())
    assert corpus.ids == [*dict.fromkeys(users)]
    rows.sort(key=lambda row: (corpus.ids.index(row[0]), row[2]))
    assert [corpus.vocabulary[token] for token in corpus.tokens] == [row[1] for row in rows]
