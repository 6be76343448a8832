"""No file, row or column is dropped or misread with no word."""

import json
import os
from datetime import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from farzi import FarziError, Filters, Reading, Split
from tests.data.support import notes_of, sequences_of, timed
from tests.support import ingested


@pytest.mark.parametrize(
    "name", ["2023-ratings.csv", "ratings.csv", "licensed.csv", "readme-clicks.csv"]
)
def test_no_name_hides_a_file_or_its_neighbour(saved, tmp_path, name):
    saved("user,item\nu,A\n", name)
    saved("user,item\nv,B\n", "2024.csv")
    saved("Notes", "README.md")
    assert sequences_of(tmp_path) == {"u": ["A"], "v": ["B"]}
    assert "README.md" in notes_of(tmp_path)


def test_linked_folders_are_read_once_and_a_broken_link_is_named(saved, tmp_path):
    saved("user,item\nu,A\n", "log/a/p.csv")
    saved("user,item\nu,B\n", "elsewhere/p.csv")
    for name, target in {"b": "../elsewhere", "c": "a", "d": "."}.items():
        (tmp_path / "log" / name).symlink_to(target)
    assert sequences_of(tmp_path / "log") == {"u": ["A", "B"]}
    (tmp_path / "log" / "gone.csv").symlink_to("nowhere")
    with pytest.raises(FarziError, match=r"gone\.csv"):
        sequences_of(tmp_path / "log")


def test_an_unreadable_folder_is_named(saved, tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):
        if str(path).endswith("closed"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    saved("user,item\nu,A\n", "closed/p.csv")
    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(FarziError, match="closed: Permission denied"):
        sequences_of(tmp_path)


@pytest.mark.parametrize("mark", [".hoodie/hoodie.properties", "metadata/v2.metadata.json"])
def test_tables_that_keep_replaced_files_are_refused(saved, tmp_path, mark):
    saved("user,item\nu,A\n", "data/p.csv")
    saved("{}", mark)
    with pytest.raises(FarziError, match="Hudi, Iceberg"):
        sequences_of(tmp_path)


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_exact_duplicates_count_once_and_other_rows_stay(tmp_path, kind):
    rows = [("A", 1, "view"), ("B", 1, "view"), ("B", 1, "buy"), ("B", 2, "view"), ("C", 3, "view")]
    log = pd.DataFrame(rows, columns=["item", "time", "kind"]).assign(user="u")
    for name, part in {"a": log[:4], "b": log[1:]}.items():
        write = {"csv": part.to_csv, "parquet": part.to_parquet}.get(kind)
        options = {} if write else {"orient": "records", "lines": True}
        (write or part.to_json)(tmp_path / f"{name}.{kind}", index=False, **options)
    assert sequences_of(tmp_path) == {"u": list("ABBBC")}
    assert "an exact duplicate: 3" in notes_of(tmp_path)
    assert "Ignored these columns: kind" in notes_of(tmp_path)
    assert len(sequences_of(tmp_path, keep_duplicates=True)["u"]) == 8
    assert len(sequences_of(tmp_path, time="none")["u"]) == 8


def test_a_basket_keeps_its_repeats_and_its_copy_is_dropped(read):
    assert read("user,items,time\nu,A A,1\nu,A A,1\nu,A B,1\n") == {"u": list("AAAB")}


def test_a_bot_is_named_and_does_not_decide_the_masking(log_file):
    bot = pd.DataFrame({"user": "crawler", "item": ["i1", "i2"] * 5000, "time": range(10_000)})
    said, log = [], pd.concat([pd.read_csv(log_file), bot])
    assert ingested(log, Reading(), Filters(), Split(), notify=said.append).masks_seen("auto")
    assert "'crawler' has 8" in " ".join(said)


def test_file_order_is_said_and_a_column_that_may_be_the_order_is_asked_about(saved):
    assert "file order" in notes_of(saved("user,item\nu,A\n"))
    path = saved("user,item,order_number,rating\nu,B,2,5\nu,A,1,5\n")
    with pytest.raises(FarziError, match="one of: order_number, or none"):
        sequences_of(path)
    assert sequences_of(path, time="order_number") == {"u": ["A", "B"]}


def test_long_user_numbers_are_no_times(read):
    with pytest.raises(FarziError, match="may or may not be the time"):
        read("150000001,Chess,play,27.0\n150000001,Go,buy,1.0\n")


def test_a_mostly_empty_user_column_is_asked_about(read):
    with pytest.raises(FarziError, match="anonymous_id"):
        read("anonymous_id,user_id,item\na,,A\na,m,B\nb,,A\n", skip_bad_rows=True)


def test_a_named_field_may_first_appear_late(read):
    rows = [{"user": "v", "items": []}] * 600 + [{"user": "u", "items": [{"id": "A"}]}]
    assert read("\n".join(map(json.dumps, rows)), item="items.id") == {"u": ["A"]}


def test_markers_of_no_id_are_counted_and_lookalikes_are_mentioned(saved, tmp_path):
    saved("item,time\nA,1\n(not set),2\nnull,3\n", "user=u/p.csv")
    saved("item,time\nB,1\n", "user=__HIVE_DEFAULT_PARTITION__/p.csv")
    assert sequences_of(tmp_path) == {"u": ["A", "null"]}
    assert all(text in notes_of(tmp_path) for text in ("(not set): 1", "PARTITION__: 1", "'null'"))
    assert sequences_of(tmp_path, missing="null")["u"] == ["A", "(not set)"]


def test_spaces_around_an_id_are_dropped_in_every_format(read):
    assert read('{"user": "u ", "item": " A "}\n{"user": "u", "item": "A"}') == {"u": ["A", "A"]}
    assert sequences_of(pa.table({"user": [" u"], "item": ["A\t"]})) == {"u": ["A"]}


def test_one_odd_id_does_not_refuse_the_log(read):
    assert read("user,item\nu,array(1)\nv,B\nw,...\n")["u"] == ["array(1)"]


def test_patterns_heed_zones_weeks_and_the_calendar(read):
    zones = timed("2024-01-01 09:00:00 EST", "2024-01-01 12:00:00 UTC")
    assert read(zones, time_format="%F %T %Z") == {"u": ["B", "A"]}
    assert read(timed("2024-W10", "2024-W09"), time_format="%Y-W%W") == {"u": ["B", "A"]}
    with pytest.raises(FarziError, match="line 2: an unreadable time"):
        read(timed("31/02/2024", "01/03/2024"), time_format="%d/%m/%Y")


def test_parquet_as_warehouses_write_it(tmp_path):
    times = pa.array([datetime(9999, 12, 31), datetime(2020, 1, 1)])
    table = pa.table(
        {"user": ["u", "u"], "item": pa.array(["last", "first"], "string_view"), "time": times}
    )
    options = {"write_page_checksum": True, "compression": "none", "write_statistics": False}
    pq.write_table(table, path := tmp_path / "p", use_deprecated_int96_timestamps=True, **options)
    assert sequences_of(path) == sequences_of(table) == {"u": ["first", "last"]}
    path.write_bytes(path.read_bytes().replace(b"first", b"fjrst"))
    with pytest.raises(FarziError, match=r"(?i)checksum"):
        sequences_of(path)


def test_pandas_missing_time_as_an_integer_is_a_bad_row(read):
    with pytest.raises(FarziError, match="line 3: an unreadable time"):
        read(timed(1700000000000000000, -(2**63)))
