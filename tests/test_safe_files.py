"""Nothing of the user's is replaced, nothing damaged is used, and no mistake is a traceback."""

import os
import pwd
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import farzi
from farzi.runtime import snapshots
from farzi.runtime.files import atomic

QUICK = {"method": "soft-label", "teacher_count": 1, "teacher_steps": 5, "workers": 1}
RIDGE = farzi.RidgeSet(np.eye(2), np.eye(2), 0.0, np.arange(2), farzi.FeatureSettings(), 0)
OWN = {
    "log.csv": "user,item\nu,A\n",
    "rows.csv": "row,prefix,target\n1,A,B\n",
    "shop.inter": "session_id:token\titem_id_list:token_seq\titem_id:token\n0\t7\t1\n",
    "texts.jsonl": '{"text": "mine"}\n',
    "log.parquet": "PAR1",
}


@pytest.fixture
def words(summary):
    return replace(
        summary, vocabulary=[*summary.vocabulary[:-1], None], special_tokens={"boundary": 59}
    )


@pytest.mark.parametrize("name", OWN)
def test_no_writer_replaces_a_users_file_and_each_replaces_its_own(words, tmp_path, name):
    (path := tmp_path / name).write_text(OWN[name])
    writers = [
        lambda: farzi.export(words, path, rows=5),
        lambda: farzi.save_summary(words, path),
        lambda: RIDGE.save(path),
    ]
    for write in writers:
        with pytest.raises(farzi.FarziError, match="exists"):
            write()
    assert path.read_text() == OWN[name]
    for write in writers:
        path.unlink()
        write()
        path.chmod(0o600)
        write()
        assert path.stat().st_mode & 0o777 == 0o600


def test_a_summary_that_could_not_be_loaded_is_not_saved(summary, tmp_path):
    with pytest.raises(farzi.FarziError, match="not finite"):
        farzi.save_summary(
            replace(summary, latent=summary.latent * torch.nan, decoder=summary.decoder),
            tmp_path / "s",
        )
    with pytest.raises(farzi.FarziError, match="an id twice"):
        farzi.save_summary(replace(summary, vocabulary=["a"] * 60), tmp_path / "s")
    assert not [*tmp_path.iterdir()]


def test_no_changed_byte_goes_unseen(summary, tmp_path):
    farzi.save_summary(summary, path := tmp_path / "s")
    whole, random = path.read_bytes(), np.random.default_rng(0)
    for place in [*random.integers(3000, size=60), *random.integers(len(whole), size=40)]:
        if place not in range(start := whole.index(b"checksum"), start + 8):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
            with pytest.raises(farzi.FarziError):
                farzi.load_summary(path)


def test_a_zeroed_cache_entry_is_not_used(tmp_path):
    cache = snapshots.Cache(tmp_path)
    cache.save("a", [torch.ones(100)])
    assert cache.load("a")[0].sum() == 100
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-40] + bytes(40))
    assert cache.load("a") is None


def test_what_a_killed_writer_left_is_removed_and_a_living_ones_is_not(tmp_path):
    code = "from farzi.runtime.files import *\nwith atomic(Path('x')): os._exit(0)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert len([*tmp_path.iterdir()]) == 1
    with atomic(tmp_path / "x") as slow:
        with atomic(tmp_path / "x") as quick:
            quick.write_text("quick")
        slow.write_text("slow")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["slow"]


def test_work_goes_on_with_no_home_and_no_room_for_snapshots(log_file, tmp_path, monkeypatch):
    for name in ("XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    (tmp_path / "file").touch()
    with pytest.warns(match="Cannot save work in progress"):
        assert farzi.distill(log_file, "4x8", **QUICK, snapshots=tmp_path / "file").events == 32


@pytest.mark.parametrize(
    "change",
    [
        {"teachers": ["fmlp"]},
        {"teacher_weights": 3},
        {"brought_teachers": True},
        {"reading": "csv"},
        {"source": {"events": "9"}},
        {"split": {"cut": "half"}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_edited_provenance_is_named(summary, log_file, change):
    with pytest.raises(farzi.FarziError, match="provenance"):
        farzi.audit(replace(summary, provenance=summary.provenance | change), log_file)


def test_slips_get_a_message(summary, log_file, tmp_path):
    for slip in (
        lambda: farzi.save_summary(summary, tmp_path),
        lambda: farzi.save_summary(tmp_path / "s", summary),
        lambda: farzi.save_summary(replace(summary, provenance={"x": object()}), tmp_path / "s"),
        lambda: farzi.export(summary, tmp_path / f"{'n' * 260}.csv"),
        lambda: farzi.SummaryDataset(summary, dict.fromkeys(summary.vocabulary, 2**63)),
        lambda: farzi.distill(log_file, seed=10**20),
    ):
        with pytest.raises(farzi.FarziError):
            slip()
    farzi.save_summary(replace(summary, provenance={"run": np.int64(3)}), tmp_path / "s")
    assert farzi.load_summary(tmp_path / "s").provenance == {"run": 3}
    assert farzi.export(summary, tmp_path / os.fsdecode(b"caf\xe9.csv"), rows=5) == 5


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    RIDGE.save("~/set.npz")
    assert (tmp_path / "set.npz").exists() and farzi.RidgeSet.load("~/set.npz").seed == 0


def test_a_sliced_table_trains_whole_and_nothing_beside_it(summary):
    memory, model = (
        torch.randn(120, 8),
        torch.nn.Sequential(torch.nn.Embedding(60, 8), torch.nn.Linear(8, 60)),
    )
    before, model[0].weight = memory.clone(), torch.nn.Parameter(memory[::2])
    farzi.train(model, summary, recipe=replace(summary.recipe, steps=5))
    assert torch.equal(memory[1::2], before[1::2]) and (memory[::2] != before[::2]).all()
