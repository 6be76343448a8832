"""A summary takes in new events with no old one, and each of them once."""

import json
import lzma
import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file

import farzi
from farzi.data.pending import admitted
from tests.conftest import later_week
from tests.test_cli import run

FORMATS = Path(__file__).parent / "formats"
QUICK = {"teacher_steps": 80, "teacher_count": 1, "workers": 1}
update = partial(farzi.update, **QUICK, recipe=farzi.StudentRecipe(steps=60))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def on_the_ring(summary, first, items):
    """The targets' mean probability for the next three items, after inputs of one ring."""
    ids = torch.tensor([int(item[1:]) for item in summary.vocabulary]) - first
    inside, inputs = (ids >= 0) & (ids < items), ids[summary.tokens]
    near = ((ids - inputs[..., None] - 1) % items < 3) & inside
    return float((summary.distributions() * near).sum(dim=2)[inside[summary.tokens]].mean())


def test_a_chain_keeps_what_only_the_first_summary_knew_and_learns_the_new(summary, empty_cache):
    new = summary
    for week in 1, 2, 3:
        farzi.save_summary(new, "old")
        new = update("old", later_week("new.csv", week, items=20, first=100), teacher_steps=150)
    assert new.vocabulary == [*summary.vocabulary, *(f"i{n}" for n in range(100, 120))]
    assert min(on_the_ring(new, 0, 60), on_the_ring(new, 100, 20)) > 0.9 * on_the_ring(
        summary, 0, 60
    )
    lineage = new.manifest.lineage
    assert [(x.new_items, x.left_items, x.worse) for x in lineage] == [
        (20, 0, False),
        *[(0, 0, False)] * 2,
    ]
    assert lineage[0].before == 0 and lineage[0].after > 60
    assert lineage[0].parent == summary.manifest.data_hash
    assert lineage[1].bytes == pytest.approx(Path("old").stat().st_size, abs=16)


def test_validation_lets_the_past_fade_only_where_it_misleads(summary):
    """From one event, a model cannot tell whether to walk the old way or the new."""
    source = {**summary.source, "events": 20_000}
    summary = replace(summary, provenance={**summary.provenance, "source": source})
    usual = pd.read_csv(later_week("new.csv", 1, users=1200))
    usual = usual[usual.groupby("user").cumcount() < 2 + usual.user.str.endswith("0")]
    backwards = usual.assign(item="i" + (59 - usual["item"].str[1:].astype(int)).astype(str))
    changed, same = (
        update(summary, x, teacher_count=3, teacher_steps=200) for x in (backwards, usual)
    )
    assert changed.manifest.lineage[0].half_life in (1, 3)
    assert same.manifest.lineage[0].half_life is None
    assert changed.manifest.memory.events < same.manifest.memory.events


@pytest.mark.parametrize("top", [None, 8])
def test_items_that_are_long_unused_leave(summary, top):
    new, sizes = summary.sparse(top) if top else summary, []
    for week in 1, 2, 3:
        new = update(new, later_week("new.csv", week, items=30), half_life=0.5, teacher_steps=40)
        sizes.append(len(new.vocabulary))
    assert sizes == [60, 60, 30] and new.manifest.lineage[-1].left_items == 30
    assert on_the_ring(new, 0, 30) > 0.5


def test_an_id_comes_in_with_its_second_user_and_is_not_stored_before(summary):
    def with_secret(week, user):
        table = pd.read_csv(later_week("new.csv", week))
        table.loc[table.user == f"w{week}u0", "user"] = user
        table.loc[0, "item"] = "secret-id"
        return table

    new = summary
    for week, user in (1, "ann"), (2, "ann"), (3, "bob"):
        farzi.save_summary(new := update(new, with_secret(week, user), teacher_steps=5), "s")
        text = b"".join(lzma.decompress(load_file("s")[x]) for x in ("vocabulary", "provenance"))
        assert (b"secret-id" in text) == ("secret-id" in new.vocabulary) == (user == "bob")
        assert b"ann" not in text


def test_hashes_of_rare_ids_are_bounded_and_shut_no_id_out_for_ever():
    stored, found = "", set()
    for turn in range(60):
        uses = [("steady", f"u{turn}"), *((f"once {turn} {n}", "u") for n in range(30))]
        new, stored = admitted(stored, uses, 2, 12, 10, turn)
        found |= new
        assert len(stored) <= 2 * 7 * 10
    assert found == {"steady"}


def test_the_same_events_twice_or_out_of_order_are_refused(summary, log_file):
    second = pd.read_csv(later_week("2.csv", 2))
    new = update(summary, second, teacher_steps=5)
    for data, message in [
        (log_file, "taken in the events"),
        (second.sample(frac=1, random_state=0), "taken in the events"),
        (second[:900], "out of order or were taken in"),
        (later_week("1.csv", 1), "out of order"),
    ]:
        with pytest.raises(farzi.FarziError, match=message):
            update(new, data, progress=lambda _: pytest.fail("started"))
    assert len(update(new, "1.csv", half_life=math.inf, teacher_steps=5).manifest.lineage) == 2


def test_an_export_that_overlaps_the_last_counts_once(summary, log_file):
    week = pd.read_csv(later_week("1.csv", 1))
    both, alone = (
        update(summary, x, teacher_steps=5)
        for x in (pd.concat([pd.read_csv(log_file), week]), week)
    )
    assert both.manifest.lineage[0].events == pytest.approx(alone.manifest.lineage[0].events, abs=5)


def test_with_no_times_the_cache_tells_an_overlap(log_file):
    untimed = pd.read_csv(log_file).drop(columns="time")
    old = farzi.distill(untimed, "9x5", method="soft-label", **QUICK)
    with pytest.raises(farzi.FarziError, match="Give only the new ones"):
        update(old, pd.concat([untimed, pd.read_csv(later_week("1.csv", 1)).drop(columns="time")]))


def test_the_command_leaves_the_old_file_and_exits_with_3_where_it_does_worse(summary):
    farzi.save_summary(summary, "old")
    before = Path("old").read_bytes()
    words = ["update", "old", later_week("1.csv", 1), "--workers", 1]
    assert run(*words, "--out", "old").exit_code == 2
    good = run(*words, "--out", "new", "--teacher-steps", 80, "--json")
    assert good.exit_code == 0 and json.loads(good.stdout)["updates"] == 1
    bad = run(*words, "--out", "new", "--teacher-steps", 1)
    assert bad.exit_code == 3 and "does worse" in bad.stderr
    assert (
        farzi.load_summary("new").manifest.lineage[0].worse and Path("old").read_bytes() == before
    )
    assert "new_items" in run("inspect", "new").stdout
    assert run("evaluate", "new", "--data", "1.csv", "--workers", 1).exit_code == 0


@pytest.mark.parametrize("release", ["f9d8f94", "d53e567"])
def test_a_released_summary_is_updated_and_loses_what_gave_users_away(release):
    path = FORMATS / f"summary-1-by-{release}.safetensors"
    table = pd.read_csv(FORMATS / "source.csv")
    with pytest.raises(farzi.FarziError, match="own source"):
        update(path, FORMATS / "source.csv")
    user, _, time = table.columns
    later = table.assign(
        **{user: "new" + table[user].astype(str), time: 10**9 * 2 - table[time] % 10**6}
    )
    new = update(path, later, teacher_steps=5)
    assert new.vocabulary == sorted(farzi.load_summary(path).vocabulary)
    assert "sketch" not in json.dumps(new.provenance) and new.manifest.filters.min_users == 2


def test_text_takes_in_new_words():
    sentences = [
        f"the {a} {b} the {c}"
        for a in ("cat", "dog", "owl")
        for b in ("sees", "hears")
        for c in ("fox", "hen")
    ]
    Path("old.txt").write_text("\n".join(sentences * 9))
    Path("new.txt").write_text(
        "\n".join([f"a wolf {x[4:]}" for x in sentences[::-1]] * 9 + ["a rare word"])
    )
    old = farzi.distill(
        "old.txt", "20x6", method="soft-label", reading=farzi.Reading("text"), **QUICK
    )
    new = update(old, "new.txt")
    assert new.token_names() == [*old.token_names(), "a", "wolf", "<unknown>"]
    after = new.distributions()[new.tokens == new.vocabulary.index("a")].mean(dim=0)
    assert new.vocabulary[after.argmax()] == "wolf"


def test_purge_empties_the_cache(summary, empty_cache):
    update(summary, later_week("1.csv", 1), teacher_steps=5)
    assert len([*empty_cache.parent.glob("*/*")]) >= 2
    assert run("purge").exit_code == 0 and not [*empty_cache.parent.glob("*/*")]
