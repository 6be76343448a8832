"""Scoring a summary on a log that is not its source, but never on what it was trained on."""

import numpy as np
import pandas as pd
import pytest

import farzi
from farzi.evaluation.sources import data_to_score


def week(number, items=60, users=150):
    """The same users each week, who walk round a ring of items."""
    random, rows = np.random.default_rng(number), []
    for user in range(users):
        walk = (random.integers(items) + np.cumsum(random.integers(1, 4, size=12))) % items
        times = 1_700_000_000 + 604_800 * number + 60 * np.arange(12)
        rows += [(f"u{user}", f"i{item}", time) for item, time in zip(walk, times, strict=True)]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


@pytest.fixture(scope="module", params=["with times", "without times"])
def case(request):
    def shaped(log):
        return log if request.param == "with times" else log.drop(columns="time")

    options = {"method": "soft-label", "teacher_count": 1, "teacher_steps": 80, "workers": 1}
    recipe = farzi.StudentRecipe(steps=60)
    return farzi.distill(shaped(week(0)), "40x6", recipe=recipe, **options), shaped


def test_next_weeks_log_is_scored_and_what_the_summary_never_had_is_counted(case):
    (summary, shaped), log = case, week(1, items=66)
    result = farzi.evaluate(summary, shaped(log), workers=1)
    new, last = log.item.str[1:].astype(int) >= 60, ~log.user.duplicated(keep="last")
    assert result["later_log"] == {
        "targets": 150,
        "scored": 150 - new[last].sum(),
        "unknown_targets": new[last].sum(),
        "earlier_targets": 0,
        "inputs": 150 * 11,
        "unknown_inputs": new[~last].sum(),
    }
    assert f"{new[last].sum()} have ids that it never had" in result["verdict"]
    assert result["metrics"]["hr_at_10"] > 80  # Chance is 20.
    assert "teachers" not in result["validation"]


def test_a_later_log_with_the_same_items_is_scored_whole(case):
    summary, shaped = case
    dataset, later = data_to_score(summary, shaped(week(2)), None, print)
    assert later.counts["scored"] == 150
    assert [dataset.corpus.vocabulary[t] for t in dataset.corpus.tokens] == [*week(2).item]
    assert data_to_score(summary, shaped(week(0)), None, print)[1] is None


@pytest.mark.parametrize(
    "change",
    [
        lambda log: log[log.user.duplicated(keep="last")].groupby("user").head(8),
        lambda log: log[log.user.str.endswith(("1", "2", "3"))].groupby("user").head(9),
        lambda log: log.assign(item=log.item.to_numpy()[::-1], user=log.user.to_numpy()[::-1])[5:],
        lambda log: log.assign(user="other" + log.user).groupby("user").head(10),
        lambda log: log.assign(item=log.item.replace("i7", "new")),
        lambda log: log.assign(item=log.item.sample(frac=1, random_state=0).to_numpy()),
    ],
    ids=["cut short", "some users", "backwards", "users renamed", "an item renamed", "shuffled"],
)
def test_the_source_in_another_guise_is_refused(case, change):
    summary, shaped = case
    with pytest.raises(farzi.FarziError, match="may have been trained on"):
        data_to_score(summary, shaped(change(week(0))), None, print)


def test_a_log_that_goes_on_from_the_source_is_scored_where_its_times_show_that(case):
    (summary, shaped), log = case, pd.concat([week(0), week(1, users=120)])
    if "time" not in shaped(log):
        with pytest.raises(farzi.FarziError, match="later events alone"):
            data_to_score(summary, shaped(log), None, print)
        return
    counts = data_to_score(summary, log, None, print)[1].counts
    assert (counts["scored"], counts["earlier_targets"]) == (120, 30)


def test_a_log_of_other_items_is_refused(case):
    summary, shaped = case
    with pytest.raises(farzi.FarziError, match="vocabularies differ"):
        data_to_score(summary, shaped(week(1).assign(item=lambda log: "x" + log.item)), None, print)


def test_without_the_owners_record_the_verdict_says_that_overlap_was_not_checked(case, empty_cache):
    summary, shaped = case
    assert "was not checked" in data_to_score(summary, shaped(week(1)), None, print)[1].cautions[0]


def test_times_in_another_form_do_not_pass_the_source_off_as_later():
    log = week(3, items=200)
    options = {"method": "soft-label", "teacher_count": 1, "teacher_steps": 5, "workers": 1}
    summary = farzi.distill(log.assign(time=log.groupby("user").cumcount()), "4x6", **options)
    with pytest.raises(farzi.FarziError, match="may have been trained on"):
        data_to_score(summary, log.groupby("user").head(9), None, print)


def test_a_reading_option_is_laid_over_the_stored_ones(tmp_path):
    week(4)[["item", "user", "time"]].to_csv(
        path := tmp_path / "log.csv", header=False, index=False
    )
    options = {"method": "soft-label", "teacher_count": 1, "teacher_steps": 5, "workers": 1}
    summary = farzi.distill(path, "4x6", reading=farzi.Reading(user=2, item=1), **options)
    assert data_to_score(summary, path, farzi.Reading(encoding="utf-8"), print)[1] is None
