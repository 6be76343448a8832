"""The coded encoding: small, exact on every machine, and safe to open."""

import json
import lzma
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import farzi
from farzi.summary.storage import file_bytes
from tests import coded_reader
from tests.test_cli import run

FORMATS = Path(__file__).parent / "formats"


def made_up(sequences=300, length=7, tokens=200, rank=12, tied=False, temperature=1.0):
    """Targets that follow their inputs, as teachers' do."""
    random = torch.Generator().manual_seed(0)
    decoder = torch.randn(rank, tokens, generator=random) * 0.9 ** torch.arange(rank)[:, None]
    inputs = torch.randint(tokens, (sequences, length), generator=random)
    latent = decoder.T[inputs] + 0.2 * torch.randn(sequences, length, rank, generator=random)
    ids, lengths = [f"item-{n}" for n in range(tokens)], torch.full((sequences,), length)
    recipe = farzi.Recipe(context=3)
    return farzi.Summary(
        latent, decoder, lengths, None if tied else inputs, temperature, ids, recipe=recipe
    )


def divergence(plain, coded):
    wanted, found = (each.distributions().double() + 1e-30 for each in (plain, coded))
    return float((wanted * (wanted / found).log()).sum(dim=2).mean())


KINDS = {
    "labelled": made_up,
    "tied": lambda: made_up(tied=True, temperature=2.0),
    "sparse": lambda: made_up().sparse(9),
    "one position": lambda: made_up(1, 1, 2, 1),
    "more rank than tokens": lambda: made_up(9, 4, 3, 20),
    "uniform": lambda: replace(made_up(), targets=made_up().factors.rearranged(torch.zeros_like)),
}


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_the_summary_in_memory_is_the_one_that_its_file_gives_back(make, tmp_path):
    plain = make()
    coded, path = farzi.compress(plain), tmp_path / "s"
    farzi.save_summary(coded, path)
    loaded, written = farzi.load_summary(path), path.read_bytes()
    assert loaded.digest() == coded.digest() == farzi.compress(loaded).digest()
    assert loaded.vocabulary == plain.vocabulary and torch.equal(loaded.lengths, plain.lengths)
    assert plain.tokens is None or torch.equal(loaded.tokens, plain.tokens)
    assert divergence(plain, loaded) < 0.04
    farzi.save_summary(loaded, path)
    assert path.read_bytes() == written and len(written) == file_bytes(coded)


def test_it_is_small_and_uses_the_distortion_that_it_is_allowed():
    plain = made_up(1000)
    assert file_bytes(coded := farzi.compress(plain)) < file_bytes(plain) / 10
    assert 0.001 < divergence(plain, coded) < 0.01
    assert file_bytes(farzi.compress(plain.sparse(30))) < file_bytes(plain.sparse(30)) / 4


def test_a_changed_summary_is_not_saved_as_it_was(tmp_path):
    coded = farzi.compress(made_up())
    coded.latent[0, 0] += 1
    for changed in coded, replace(farzi.compress(made_up()), tokens=made_up().tokens.flip(0)):
        farzi.save_summary(changed, tmp_path / "s")
        assert farzi.load_summary(tmp_path / "s").digest() == changed.digest()


def test_a_summary_of_next_to_no_information_is_padded_and_still_opens(tmp_path):
    shape = 30_000, 4
    parts = (
        torch.ones(*shape, 20),
        torch.eye(20, 2),
        torch.full(shape[:1], 4),
        torch.zeros(shape).long(),
    )
    farzi.save_summary(farzi.compress(farzi.Summary(*parts, vocabulary=["a", "b"])), tmp_path / "s")
    assert "padding" in load_file(tmp_path / "s")
    assert farzi.load_summary(tmp_path / "s").events == 120_000


@pytest.mark.parametrize("name", ["coded", "coded-sparse"])
def test_a_stored_file_gives_its_expected_values_bit_for_bit(name):
    summary = farzi.load_summary(FORMATS / f"summary-1-{name}.safetensors")
    expected = load_file(FORMATS / "expected" / f"{name}.safetensors")
    found = summary.targets.tensors() | {"tokens": summary.tokens}
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["labelled", "tied"])
def test_the_formats_page_is_enough_to_write_a_reader(kind, tmp_path):
    farzi.save_summary(coded := farzi.compress(KINDS[kind]()), tmp_path / "s")
    vocabulary, _, latent, decoder = coded_reader.read(tmp_path / "s")
    assert vocabulary == coded.vocabulary
    assert np.array_equal(latent, coded.latent) and np.array_equal(decoder, coded.decoder)
    assert len(Path(coded_reader.__file__).read_text().splitlines()) < 60


def nodes(tree):
    """Every place in nested JSON."""
    for key in tree if isinstance(tree, dict) else range(min(len(tree), 2)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from nodes(tree[key])


@pytest.mark.parametrize("name", ["coded", "coded-sparse"])
def test_a_hostile_file_is_refused_or_whole_and_takes_little_memory(name, tmp_path):
    """It has no checksum, as its maker would see to that."""
    source = FORMATS / f"summary-1-{name}.safetensors"
    path = tmp_path / "s"
    random = np.random.default_rng(0)
    metadata, refused = safe_open(source, "pt").metadata(), 0
    del metadata["checksum"]
    odd = [
        None,
        -1,
        0,
        1,
        255,
        10**6,
        10**9,
        10**30,
        1e308,
        float("nan"),
        "9",
        [],
        [[]],
        {},
        [0] * 999,
    ]
    bomb = lzma.compress(b"[" + b" " * 200_000_000, preset=0)
    tracemalloc.start()
    for turn in range(500):
        tensors = {key: value.numpy().tobytes() for key, value in load_file(source).items()}
        part = random.choice(sorted(tensors))
        if turn % 4:
            tables = json.loads(lzma.decompress(tensors["tables"]))
            places = [*nodes(tables)]
            owner, key = places[random.integers(len(places))]
            owner[key] = odd[random.integers(len(odd))]
            tensors["tables"] = lzma.compress(json.dumps(tables).encode(), preset=0)
        else:
            cut = random.integers(len(tensors[part]) + 1)
            ends = [b"", bytes(4), random.bytes(1) + tensors[part][cut + 1 :]]
            tensors[part] = bomb if turn % 100 == 0 else tensors[part][:cut] + ends[turn % 3]
        as_tensors = {
            key: torch.tensor([*data], dtype=torch.uint8) for key, data in tensors.items()
        }
        save_file(as_tensors, path, metadata)
        try:
            assert farzi.load_summary(path).distributions().isfinite().all()
        except farzi.FarziError:
            refused += 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert refused > 400 and peak < 100_000_000


LIGHT = """
import sys, torch, torch._dynamo, numpy, safetensors.torch, constriction
before = {name.partition(".")[0] for name in sys.modules}
import farzi
summary = farzi.load_summary(sys.argv[1])
numbering, count = {id: n for n, id in enumerate(summary.vocabulary)}, len(summary.vocabulary)
model = torch.nn.Sequential(torch.nn.Embedding(count, 4), torch.nn.Linear(4, count))
farzi.train(model, summary, numbering, recipe=farzi.Recipe(2))
next(iter(farzi.SummaryDataset(summary, numbering, length=9).loader()))
print(*{name.partition(".")[0] for name in sys.modules} - before - sys.stdlib_module_names)
"""


def test_loading_and_training_import_no_other_library():
    command = [sys.executable, "-c", LIGHT, FORMATS / "summary-1-coded.safetensors"]
    assert subprocess.check_output(command, text=True).split() == ["farzi"]


@pytest.mark.parametrize(
    "name", ["coded", "coded-sparse", "tied", "by-d53e567", "vocabulary-tensor"]
)
def test_inspect_accounts_for_every_byte(name):
    path = FORMATS / f"summary-1-{name}.safetensors"
    found, shown = json.loads(run("inspect", path, "--json").stdout), run("inspect", path).stdout
    assert sum(found["parts"].values()) == found["bytes"] == path.stat().st_size
    assert min(found["parts"].values()) >= 0 and set(load_file(path)) < set(found["parts"])
    assert found["vocabulary"] == farzi.load_summary(path).vocabulary
    assert all(key in shown for key in [*found["parts"], *found["provenance"]])
    assert " ".join(found["samples"][0]["inputs"]) in shown and "NOT WRITTEN" not in shown
    assert ("earlier release" in shown) >= (name == "by-d53e567")


def test_inspect_shows_what_someone_else_put_in_a_file(tmp_path):
    source = FORMATS / "summary-1-coded.safetensors"
    metadata = safe_open(source, "pt").metadata() | {"note": "secret\x1b[2J"}
    del metadata["checksum"]
    save_file(load_file(source) | {"extra": torch.zeros(9)}, tmp_path / "s", metadata)
    shown = run("inspect", tmp_path / "s").stdout
    assert "36  NOT WRITTEN" in shown and "secret" in shown and "\x1b" not in shown
