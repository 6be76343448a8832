"""The tied form in rows of two."""

import numpy as np
import pytest
import torch

from farzi import Recipe
from farzi.config.distillation import Distillation, StudentRecipe
from farzi.config.tree import Config
from farzi.data.samplers import training_inputs
from farzi.evaluation import baselines
from farzi.evaluation.baselines import summary_subject
from farzi.jobs.environment import Environment
from farzi.research import pairs
from farzi.research.starts import paper_start
from farzi.runtime.devices import CPU
from farzi.scoring.evaluator import Evaluator
from farzi.teachers.ensemble import Ensemble
from farzi.teachers.knowledge import Knowledge
from farzi.training.fitting import fit
from tests.support import factory_of


def start(dataset, teachers, size="12x10", **settings):
    chosen = Distillation("tied-start", size, rank=8, **settings)
    return paper_start(Environment(dataset, True), Knowledge.of(dataset, teachers), chosen)


@pytest.fixture(scope="module")
def paired(dataset, teachers):
    return start(dataset, teachers)


def test_each_row_is_one_token_and_the_teachers_mean_prediction_after_it(dataset, teachers, paired):
    inputs, labels = paired.in_rows(paired.recipe.context).distributions().unbind(1)
    assert inputs.max(dim=1).values.min() > 0.9
    assert sorted(inputs.argmax(dim=1).tolist()) == [*range(60)]
    ensemble, wanted = Ensemble(teachers, CPU), torch.zeros(60, 60)
    for sequence, _, count in zip(*training_inputs(dataset), strict=True):
        events = torch.from_numpy(dataset.corpus.sequence(sequence)[:count].astype(np.int64))
        for end in range(1, count + 1):
            history = events[None, max(end - 6, 0) : end]
            wanted[history[0, -1]] += ensemble.predict(history).dense()[-1].softmax(dim=0)
    wanted = (wanted / wanted.sum(dim=1, keepdim=True))[inputs.argmax(dim=1)]
    assert (wanted * (wanted / labels).log()).sum(dim=1).mean() < 0.1


def test_pairs_teach_more_than_longer_rows(dataset, teachers, paired):
    validation = Evaluator.for_checks(dataset, False, CPU)
    student = factory_of("sasrec", dataset.corpus.vocabulary, 10)

    def loss(summary):
        run = fit(Environment(dataset, False), student, summary, summary.recipe, seed=0, checks=1)
        return validation.score(run.model(student, CPU)).value("cross_entropy")

    assert loss(paired) < loss(start(dataset, teachers, recipe=StudentRecipe(context=10))) - 0.3


@pytest.mark.parametrize("settings", [{"inputs": "real"}, {"start": "random"}])
def test_real_inputs_and_a_random_start_keep_their_long_rows(dataset, teachers, settings):
    assert start(dataset, teachers, **settings).recipe.context == 9


def test_an_odd_length_and_a_sample_of_the_events(dataset, teachers, monkeypatch):
    monkeypatch.setattr(pairs, "_MOST_EVENTS", 30)  # Some tokens then end no history.
    summary = start(dataset, teachers, "20x7")
    rows = summary.in_rows(summary.recipe.context)
    assert (str(summary.size), rows.lengths[:4].tolist()) == ("20x7", [2, 2, 2, 1])
    assert len(summary.input_tokens()) == 60


def test_the_rivals_of_pairs_may_read_a_history(dataset, paired):
    found = baselines.baselines_of(dataset, [summary_subject("", paired)], Recipe(), Config())
    rivals = {each.columns["method"]: each for each in found}
    assert [option.recipe.context for option in rivals["equal-cost"].options] == [1, 25]
    assert {option.summary.context for option in rivals["random"].options} == {1, 9}
