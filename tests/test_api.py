"""What `distill` and `evaluate` say, and what they refuse."""

import math
import re
import resource
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import farzi
from farzi.distillation import capacity
from farzi.evaluation.verdict import BASELINES, Verdict
from farzi.runtime import memory
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import Scores
from farzi.summary.storage import file_bytes

QUICK = {"method": "soft-label", "teacher_count": 1, "teacher_steps": 10, "workers": 1}


def test_an_evaluation_gives_the_share_the_coverage_and_every_baseline(summary, log_file):
    summary = replace(summary, tokens=summary.tokens.clamp(max=57))
    result = farzi.evaluate(summary, log_file, student="gru", workers=1)
    assert result["bytes"] == {
        "summary": file_bytes(summary),
        "full_data": 2 * 1317 + 4 * 120,
        "teacher": summary.provenance["teacher_bytes"],
    }
    assert (result["copied"], result["later_log"]) == (0, None)
    own, full = (result[key]["ndcg_at_100"] for key in ("metrics", "full_data"))
    assert result["share"] == own / full
    assert f"{result['share']:.1%}" in result["verdict"]
    before_last = pd.read_csv(log_file).groupby("user").item.nth(-2)
    inputs = {summary.vocabulary[token] for token in summary.tokens.ravel()}
    assert result["coverage"] == before_last.isin(inputs).mean() < 1
    scores = {name: metrics["ndcg_at_100"] for name, metrics in result["baselines"].items()}
    assert scores["popularity"] < 40 < scores["random"] < scores["equal-cost"]
    assert scores["markov"] > 70
    for name, words in BASELINES.items():
        assert (f"{words} ({scores[name]:.2f})" in result["verdict"]) == (scores[name] > own)
    assert result["cost"]["summary"] == summary.recipe.steps * 200
    assert min(result["validation"][name] for name in ("summary", "full_data", "teachers")) > 60


def test_a_useless_summary_is_said_to_lose(summary, log_file):
    useless = replace(
        summary, tokens=summary.tokens.flip(0), recipe=replace(summary.recipe, steps=40)
    )
    result = farzi.evaluate(useless, log_file, workers=1)
    assert result["share"] < 0.7
    assert all(words in result["verdict"] for words in ["but loses to", "Markov", "equal cost"])


def test_the_full_data_at_equal_cost_takes_the_summarys_steps_and_positions(
    summary, log_file, monkeypatch, empty_cache
):
    positions, loss = {}, farzi.training.batches.RealBatches.loss

    def count(self, model, batch, weights):
        positions.setdefault(self, []).append(len(batch["targets"]))
        return loss(self, model, batch, weights)

    monkeypatch.setattr(farzi.training.batches.RealBatches, "loss", count)
    summary = replace(summary, recipe=replace(summary.recipe, steps=50, batch_events=125))
    cost = farzi.evaluate(summary, log_file, workers=1)["cost"]
    full, _, *equal = positions.values()
    assert [len(steps) for steps in equal] == [50, 50]
    assert cost["summary"] == 50 * 120 == pytest.approx(sum(equal[0]), rel=0.05)
    assert cost["full_data"] == pytest.approx(sum(full), rel=0.05)


@pytest.mark.parametrize(
    ("metric", "value", "baselines", "sentence"),
    [
        ("ndcg_at_100", 19, dict.fromkeys(BASELINES, 5), "95.0% of .*, and beats every baseline"),
        ("ndcg_at_100", 19, {"popularity": 5}, "and beats the baselines that were run"),
        (
            "ndcg_at_100",
            9,
            {"popularity": 10, "markov": 12, "random": 3},
            r"chain \(12.00\) and popul",
        ),
        ("perplexity", 16, {"markov": 17}, "125.0% of .*, and beats"),
        ("perplexity", 25, {"markov": 24}, "80.0% of .*, but loses to a Markov chain"),
        ("perplexity", math.inf, {"markov": 24}, "to 0.0% of .*, but loses"),
    ],
)
def test_the_verdict(metric, value, baselines, sentence):
    assert re.search(sentence, Verdict("2x5", "gru", metric, value, 20, baselines).sentence)


def test_a_win_within_noise_is_a_tie_and_a_loss_on_another_metric_is_said():
    def ranked(*ranks):
        ranks = np.tile(ranks, 100).astype(float)
        return [Scores("events", np.arange(len(ranks)), ranks, ranks, ranks)]

    scores = {"summary": ranked(2, 2, 3), "full": ranked(1, 1, 1), "random": ranked(50, 50, 50)}
    scores |= {"markov": ranked(3, 2, 2.01), "recent": ranked(1, 1, 500)}
    verdict = Verdict.of("2x5", "gru", "hr_at_100", scores, [], None)
    assert (verdict.ties, verdict.losses) == (["full", "markov", "random"], [])
    assert "on nDCG@10 and MRR it is behind recent items" in verdict.sentence
    verdict = Verdict.of("2x5", "gru", "ndcg_at_100", scores, [], None)
    assert verdict.value > verdict.baselines["markov"]
    assert (verdict.ties, verdict.losses) == (["markov"], ["recent"])
    assert re.search("but loses to recent .*, and ties with a Markov chain", verdict.sentence)


def test_a_test_set_of_one_event_is_not_scored_without_a_word():
    log = pd.DataFrame({"user": [0] * 30 + [1, 1], "item": np.arange(32) % 7})
    messages, summary = [], farzi.distill(log, "2x5", filters=farzi.Filters(min_users=1), **QUICK)
    result = farzi.evaluate(summary, log, workers=1, notify=messages.append)
    assert "only 1 test event" in result["verdict"]
    assert "only 1 test event" in messages[-1]


def test_data_with_one_item_is_refused():
    with pytest.raises(farzi.FarziError, match="only one distinct token"):
        farzi.distill(pd.DataFrame({"user": np.arange(50) // 5, "item": 7}), "2x5", **QUICK)


@pytest.mark.parametrize("masked", [False, True])
def test_mask_seen_reaches_every_choice(log_file, monkeypatch, empty_cache, masked):
    rules, score = set(), Evaluator.score
    monkeypatch.setattr(Evaluator, "score", lambda e, model: rules.add(e.masked) or score(e, model))
    settings = {"refinement": farzi.Refinement(1, window=2), "recipe": farzi.StudentRecipe(5)}
    options = {**QUICK, "method": "farzi-labelled", **settings}
    summary = farzi.distill(log_file, "4x8", mask_seen=masked, **options)
    farzi.evaluate(summary, log_file, mask_seen=masked, workers=1)
    assert rules == {masked}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"start": "banana"}, "start must be teachers or random, not 'banana'"),
        ({"precision": "int4"}, "precision must be"),
        ({"rank": 2.5}, "rank must be a whole number, auto or None"),
        ({"inputs": "fake"}, "inputs must be generated or real"),
        ({"quality": 98}, "quality must be a share"),
        ({"quality": 0.9, "size": "5x5"}, "quality chooses the size"),
        ({"student": 7}, "A model must be"),
        ({"rank": True}, "rank must be"),
        ({"size": 50}, "size must be text"),
        ({"seed": "0"}, "seed must be"),
        ({"recipe": 3}, "recipe must be a StudentRecipe"),
        ({"split": "user"}, "split must be a Split"),
        ({"mask_seen": "no"}, "mask_seen must be"),
        ({"teacher_steps": -1}, "teacher_steps must be"),
        ({"teacher_count": 1.5}, "teacher_count must be"),
        ({"teacher": []}, "empty list"),
        ({"workers": 0}, "workers must be"),
        ({"rnak": 3}, "no setting rnak"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(log_file, settings, message):
    with pytest.raises(farzi.FarziError, match=message):
        farzi.distill(log_file, **settings, progress=lambda _: pytest.fail("started"))


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (farzi.Recipe, "schedule"),
        (farzi.Refinement, "starts_from"),
        (farzi.Refinement, "targets"),
        (farzi.Refinement, "optimizer"),
        (farzi.StudentRecipe, "candidates"),
        (farzi.Split, "method"),
        (farzi.Reading, "format"),
        (farzi.Reading, "header"),
        (farzi.Filters, "min_count"),
        (farzi.Architecture, "width"),
        (farzi.FeatureSettings, "depth"),
    ],
)
def test_every_settings_class_checks_its_values(kind, name):
    with pytest.raises(farzi.FarziError, match=f"{name} must be .*'banana'"):
        kind(**{name: "banana"})


def test_numpys_numbers_are_settings_too(log_file, tmp_path):
    options = {"rank": np.int64(3), "seed": np.int32(1), "temperature": np.float32(2)}
    summary = farzi.distill(log_file, "2x5", device=torch.device("cpu"), **options, **QUICK)
    farzi.save_summary(summary, tmp_path / "s")
    assert farzi.load_summary(tmp_path / "s").temperature == 2


@pytest.mark.parametrize("candidates", [None, 30])
def test_a_run_that_cannot_fit_is_refused_with_advice_that_applies(
    log_file, monkeypatch, candidates
):
    def refusal(free, size, **settings):
        monkeypatch.setattr(
            capacity, "allowances", lambda: [memory.Allowance(free, "this job", True)]
        )
        recipe = farzi.StudentRecipe(candidates=candidates)
        with pytest.raises(farzi.FarziError, match="this job leaves") as caught:
            farzi.distill(
                log_file, size, recipe=recipe, workers=1, progress=pytest.fail, **settings
            )
        return str(caught.value)

    assert "90000x100 (--size)" in refusal(10**9, "90000x100")
    advice = refusal(10**8, "4x8", refinement=farzi.Refinement(real_events=10**6))
    assert ("--candidates" in advice, "--method soft-label" in advice) == (not candidates, True)
    assert "--workers" not in advice


@pytest.mark.parametrize(
    ("group", "file"),
    [
        ("0::/jobs/7/step", "jobs/memory.max"),
        ("4:memory:/jobs/7", "memory/jobs/7/memory.limit_in_bytes"),
    ],
)
def test_a_limit_on_any_enclosing_control_group_counts(tmp_path, monkeypatch, group, file):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("5000\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "cgroup").write_text(f"3:cpu:/other\n{group}\n")
    monkeypatch.setattr(memory, "_PROC", tmp_path)
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert min(memory.allowances()) == (5000, "this container or job", True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_ulimit_counts(log_file, tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "farzi", "distill", log_file, "--size", "20000x100"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9, 6 * 10**9)),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, "ulimit -v leaves" in result.stderr) == (2, True), result.stderr


def test_a_default_run_imports_no_special_case(log_file):
    code = (
        "import farzi, sys; log = sys.argv[1]; "
        "summary = farzi.distill(log, teacher_steps=20, workers=1, recipe={'steps': 20}); "
        "farzi.evaluate(summary, log, workers=1); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code, log_file], text=True).split()
    assert "farzi.method" in modules
    special = "farzi.research", "farzi.language", "farzi.workspace", "prefect", "mlflow"
    assert not [name for name in modules if name.startswith(special)]
