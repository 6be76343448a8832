"""The tied form in rows of two."""

import numpy as np
import pytest
import torch

from farzi import Recipe
from farzi.data.samplers import training_inputs
from farzi.experiments import baselines
from farzi.models.factory import ModelFactory
from farzi.runtime.devices import CPU
from farzi.scoring.evaluator import Evaluator
from farzi.synthesis import pairs
from farzi.synthesis.settings import Distillation, StudentRecipe
from farzi.synthesis.starts import start_summary
from farzi.training.fitting import fit
from farzi.training.teachers import Ensemble


def start(dataset, teachers, size="12x10", **settings):
    chosen = Distillation("tied-start", size, rank=8, **settings)
    return start_summary(dataset, Ensemble(teachers, CPU), chosen)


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
    student = ModelFactory.of("sasrec", dataset.corpus, 10)

    def loss(summary):
        run = fit(student, summary, summary.recipe, validation, seed=0, checks=1)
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
    student = ModelFactory.of("sasrec", dataset.corpus, 50)
    rivals = baselines.rivals(dataset, paired, Recipe(), student)
    assert [option.recipe.context for option in rivals["equal-cost"].options] == [1, 25]
    assert {option.summary.context for option in rivals["random"].options} == {1, 9}
