import json
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import farzi
from farzi.data.store import load_dataset
from farzi.runtime.devices import CPU
from farzi.runtime.files import atomic, to_json
from farzi.summary import storage
from farzi.training.fitting import Trajectory
from tests.support import factory_of

FORMATS = Path(__file__).parent / "formats"
STORED = FORMATS / "summary-1-labelled.safetensors"


def metadata_of(path):
    with safe_open(path, "pt") as file:
        return {key: value for key, value in file.metadata().items() if key != "checksum"}


@pytest.mark.parametrize("form", ["tied", "labelled"])
def test_a_version_1_summary_opens_whole_and_is_written_the_same(form, tmp_path):
    path = FORMATS / f"summary-1-{form}.safetensors"
    summary = farzi.load_summary(path)
    assert (summary.form, summary.vocabulary, summary.special_tokens) == (
        form,
        ["007", "é", None],
        {"boundary": 2},
    )
    assert (summary.recipe.steps, summary.lengths.tolist(), summary.provenance) == (
        7,
        [2, 1],
        {"dataset": "toy"},
    )
    torch.testing.assert_close(
        summary.distributions()[0, 1], torch.tensor([0.0, 0.5, 1.0]).softmax(dim=0)
    )
    farzi.save_summary(summary, tmp_path / "again")
    torch.testing.assert_close(load_file(tmp_path / "again"), load_file(path))
    assert metadata_of(tmp_path / "again") == metadata_of(path)


def test_a_version_1_dataset_and_trajectory_open():
    dataset = load_dataset(FORMATS / "dataset-1")
    assert (
        dataset.digest == json.loads((FORMATS / "dataset-1" / "dataset.json").read_text())["hash"]
    )
    assert (dataset.corpus.ids, dataset.corpus.tokens.tolist()) == (["u", "v"], [0, 1, 2, 0, 2, 1])
    teacher = Trajectory.load(FORMATS / "trajectory-1.safetensors")
    factory = factory_of(teacher.architecture, dataset.vocabulary_size, teacher.context)
    assert teacher.steps == [0, 2]
    torch.testing.assert_close(teacher.model(factory, CPU).state_dict(), teacher.checkpoints[1])


@pytest.mark.parametrize(
    ("tensors", "metadata", "message"),
    [
        ({}, {"format_version": "99"}, "Upgrade"),
        ({}, {"format_version": None}, "no format_version"),
        ({}, {"requires": '["holograms"]'}, "holograms"),
        ({}, {"form": "other"}, "form"),
        ({}, {"vocabulary": '["a"]'}, "vocabulary"),
        ({}, {"recipe": "{"}, "recipe"),
        ({}, {"temperature": "0"}, "temperature"),
        ({"tokens": None}, {}, "tokens"),
        ({"tokens": torch.full((2, 2), 3)}, {}, "tokens"),
        ({"lengths": torch.tensor([3, 1])}, {}, "lengths"),
        ({"decoder": torch.ones(2, 3)}, {}, "does not fit"),
        ({"latent": torch.full((2, 2, 1), torch.nan)}, {}, "not finite"),
        (
            {"latent": torch.full((2, 2, 1), 1e30), "decoder": torch.full((1, 3), 1e30)},
            {},
            "overflows",
        ),
        ({}, {"recipe": '{"context": 2.5}'}, "context must be a whole number"),
        ({}, {"recipe": "[]"}, "recipe"),
        ({}, {"vocabulary": '["a", {}, "c"]'}, "vocabulary"),
        ({}, {"special_tokens": '{"boundary": 3}'}, "special_tokens"),
        ({}, {"provenance": "7"}, "provenance"),
        ({}, {"temperature": '"hot"'}, "temperature"),
    ],
)
def test_a_damaged_summary_names_its_fault(tmp_path, tensors, metadata, message):
    parts = {**load_file(STORED), **tensors}, {**metadata_of(STORED), **metadata}
    tensors, metadata = (
        {key: value for key, value in part.items() if value is not None} for part in parts
    )
    save_file(tensors, tmp_path / "bad", metadata)
    with pytest.raises(farzi.FarziError, match=f"bad .*{message}"):
        farzi.load_summary(tmp_path / "bad")


def test_an_edited_summary_that_still_makes_sense_works_everywhere(summary, log_file, tmp_path):
    farzi.save_summary(summary.to("cpu", torch.float32), tmp_path / "s")
    tensors, metadata = load_file(tmp_path / "s"), metadata_of(tmp_path / "s")
    tensors.update({name: tensors[name].double() for name in ("latent", "decoder")})
    tensors.update({name: tensors[name].to(torch.uint16) for name in ("tokens", "lengths")})
    provenance = json.loads(metadata["provenance"])
    provenance["teacher_recipe"].update(steps=5, warm_up=3)
    del provenance["data_hash"]
    recipe = {**json.loads(metadata["recipe"]), "steps": 5.0}
    metadata.update(provenance=json.dumps(provenance), recipe=json.dumps(recipe))
    save_file(tensors, path := tmp_path / "edited", metadata)
    torch.testing.assert_close(farzi.SummaryDataset(path)[0], farzi.SummaryDataset(summary)[0])
    assert "no data hash" in farzi.evaluate(path, log_file, workers=1)["verdict"]

    save_file(tensors, path, {**metadata, "vocabulary": json.dumps([*range(60)])})
    assert farzi.load_summary(path).vocabulary[:2] == ["0", "1"]
    assert farzi.export(path, tmp_path / "rows.csv", rows=10) == 10


def test_saving_twice_gives_the_same_bytes(summary, tmp_path):
    for number in range(4):
        farzi.save_summary(summary, tmp_path / str(number))
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1


def test_ids_too_long_for_the_header_are_stored_in_a_tensor(tmp_path):
    ids = [f"https://shop.example/é/{number:0500}" for number in range(200_000)]
    summary = farzi.Summary(
        torch.ones(1, 2, 1), torch.ones(1, len(ids)), torch.tensor([2]), None, 1.0, ids
    )
    farzi.save_summary(summary, tmp_path / "s")
    assert metadata_of(tmp_path / "s")["requires"] == '["vocabulary-tensor"]'
    assert farzi.load_summary(tmp_path / "s").vocabulary == ids


def test_a_stored_summary_with_its_vocabulary_in_a_tensor_opens(tmp_path, monkeypatch):
    path = FORMATS / "summary-1-vocabulary-tensor.safetensors"
    summary = farzi.load_summary(path)
    assert summary.vocabulary == ["007", "é", None]
    monkeypatch.setattr(storage, "_HEADER_BYTES", 0)
    farzi.save_summary(summary, tmp_path / "again")
    assert metadata_of(tmp_path / "again") == metadata_of(path)
    torch.testing.assert_close(load_file(tmp_path / "again"), load_file(path))


def test_eight_bit_factors_are_small_close_and_stored_exactly(tmp_path, monkeypatch):
    torch.manual_seed(0)
    latent, decoder, tokens = torch.randn(100, 25, 32), torch.randn(32, 1000) / 4, torch.arange(25)
    ids = [*map(str, range(1000))]
    whole = farzi.Summary(latent, decoder, torch.full((100,), 25), tokens.repeat(100, 1), 2.0, ids)
    farzi.save_summary(small := whole.to("cpu", torch.int8), path := tmp_path / "s")
    assert path.stat().st_size == storage.file_bytes(small) < storage.file_bytes(whole) / 3
    loaded = farzi.load_summary(path)
    assert loaded.digest() == small.digest()
    assert (loaded.distributions() - whole.distributions()).abs().sum(dim=-1).max() < 0.02
    farzi.save_summary(loaded, tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()

    stored = load_file(path)
    assert stored["latent"].dtype == stored["decoder"].dtype == torch.int8
    assert torch.equal(stored["latent"] * stored["latent_scale"], loaded.latent)
    monkeypatch.setattr(storage, "KNOWN_FEATURES", frozenset())
    with pytest.raises(farzi.FarziError, match="int8-factors"):
        farzi.load_summary(path)


def test_a_stored_summary_in_eight_bits_opens_and_a_damaged_one_is_named(tmp_path):
    path = FORMATS / "summary-1-int8-factors.safetensors"
    wanted = farzi.load_summary(STORED).distributions()
    torch.testing.assert_close(farzi.load_summary(path).distributions(), wanted, atol=0.01, rtol=0)
    save_file({**load_file(path), "latent_scale": torch.ones(5)}, tmp_path / "s", metadata_of(path))
    with pytest.raises(farzi.FarziError, match="do not fit their scales"):
        farzi.load_summary(tmp_path / "s")


def test_a_truncated_summary(tmp_path):
    (tmp_path / "cut").write_bytes(STORED.read_bytes()[:-5])
    with pytest.raises(farzi.FarziError, match="damaged"):
        farzi.load_summary(tmp_path / "cut")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(farzi.FarziError, match="No space"), atomic(tmp_path / "file") as temporary:
        temporary.write_text("half")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_json_is_strict_and_gives_a_reason():
    assert json.loads(to_json({"mrr": float("nan")})) == {
        "mrr": None,
        "null_reasons": {"mrr": "not finite (nan)"},
    }
