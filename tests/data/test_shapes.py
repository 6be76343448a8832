"""Folders, nested records, lists and text in a column."""

import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
import pytest

from farzi import FarziError
from farzi.data.readers.reader import read_corpus
from tests.data.support import CASES, notes_of, sequences_of


@pytest.fixture(params=["jsonl", "parquet", "table"])
def records(request, tmp_path):
    """Gives a case in JSON Lines as it is, as Parquet, or as a table in memory."""

    def records(path):
        table = pyarrow.json.read_json(path)
        pq.write_table(table, tmp_path / "log.parquet")
        return {"jsonl": path, "parquet": tmp_path / "log.parquet", "table": table}[request.param]

    return records


@pytest.mark.parametrize("time", [None, "day", "none"])
def test_partitions_come_in_natural_order(time):
    assert [*sequences_of(CASES / "partitioned", time=time).values()] == [["a", "b", "c"]]


def test_a_folders_key_is_a_column(saved, tmp_path):
    saved("item,time\nB,2\nA,1\n", "user=a%20b/part.csv")
    saved("item,time\nC,1\n", "user=c/part.csv")
    assert sequences_of(tmp_path) == {"a b": ["A", "B"], "c": ["C"]}


def test_folders_of_dates_are_the_time(saved, tmp_path):
    saved("user,item\nu,A\n", "dt=30-09-2024/part.csv")
    saved("user,item\nu,B\n", "dt=02-10-2024/part.csv")
    assert sequences_of(tmp_path) == {"u": ["A", "B"]}


def test_several_folders_make_one_time(saved, tmp_path):
    for item, (year, month) in zip("CAB", [(2024, 1), (2023, 9), (2023, 10)], strict=True):
        saved(f"user,item\nu,{item}\n", f"month={month}/year={year}/part.csv")
    assert sequences_of(tmp_path, time="year+month") == {"u": ["A", "B", "C"]}


def test_numbered_files_come_in_natural_order(saved, tmp_path):
    for item, number in zip("ABC", [2, 9, 10], strict=True):
        saved(f"user,item\nu,{item}\n", f"part-{number}.csv")
    assert sequences_of(tmp_path) == {"u": ["A", "B", "C"]}


def test_a_delta_table_that_removed_a_file_is_refused(saved, tmp_path):
    saved("user,item\nu,A\n", "part-0.csv")
    saved('{"add": {"path": "part-0.csv"}}', f"_delta_log/{0:020}.json")
    assert sequences_of(tmp_path) == {"u": ["A"]}
    saved('{"remove": {"path": "part-0.csv"}}', f"_delta_log/{1:020}.json")
    with pytest.raises(FarziError, match="Delta table"):
        sequences_of(tmp_path)


def test_an_empty_part_is_passed_over():
    assert sequences_of(CASES / "empty-part") == {"u1": ["a", "b"]}


def test_dotted_paths_reach_into_lists_of_records(records):
    data = records(CASES / "nested-events.jsonl")
    found = sequences_of(data, item="events.aid", time="events.ts")
    assert found == sequences_of(data, item="events.aid") == {"0": ["11", "12"], "1": ["12", "13"]}
    with pytest.raises(FarziError, match=r"events\.aid, events\.ts, events\.type"):
        sequences_of(data)


def test_dotted_paths_reach_into_records(records, saved):
    rows = [{"who": {"id": "u"}, "what": {"page": {"id": x}}, "at": -ord(x)} for x in "AB"]
    data = records(saved("\n".join(map(json.dumps, rows))))
    assert sequences_of(data, user="who.id", item="what.page.id", time="at") == {"u": ["B", "A"]}


@pytest.mark.parametrize("name", ['x"); DROP TABLE rows; --', "$.a[0]", "a.b", "it's", "a/b~"])
def test_a_name_is_never_run(records, saved, name):
    line = json.dumps({"user": "u", name: "A", "other": "B"})
    assert sequences_of(records(saved(line, "it's [1]*.jsonl")), item=name) == {"u": ["A"]}


def test_a_column_named_text_is_text(records):
    data = records(CASES / "documents.jsonl")
    assert read_corpus(data)[0].kind == "text"
    assert [*sequences_of(data).values()] == [
        ["the", "cat", "sat", "down"],
        ["a", "dog", "ran", "off,", "barking"],
        ["the", "dog", "sat"],
    ]


def test_text_from_any_column(read, records, saved):
    expected = {"0": ["Yes,", "it", "is"], "1": ["No"]}
    table = 'id,body\n1,"Yes, it\nis"\n2,No\n'
    assert read(table, format="text", item="body") == expected
    assert read(table.replace("body", "text")) == expected
    assert read('text\n"Yes, it is"\nNo\n') == expected
    assert read('{"text": "Yes, it is"}\n{"text": "No"}', format="text") == expected
    lines = saved('{"id": 1, "body": "Yes, it\\nis"}\n{"id": 2, "body": "No"}')
    assert sequences_of(records(lines), format="text", item="body") == expected


def test_a_cell_of_several_ids_names_the_setting_that_splits_it():
    path, columns = CASES / "histories.tsv", {"user": 2, "item": 4, "time": 3}
    assert "list_separator" in notes_of(path, **columns)
    assert sequences_of(path, **columns, list_separator="space")["U11"] == ["N1", "N2", "N3"]


def test_a_history_on_each_of_a_users_rows_is_mentioned(saved):
    assert "several rows" in notes_of(saved("user,history\nu,A B\nu,A B\nv,B C\n"))
    assert "several rows" not in notes_of(saved("user,history\nu,A B\nv,B C\n"))


def test_a_missing_member_of_a_list_is_a_bad_row():
    with pytest.raises(FarziError, match="line 2: no item"):
        sequences_of(CASES / "list-with-none.csv")
    assert sequences_of(CASES / "list-with-none.csv", skip_bad_rows=True)["u3"] == ["jam", "tea"]


@pytest.mark.parametrize(
    ("cell", "items"),
    [
        (str(["a, b", "c|d", "e f", "it's"]), ["a, b", "c|d", "e f", "it's"]),
        (json.dumps(["é", 'say "hi"']), ["é", 'say "hi"']),
        (str(np.array(["a b", "c"])), ["a b", "c"]),
        (str(np.array([7, 1000])), ["7", "1000"]),
        (str([np.int64(7), np.int64(8)]), ["7", "8"]),
        (str([np.str_("a"), np.str_("b")]), ["a", "b"]),
        (str((7, 8)), ["7", "8"]),
        ("{7,8}", ["7", "8"]),
        ("Toy Story|Heat, The", ["Toy Story", "Heat, The"]),
    ],
)
def test_a_list_has_one_syntax(read, cell, items):
    assert read(pd.DataFrame({"user": ["u"], "items": [cell]}).to_csv(index=False)) == {"u": items}


def test_recboles_header_declares_a_list(read):
    assert read("user_id:token\titem_id:token_seq\n1\t5 6 7\n") == {"1": ["5", "6", "7"]}


def test_what_python_printed_is_not_taken_for_ids(read):
    with pytest.raises(FarziError, match=r"shortened with '\.\.\.'"):
        sequences_of(CASES / "shortened-array.csv")
    with pytest.raises(FarziError, match="shortened"):
        read('user,items\nu,"[1, 2, 3..."\n')
    with pytest.raises(FarziError, match=r"np\.int64\(5\)"):
        read("user,item\nu,np.int64(5)\n")


def test_a_number_in_json_is_one_id_however_it_is_written():
    assert sequences_of(CASES / "json-numbers.jsonl") == {"1": ["5", "5", "6"]}


def test_uuids_and_decimals_are_read_as_their_text(tmp_path):
    user, items = uuid.UUID(int=7), [Decimal("1.000000000"), Decimal("20.000000000")]
    table = pa.table({"user": pa.array([user.bytes] * 2, pa.uuid()), "item": items})
    pq.write_table(table, tmp_path / "log.parquet")
    frame = pd.DataFrame({"user": [user] * 2, "item": items})
    for data in table, frame, tmp_path / "log.parquet":
        assert sequences_of(data) == {str(user): ["1", "20"]}


def test_a_python_list_of_lists():
    assert sequences_of([[5, 3], ("a", 3), np.array([3])]) == {
        "0": ["5", "3"],
        "1": ["a", "3"],
        "2": ["3"],
    }


def test_a_user_that_may_be_nobody_is_mentioned(saved):
    path = saved("user,item\nNA,A\nNA,B\nNA,C\nu,A\n")
    assert sequences_of(path)["NA"] == ["A", "B", "C"]
    assert "'NA'" in notes_of(path)
