"""Choosing events by their columns, and leaving users out."""

import pandas as pd
import pytest

import farzi
from farzi import FarziError, Reading
from farzi.data.readers.reader import read_corpus

TABLE = pd.DataFrame(
    {
        "user": [7, 7, 7, 8, 8, 9],
        "item": [*"ABCDEF"],
        "time": range(1_700_000_000, 1_700_000_006),
        "Event Type": ["click", "buy", "a=b", "click", None, "click"],
        "paid": [True, True, False, False, True, True],
    }
)
WRITERS = {
    "csv": lambda path: TABLE.to_csv(path, index=False),
    "parquet": TABLE.to_parquet,
    "jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
}


def items(data, **reading):
    corpus, _ = read_corpus(data, Reading(**reading))
    return "".join(corpus.vocabulary[token] for token in corpus.tokens)


@pytest.mark.parametrize("kind", WRITERS)
def test_where_and_excluded_users_choose_alike_in_each_format(kind, tmp_path):
    WRITERS[kind](path := tmp_path / f"log.{kind}")
    assert items(path, where="event_type=click") == "ADF"
    assert items(path, where=["Event Type=a=b", "Event Type = buy"]) == "BC"
    assert items(path, where=["event_type=click", "user=9"]) == "F"
    (gone := tmp_path / "gone.csv").write_bytes('user\r\n"7"\r\n 9 \r\n\r\n'.encode("utf-16"))
    assert items(path, exclude_users=gone) == "DE"
    with pytest.raises(FarziError, match="No row"):
        items(path, where="event_type=Click")


def test_what_cannot_be_chosen_is_refused(tmp_path):
    (lines := tmp_path / "lines").write_text("a1 b1 c1\nb1 c1 d1 e1 f1\n")
    (wide := tmp_path / "wide").write_text("7,2024-01-01\n")
    for data, reading, message in [
        (TABLE, {"where": "kind=click"}, "no single column 'kind' for where"),
        (TABLE, {"where": "click"}, "COLUMN=VALUE"),
        (TABLE, {"exclude_users": wide}, "several fields"),
        (TABLE, {"exclude_users": tmp_path / "none"}, "not a file"),
        (lines, {"where": "a=b"}, "has no columns"),
        (lines, {"exclude_users": lines}, "names no users"),
    ]:
        with pytest.raises(FarziError, match=message):
            items(data, **reading)


def test_a_summary_keeps_no_list_of_users_and_asks_for_it_again(log_file, tmp_path):
    (gone := tmp_path / "erased.txt").write_text("u1\nu2\n")
    options = {"method": "soft-label", "teacher_count": 1, "teacher_steps": 5, "workers": 1}
    summary = farzi.distill(log_file, "4x5", reading=Reading(exclude_users=gone), **options)
    assert summary.source["sequences"] == 118 and "erased" not in str(summary.provenance)
    with pytest.raises(FarziError, match="Give their list again"):
        farzi.update(summary, log_file)
