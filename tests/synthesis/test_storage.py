import json
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import farzi
from farzi.data.store import load_dataset
from farzi.files import atomic, to_json
from farzi.training.fitting import Trajectory

FORMATS = Path(__file__).parents[1] / "formats"
STORED = FORMATS / "summary-1-labelled.safetensors"


def metadata_of(path):
    with safe_open(path, "pt") as file:
        return file.metadata()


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
    teacher = Trajectory.load(FORMATS / "trajectory-1.safetensors", torch.device("cpu"))
    assert (
        teacher.steps,
        teacher.model().load_state_dict(teacher.checkpoints[1]).missing_keys,
    ) == ([0, 2], [])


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
