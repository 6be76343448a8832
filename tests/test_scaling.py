import numpy as np
import pandas as pd
import pytest

from farzi import FarziError
from farzi.research.scaling.analysis import analyse
from farzi.research.scaling.compute import compare_costs
from farzi.research.scaling.law import Points, fit_law
from farzi.research.scaling.points import read_points

SIZES = np.geomspace(100, 30_000, 6)


def test_the_chinchilla_fit(public_data):
    """Points that Epoch AI took from Hoffmann et al.'s figure, without the five highest losses."""
    table = pd.read_csv(public_data("scaling/chinchilla_points.csv")).sort_values("loss")[:-5]
    params = table["Model Size"].to_numpy()
    law, objective = fit_law(
        Points(table["Training FLOP"].to_numpy() / (6 * params), table.loss.to_numpy(), params)
    )
    assert (law.E, law.alpha, law.beta) == pytest.approx((1.817, 0.347, 0.367), abs=6e-4)
    assert pytest.approx((478, 2143), rel=0.005) == (law.A, law.B)
    assert objective == pytest.approx(0.00101827, abs=1e-8)


def test_an_exact_law_is_recovered_checked_and_solved():
    found = analyse(Points(SIZES, 2 + 30 / SIZES**0.5), target_loss=2.1, resamples=20)
    assert [found[name] for name in ("E", "B", "beta")] == pytest.approx([2, 30, 0.5], rel=1e-4)
    assert found["held_out"]["error_percent"] == pytest.approx(0, abs=1e-3)
    assert found["needed"]["size"] == pytest.approx(90_000, rel=1e-3)
    assert (found["needed"]["extrapolated"], found["not_determined"]) == (True, [])


def test_a_law_in_size_and_parameters_survives_an_outlier():
    size, params = (grid.ravel() for grid in np.meshgrid(SIZES, [1e4, 1e5, 1e6, 1e7]))
    loss = 1.5 + 20 / size**0.4 + 50 / params**0.3
    loss[7] *= 1.5
    law, _ = fit_law(Points(size, loss, params))
    assert (law.E, law.beta, law.alpha) == pytest.approx((1.5, 0.4, 0.3), rel=0.02)


def test_the_held_out_size_is_really_held_out():
    loss = 2 + 30 / SIZES**0.5
    loss[-1] *= 1.25
    assert analyse(Points(SIZES, loss), resamples=2)["held_out"]["error_percent"] == pytest.approx(
        -20, abs=0.01
    )


def test_intervals_are_as_wide_as_the_estimates_really_scatter():
    sizes, random = np.repeat(SIZES, 3), np.random.default_rng(0)
    noisy = ((2 + 30 / sizes**0.5) * np.exp(random.normal(0, 0.005, 18)) for _ in range(20))
    laws = [analyse(Points(sizes, loss), resamples=40) for loss in noisy]
    low, high = np.array([law["intervals"]["beta"] for law in laws]).T
    assert ((low < 0.5) & (high > 0.5)).sum() >= 17
    true_width = 2 * 1.96 * np.sqrt(np.mean([(law["beta"] - 0.5) ** 2 for law in laws]))
    assert 0.7 < np.median(high - low) / true_width < 1.8


def test_what_the_points_do_not_settle_is_said():
    flat = analyse(
        Points(SIZES, np.array([3.0, 3.02, 2.97, 3.01, 2.98, 2.99])), target_loss=2.9, resamples=50
    )
    assert {"beta", "needed size"} <= set(flat["not_determined"])
    assert "E" in analyse(Points(SIZES, 12 - np.log(SIZES)), resamples=5)["not_determined"]
    three = analyse(Points(SIZES[:3], 2 + 30 / SIZES[:3] ** 0.5))
    assert (three["not_determined"], three["held_out"]) == (["E", "B", "beta"], None)
    with pytest.raises(FarziError, match="Too few points"):
        fit_law(Points(SIZES[:2], np.array([3.0, 2.0])))


def test_reading_points(tmp_path):
    path = tmp_path / "points.csv"
    path.write_text(
        "My runs\r\nSeed;Size;Loss\r\n0;100;3,5\r\n\r\n0;1e3;2,5\r\n", encoding="utf-16"
    )
    points = read_points(path)
    assert (points.size.tolist(), points.loss.tolist(), points.params) == (
        [100, 1000],
        [3.5, 2.5],
        None,
    )
    for content, message in {
        "size,loss\n1,2\n2,-1\n": "line 3: loss",
        "a,b\n1,2\n": "size,loss",
    }.items():
        path.write_text(content)
        with pytest.raises(FarziError, match=message):
            read_points(path)


@pytest.mark.parametrize("metric", ["ndcg_at_100", "perplexity"])
@pytest.mark.parametrize(
    ("variant", "size", "label"),
    [
        ("", "{}x1", "soft-label (gru)"),
        (" student_steps={}", "9x50", "soft-label 9x50 (gru)"),
        (" recipe.steps={} rank=8", "9x50", "soft-label rank=8 9x50 (gru)"),
    ],
)
def test_a_summary_wins_up_to_the_cost_where_the_curves_cross(metric, variant, size, label):
    costs = np.geomspace(1e3, 1e6, 5)
    errors = {"soft-label": 80 + 100 / costs**0.5, "equal-cost": 78 + 500 / costs**0.5}
    runs = pd.DataFrame(
        {
            "method": method,
            "series": method + variant.format(round(cost)),
            "size": size.format(round(cost)),
            "form": "labelled" if method == "soft-label" else None,
            "student_settings": "gru",
            "cost": cost,
            metric: error if metric == "perplexity" else 100 - error,
        }
        for method, own in errors.items()
        for cost, error in zip(costs, own, strict=True)
    )
    (found,) = compare_costs(runs, metric)
    assert found["label"] == label
    assert found["wins"] == [pytest.approx([1e3, 4e4], rel=0.05)]
    assert compare_costs(runs[runs.cost < 1e4], metric) == []
