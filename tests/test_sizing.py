"""`size="auto"`, `quality`, the default teachers, and the warning about coverage."""

import re
from dataclasses import replace
from functools import reduce
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import farzi
from farzi.distillation import sizing
from farzi.runtime.devices import CPU
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import Check
from farzi.teachers import defaults as default_teachers
from farzi.teachers.ensemble import Ensemble
from farzi.teachers.rivals import full_data_recipes
from tests import own_models
from tests.support import factory_of
from tests.synthesis.test_generation import dataset_of, shop

QUICK = {"teacher_count": 1, "teacher_steps": 80, "workers": 1}
SHORT = {"recipe": farzi.StudentRecipe(steps=60), **QUICK}


def test_by_default_a_summary_is_generated_within_the_size_and_serves_an_untied_model(log_file):
    messages, shares = [], []
    summary = farzi.distill(log_file, workers=1, notify=messages.append, progress=shares.append)
    assert summary.events <= 4 * 60
    assert [teacher.name for teacher in summary.manifest.teachers] == ["cosine", "fmlp"] * 2
    assert summary.manifest.privacy.mode == "bounded" and not summary.manifest.search
    assert shares == sorted(shares) and shares[-1] == 1
    result = farzi.evaluate(summary, log_file, student="gru", workers=1)
    assert (result["coverage"], result["copied"]) == (1, 0)
    assert result["share"] > 0.95


def test_a_quality_gives_the_smallest_size_that_keeps_it(log_file):
    messages = []
    summary = farzi.distill(log_file, quality=0.6, notify=messages.append, **SHORT)
    search = summary.provenance["search"]
    kept = [size for size, v in search["validation"].items() if v >= 0.6 * search["full_data"]]
    assert (str(summary.size), search["reached"]) == (kept[0], True)
    assert summary.events < 200
    assert "smallest that keeps 60.0%" in messages[-1]


def test_a_quality_out_of_reach_gives_the_best_and_says_how_far_it_got(log_file):
    messages = []
    summary = farzi.distill(log_file, quality=1.9, notify=messages.append, **SHORT)
    search = summary.provenance["search"]
    share = search["validation"][str(summary.size)] / search["full_data"]
    assert not search["reached"]
    assert share > 0.98 * max(search["validation"].values()) / search["full_data"]
    assert f"no size keeps 190.0% of the quality; the best keeps {share:.1%}" in messages[-1]


def test_the_users_own_student_judges_and_the_tests_events_choose_nothing(log_file, monkeypatch):
    parts, build = set(), Evaluator.__init__

    def watched(self, dataset, part, *others):
        parts.add(part)
        build(self, dataset, part, *others)

    monkeypatch.setattr(Evaluator, "__init__", watched)
    options = {
        "student": own_models.Padded,
        "numbering": own_models.NUMBERING,
        "quality": 0.5,
        **SHORT,
    }
    search = farzi.distill(log_file, **options).provenance["search"]
    assert search["student"].endswith(":Padded")
    assert parts == {"validation"}


def test_a_searched_size_can_be_refined_and_can_have_real_inputs(log_file):
    refinement = farzi.Refinement(steps=2, window=2, checks=1)
    summary = farzi.distill(log_file, inputs="real", rank=7, refinement=refinement, **SHORT)
    assert summary.provenance["settings"]["method"] == "farzi-labelled"
    assert (summary.rank, summary.recipe.lr, summary.recipe.dropout_scale) == (7, 0.03, 0.5)
    assert summary.provenance["copied"] > 0.5


def test_a_larger_size_must_earn_its_place():
    def best(*scores):
        checks = [Check(*each) for each in scores]
        kept = reduce(lambda old, new: new if new.beats(old, "ndcg_at_100") else old, checks)
        return checks.index(kept)

    assert best((20, 6.0), (21, 6.1), (21.02, 6.1)) == 1
    assert best((20, 6.0), (19.9, 5.9)) == 1
    assert best((20, 6.0), (18, 5.9)) == 0


@pytest.mark.parametrize(("events", "tokens"), [(10**6, 3416), (10**5, 1682), (50, 2), (10**9, 9)])
def test_no_size_passes_the_limit(events, tokens):
    dataset = SimpleNamespace(train_events=events, vocabulary_size=tokens)
    sizes = [size.events for size in sizing.sizes_to_try(dataset, 25)]
    assert sizes == sorted(sizes)
    assert 3.9 * tokens < sizes[-1] <= min(max(events / 20, 4 * tokens), 16 * tokens)


def test_a_size_with_low_coverage_gets_a_warning_with_a_size_that_would_do(log_file):
    messages = []
    farzi.distill(log_file, "2x10", method="soft-label", notify=messages.append, **QUICK)
    size = re.search(r"Only \d+% of validation .* (\d+x10) would do", messages[-1])[1]
    messages.clear()
    summary = farzi.distill(log_file, size, method="soft-label", notify=messages.append, **QUICK)
    assert not any("would do" in message for message in messages)
    assert len(summary.input_tokens()) == 60


def test_the_default_teachers_follow_the_data():
    shapes = default_teachers.default_models
    long = dataset_of(np.random.default_rng(0).random((1600, 300)).argsort()[:, :24])
    (dense, *_), (sparse, *_) = shapes(long), shapes(shop(0.3))
    assert (dense.name, dense.width, dense.layers) == ("cosine", 64, 2)
    assert (sparse.name, sparse.width, sparse.layers) == ("cosine", 32, 1)
    assert dense.dropout < sparse.dropout
    (ring, *_) = shapes(dataset_of([np.arange(start, start + 10) % 300 for start in range(300)]))
    assert ring.dropout == 0.05


@pytest.mark.parametrize(
    ("tokens", "teachers", "students"), [(900, 0, 0), (9000, 1024, 0), (90_000, 1024, 4096)]
)
def test_the_teachers_few_candidates_do_not_reach_the_full_datas_student(
    tokens, teachers, students
):
    facts = {"corpus": SimpleNamespace(kind="events"), "mean_length": 5}
    dataset = SimpleNamespace(train_events=10**6, vocabulary_size=tokens, **facts)
    rivals = full_data_recipes(dataset, factory_of("gru", 9, 50))
    recipe = default_teachers.default_recipe(dataset)
    assert recipe.candidates == teachers
    assert [each.candidates for each in rivals] == [students] * 2


def test_a_default_teacher_that_failed_has_little_say(dataset, teachers):
    good = teachers[0]
    fresh = replace(good.trajectory, curve=[9.0], checkpoints=[{}, good.trajectory.checkpoints[0]])
    pair = default_teachers.weighted([good, replace(good, trajectory=fresh)])
    tokens = torch.arange(10)[None]
    together, alone = (Ensemble(each, CPU).predict(tokens).dense() for each in (pair, [good]))
    torch.testing.assert_close(together, alone)
