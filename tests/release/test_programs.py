"""Programs written against release f9d8f94, with its public names alone.

They give the size and the candidates, whose defaults may improve.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from typer.testing import CliRunner

import farzi
from farzi.cli.main import app
from farzi.engine.adjoints import Checkpointed, Reversed, Unrolled

FORMATS = Path(__file__).parents[1] / "formats"
RANKING = ["hr_at_10", "hr_at_100", "ndcg_at_10", "ndcg_at_100", "mrr", "auc", "cross_entropy"]
EVALUATION = {
    *("metrics", "recipe_metrics", "full_data", "headline", "student", "seed", "split", "masked"),
    *("repeat_share", "events", "seconds"),
}
QUICK = {"teacher_count": 1, "teacher_steps": 40, "workers": 1}
SUBCLASS = """
import torch

import farzi


class MyLSTM(farzi.SequenceModel):
    def __init__(self, architecture, vocabulary, context):
        super().__init__(architecture, vocabulary, context)
        self.recurrence = torch.nn.LSTM(architecture.width, architecture.width, batch_first=True)
        self.norm = torch.nn.LayerNorm(architecture.width)

    def forward(self, inputs):
        assert inputs.is_floating_point() and inputs.shape[1] <= self.context
        return self.norm(self.recurrence(inputs)[0])
"""


def output_of(*words):
    result = CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout, parse_constant=pytest.fail)


def test_every_setting_of_distill_keeps_its_meaning(log_file, tmp_path):
    shares, messages = [], []
    summary = farzi.distill(
        pd.read_csv(log_file),
        "6x12",
        method="farzi-labelled",
        seed=3,
        teacher=farzi.Architecture("gru4rec", 16, 1, 1, 0.1),
        teacher_count=2,
        teacher_steps=30,
        reading=farzi.Reading(user="user", item="item", time="time"),
        filters=farzi.Filters(1, 50, 3),
        split=farzi.Split("user", 0.2, 0.2, 1),
        device="cpu",
        workers=1,
        progress=shares.append,
        notify=messages.append,
        snapshots=tmp_path,
        rank=5,
        temperature=2.0,
        precision="float16",
        start="teachers",
        recipe=farzi.StudentRecipe(20, 0.02, 0.05, 36, 6, 16, 0.25),
        refinement=farzi.Refinement(2, 0.01, 2, "teachers", "events", 100, "sgd", 0.1, 1, 1),
    )
    assert (summary.form, tuple(summary.size), str(summary.size)) == ("labelled", (6, 12), "6x12")
    assert (summary.rank, summary.events, summary.context, summary.temperature) == (5, 72, 12, 2)
    assert (summary.latent.dtype, summary.decoder.shape) == (torch.float16, (5, 50))
    assert summary.recipe == farzi.Recipe(20, 0.02, "cosine", 0.05, 36, 6, 16, 0.25)
    assert summary.token_names() == summary.vocabulary
    assert tuple(summary.in_rows(6).size) == (12, 6)
    torch.testing.assert_close(summary.distributions().sum(dim=-1), torch.ones(6, 12))
    known = summary.provenance
    assert [teacher["name"] for teacher in known["teachers"]] == ["gru4rec"] * 2
    assert (known["teacher_recipe"]["steps"], known["teacher_recipe"]["candidates"]) == (30, 16)
    assert (known["split"]["method"], known["settings"]["seed"]) == ("user", 3)
    assert {"data_hash", "reading", "filters"} <= set(known)
    assert shares == sorted(shares) and shares[-1] == pytest.approx(1)
    assert any("max_vocabulary dropped" in message for message in messages)

    result = farzi.evaluate(
        summary, pd.read_csv(log_file), student="fmlp", seed=2, mask_seen=False, workers=1
    )
    assert set(result) >= EVALUATION
    assert [*result["metrics"]] == [*result["recipe_metrics"]] == [*result["full_data"]] == RANKING
    protocol = [result[key] for key in ("headline", "student", "seed", "split", "masked")]
    assert protocol == ["ndcg_at_100", "fmlp", 2, "user", False]
    assert result["events"]["summary"] == 72 < result["events"]["full_data"]
    assert min(result["seconds"]["summary"], result["seconds"]["full_data"]) > 0


@pytest.mark.parametrize(
    ("method", "form"),
    [(method, "labelled") for method in ("soft-label", "farzi-labelled")]
    + [(method, "tied") for method in ("tied-start", "farzi", "dc", "mm", "mtt")],
)
def test_every_method_gives_its_form(log_file, method, form):
    refinement = farzi.Refinement(steps=1, window=2, real_events=100, checks=1)
    recipe = farzi.StudentRecipe(steps=8, candidates=0)
    summary = farzi.distill(
        log_file, "4x8", method=method, recipe=recipe, refinement=refinement, **QUICK
    )
    assert (summary.form, summary.latent.shape[:2], summary.recipe.candidates) == (form, (4, 8), 0)


def test_a_summary_made_by_hand_trains_exports_and_is_stored(tmp_path):
    latent, decoder = torch.randn(2, 4, 3), torch.randn(3, 4)
    tokens, ids = torch.tensor([[0, 1, 2, 3], [3, 3, 0, 0]]), ["a", "b", "c", None]
    summary = farzi.Summary(
        latent, decoder, torch.tensor([4, 3]), tokens, 2.0, ids, {"boundary": 3}, farzi.Recipe(7)
    )
    doubled = replace(summary, latent=2 * latent, decoder=decoder, temperature=4.0).to(
        "cpu", torch.float32
    )
    torch.testing.assert_close(doubled.distributions(), (latent @ decoder / 2).softmax(dim=-1))
    assert replace(summary, tokens=None).form == "tied"

    data = farzi.SummaryDataset(summary, {"a": 4, "b": 3, "c": 2, "<boundary>": 1}, 6)
    inputs, targets = data[1]
    assert (len(data), data.tokens, data.summary.recipe.steps) == (2, 6, 7)
    assert (inputs.tolist(), targets.shape) == ([1, 1, 4, 4], (4, 6))
    assert targets.sum(dim=1).tolist() == pytest.approx([1, 1, 1, 0])
    assert farzi.summary_loss(torch.zeros(4, 6), targets).exp().item() == pytest.approx(6)

    assert farzi.export(summary, tmp_path / "rows.parquet", rows=70, seed=1) == 70
    assert [*pd.read_parquet(tmp_path / "rows.parquet")] == ["row", "prefix", "target"]
    farzi.save_summary(summary, tmp_path / "s")
    with safe_open(tmp_path / "s", "pt") as file:
        assert set(file.keys()) == {"latent", "decoder", "lengths", "tokens"}
        assert torch.equal(file.get_tensor("latent"), latent)
        assert (file.metadata()["format_version"], file.metadata()["requires"]) == ("1", "[]")
    assert farzi.load_summary(tmp_path / "s").token_names() == ["a", "b", "c", "<boundary>"]


def test_recipes():
    assert farzi.Recipe.for_data(100_000).steps == 1000
    assert farzi.Recipe(steps=10, lr=0.2).rate(5) == pytest.approx(0.1)
    assert farzi.Recipe(steps=10, lr=0.2, schedule="constant").rate(5) == 0.2
    assert farzi.Architecture("my:Net").import_path == "my:Net"
    with pytest.raises(farzi.FarziError) as caught:
        farzi.Recipe(steps=0)
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize("adjoint", ["checkpointed", Checkpointed(2), Unrolled(), Reversed()])
def test_unroll(adjoint):
    """Three steps of descent on (w - x)²/2 at a rate of one half leave w at 7x/8."""
    x = torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    weights, state = farzi.unroll(
        lambda weights, x, step: (weights["w"] - x).square() / 2,
        {"w": torch.zeros((), dtype=torch.float64)},
        x,
        steps=3,
        lr=0.5,
        optimizer="sgd",
        momentum=1e-4,
        adjoint=adjoint,
        return_state=True,
    )
    weights["w"].backward()
    assert (weights["w"].item(), x.grad.item()) == pytest.approx((7 / 4, 7 / 8), abs=1e-3)
    assert isinstance(state.detach(), farzi.OptimizerState)
    assert (state.step, [*state.moments]) == (3, ["momentum_buffer"])


def test_collapse_and_ridge(tmp_path):
    found = farzi.measure_collapse(np.eye(3), [0, 1, 2], np.eye(3))
    assert found == pytest.approx(farzi.Collapse(0, 1, 1, 3, 3))
    y = np.arange(60) % 3
    x = np.random.default_rng(0).normal(size=(60, 5)) + np.eye(5)[y]
    distiller = farzi.RidgeDistiller(2, features=farzi.FeatureSettings("linear"), alpha=0.5)
    points, targets = distiller.fit_resample(x, y)
    assert (points.shape, targets.shape, distiller.weight_error_ < 1e-6) == ((6, 5), (6, 3), True)
    distiller.save(tmp_path / "set.npz")
    assert np.array_equal(farzi.RidgeSet.load(tmp_path / "set.npz").x, points)

    np.savez(tmp_path / "v.npz", x_train=x[:45], y_train=y[:45], x_test=x[45:], y_test=y[45:])
    facts = output_of("ridge", tmp_path / "v.npz", "--per-class", 2, "--out", tmp_path / "set.npz")
    assert (facts["points"], facts["alpha"], facts["distilled_alpha"]) == (6, 1, 0)
    assert facts["accuracy_full"] == facts["accuracy_distilled"]
    assert facts["weight_error"] < 1e-6


def test_the_commands_with_a_subclass_of_sequence_model(log_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("released_models.py").write_text(SUBCLASS)
    facts = output_of("inspect", log_file, "--format", "table", "--header", "--time-format", "s")
    assert {"sequences", "events", "vocabulary", "kind", "skipped_rows", "guesses"} <= set(facts)
    options = (
        "--size 20x10 --method farzi-labelled --seed 1 --rank 16 --precision float32 "
        "--outer-steps 2 --teacher released_models:MyLSTM --teacher-count 1 --teacher-steps 80 "
        "--candidates 0 --split last-event --min-length 3 --min-count 1 --max-vocabulary 60 "
        "--device cpu --workers 1 --user user --item item --out s.safetensors"
    )
    written = output_of("distill", log_file, *options.split())
    wanted = {"path": "s.safetensors", "size": "20x10", "form": "labelled", "events": 200}
    wanted.update(rank=16, bytes=Path("s.safetensors").stat().st_size)
    assert written.items() >= wanted.items()

    options = "--student released_models:MyLSTM --seed 1 --mask-seen --device cpu --workers 1"
    result = output_of("evaluate", "s.safetensors", "--data", log_file, *options.split())
    assert set(result) >= EVALUATION
    assert (result["student"], result["masked"]) == ("released_models:MyLSTM", True)
    assert min(result["metrics"]["hr_at_10"], result["full_data"]["hr_at_10"]) > 70  # Chance is 20.
    for _ in range(2):  # The second export replaces the first.
        rows = output_of("export", "s.safetensors", "--out", "r.csv", "--rows", 50, "--seed", 1)
        assert rows.items() >= {"path": "r.csv", "rows": 50}.items()


def test_the_scaling_command(tmp_path):
    points = "".join(f"{n},{2 + 8 / n**0.5}\n" for n in (4, 16, 64, 256, 1024))
    (tmp_path / "p.csv").write_text(f"size,loss\n{points}")
    law = output_of("scaling", tmp_path / "p.csv", "--target-loss", 2.1, "--seed", 1)
    assert {"E", "B", "beta", "intervals", "not_determined", "held_out"} <= set(law)
    assert law["needed"]["size"] == pytest.approx(6400, rel=0.01)


def test_the_stored_files_open():
    """The files that only stages read are opened in `tests/test_storage.py`."""
    for form in ("labelled", "tied"):
        summary = farzi.load_summary(FORMATS / f"summary-1-{form}.safetensors")
        assert (summary.form, summary.vocabulary) == (form, ["007", "é", None])
        assert len(farzi.SummaryDataset(summary))
    stored = farzi.RidgeSet.load(FORMATS / "ridge-1.npz")
    assert len(stored.map_features(stored.x)) == len(stored.y)
