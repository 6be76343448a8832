"""Differential privacy for each user, from the mechanism to the file."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from typer.testing import CliRunner

import farzi
from farzi.cli.main import app
from farzi.config.options import config_from
from farzi.errors import TakenInAlready
from farzi.evaluation.sources import data_to_score
from farzi.jobs.environment import Environment
from farzi.loading.data import load_data
from farzi.privacy import mechanism
from farzi.privacy.accounting import guarantee, spending
from farzi.privacy.mechanism import Mechanism
from farzi.privacy.release import release_of
from farzi.scoring.rules import score_popularity
from farzi.summary.manifest import Spending
from farzi.training.fitting import fit
from tests.conftest import later_week
from tests.support import factory_of

QUICK = {"workers": 1, "teacher_steps": 40, "teacher_count": 1}
IDS = [f"i{n}" for n in range(60)]


def real_events(data, **options):
    return load_data(data, config_from(epsilon=8, **options).ingest, print)


def exact_delta(epsilon, noise):
    """Balle and Wang (2018), theorem 8."""
    half, shift = 0.5 / noise, epsilon * noise
    return norm.cdf(half - shift) - np.exp(epsilon + norm.logcdf(-half - shift))


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    return later_week(tmp_path_factory.mktemp("crowd") / "log.csv", 0, users=1500)


@pytest.fixture(scope="module")
def private(crowd):
    return farzi.distill(crowd, epsilon=8, catalogue=[*IDS, "unsold"], **QUICK)


@pytest.mark.parametrize("epsilon", [0.1, 1, 8, 100])
def test_the_noise_is_enough_and_no_more_than_enough(epsilon):
    for selects in (False, True):
        cost = spending(epsilon, 1e-6, selects)
        gaussian = 1e-6 - cost.selection_delta
        assert (
            exact_delta(epsilon, cost.noise) <= gaussian < exact_delta(epsilon, 0.98 * cost.noise)
        )
    total = guarantee([cost] * 4, False)
    assert epsilon < total.epsilon <= 4 * epsilon and total.delta == 4e-6
    assert exact_delta(total.epsilon, cost.noise / 2) <= 2e-6


def planted_users_shift(noise, runs=300):
    """Returns by how many deviations one user moves all the answers, at the best linear test."""
    others = [[*"abcd"], [*"dcb"], [*"badc"], [*"cab"]]
    options = {"catalogue": [*"abcdef"], "split_method": "last-event"}
    places = np.random.default_rng(0).normal(size=(6, 2)).astype("f4")

    def answers(dataset):
        own = Mechanism(dataset, np.ones(6, bool), Spending(8, 1e-6, noise, 0))
        parts = [own.lengths(0.1), own.repeats(0.1).ravel(), own.items(0.2, None)[1]]
        own.gather_neighbours(1)
        parts += [own.pull(places, 0 * places, np.ones(6, "f4"), 0.3).ravel() for _ in range(2)]
        return np.concatenate(parts)

    logs = [real_events(log, **options) for log in (others, [*others, [*"efeaf"] * 8])]
    absent, present = (np.array([answers(log) for _ in range(runs)]) for log in logs)
    shifts = (present.mean(0) - absent.mean(0)) ** 2 / ((present.var(0) + absent.var(0)) / 2)
    return (shifts.sum() - 2 * len(shifts) / runs) ** 0.5


@pytest.mark.parametrize("fault", [None, "half the noise", "no clipping"])
def test_one_planted_user_over_many_runs_catches_a_faulty_mechanism(fault, monkeypatch):
    seeds, noise, honest = iter(range(10**6)), spending(8, 1e-6, False).noise, Mechanism.noise
    monkeypatch.setattr(mechanism, "ChaCha", lambda: np.random.PCG64(next(seeds)))
    if fault == "half the noise":
        monkeypatch.setattr(Mechanism, "noise", lambda self, share: honest(self, share) / 2)
    if fault == "no clipping":
        monkeypatch.setattr(mechanism, "unit_scales", lambda users, rows: np.ones(len(users)))
    found = planted_users_shift(noise) * noise
    assert found > 1.5 if fault else 0.7 < found < 1.15


def test_a_release_spends_its_whole_budget_and_follows_no_seed(crowd):
    dataset, cost = real_events(crowd), spending(8, 1e-6, True)
    mechanisms = [Mechanism(dataset, np.zeros(60, bool), cost) for _ in range(2)]
    first, second = (release_of(each, True, 50) for each in mechanisms)
    assert len(first.vocabulary) == 50 and (first.counts != second.counts).all()
    with pytest.raises(RuntimeError, match="spent"):
        mechanisms[0].lengths(0.001)


def test_one_users_own_ids_stay_out_and_they_change_nobody_elses_split(crowd):
    table = pd.read_csv(crowd)
    odd = pd.DataFrame({"user": "a", "item": ["secret"] * 500, "time": range(500)})
    without, with_odd = real_events(table), real_events(pd.concat([odd, table]))
    ends = [dict(zip(x.corpus.ids, x.train_end, strict=True)) for x in (without, with_odd)]
    assert ends[0].items() < ends[1].items() and without.train_events < len(table)
    for _ in range(50):
        own = Mechanism(with_odd, np.zeros(61, bool), Spending(8, 1e-6, 0.66, 5e-7))
        assert own.items(0.4, None)[0] == sorted(IDS)


def test_a_private_summary_teaches_and_its_file_has_no_exact_fact(private, crowd, tmp_path):
    scored, later = data_to_score(private, crowd, None, print)
    assert scored.split == {"method": "hashed"} and later is None
    env, student = Environment(scored, True), factory_of("gru", private.vocabulary, 50)
    own = fit(env, student, private, private.recipe, seed=0, checks=1).value
    assert own > 2 * score_popularity(env.validation).value("ndcg_at_100")
    real, manifest = real_events(crowd, catalogue=private.vocabulary), private.manifest
    assert "unsold" in private.vocabulary and manifest.until is None
    facts = real.digest, real.origin["events_hash"], real.origin["counts_hash"]
    assert not any(fact in json.dumps(private.provenance) for fact in facts)
    assert 0.8 < manifest.source.events / real.train_events < 1.25
    farzi.save_summary(private, tmp_path / "s")
    shown = CliRunner().invoke(app, ["inspect", str(tmp_path / "s")]).stdout
    assert "differentially private for each user, with epsilon 8 and delta 1e-06" in shown


def test_an_update_counts_a_user_who_comes_back(private, summary, tmp_path):
    week = later_week(tmp_path / "week.csv", 1, items=70, users=1500)
    new = farzi.update(private, week, **QUICK)
    privacy = new.manifest.privacy
    assert [each.epsilon for each in privacy.releases] == [8, 8] and 11 < privacy.epsilon < 13
    assert set(new.vocabulary) == {"unsold", *(f"i{n}" for n in range(70))}
    assert not new.manifest.memory.pending and "all its 2 releases" in privacy.statement
    assert 1.6 < new.manifest.memory.events / private.manifest.source.events < 2.4
    with pytest.raises(TakenInAlready):
        farzi.update(new, week, **QUICK)
    with pytest.raises(farzi.FarziError, match="made without epsilon"):
        farzi.update(summary, week, epsilon=8, **QUICK)
    with pytest.raises(farzi.FarziError, match="must be too"):
        load_data(week, replace(config_from().ingest, continues=private), print)


def test_a_catalogue_as_a_spreadsheet_saves_it(crowd, tmp_path):
    (tmp_path / "ids.csv").write_text('Item\r\n"i1"\r\n i2\r\ni3,\r\n\r\ni2\r\n', "utf-8-sig")
    assert (
        real_events(
            crowd, catalogue=tmp_path / "ids.csv", split_method="last-event"
        ).corpus.vocabulary
        == IDS[1:4]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": 0}, "from 0.01 to 100"),
        ({"epsilon": None, "catalogue": IDS}, "go with epsilon"),
        ({"epsilon": 0.1}, "Give the ids that are public"),
        ({"catalogue": ["x", "y"]}, "no id of"),
        ({"split": farzi.Split("sampled")}, "one user changes"),
        ({"filters": farzi.Filters(min_count=5)}, "without noise"),
        ({"reading": farzi.Reading(format="text")}, "text has none"),
    ],
)
def test_what_the_guarantee_cannot_cover_is_refused(log_file, options, message):
    with pytest.raises(farzi.FarziError, match=message):
        farzi.distill(log_file, **{"epsilon": 8, **options}, **QUICK)
