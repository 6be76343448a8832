"""A tiny run of the real DVC, MLflow and Prefect, on loopback. The tests share one workspace."""

import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from dvc.repo import Repo

from farzi import FarziError
from farzi.workspace.commands import occupied, stage_graph
from farzi.workspace.fingerprints import STAGES
from farzi.workspace.layout import Workspace, create_workspace
from tests.pipeline.browser import browsing
from tests.pipeline.support import command

pytestmark = pytest.mark.xdist_group("workspace")


def test_results_cover_every_method_and_student(workspace):
    results = pd.read_csv(workspace.reports / "results.csv")
    assert [*results.columns[:8]] == [
        "dataset",
        "method",
        "size",
        "teacher",
        "student",
        "seed",
        "metric",
        "value",
    ]
    assert set(results.method) == {
        "neighbours",
        "full",
        "popularity",
        "markov",
        "recent",
        "equal-cost",
        "teachers",
        "random",
        "head",
        "soft-label",
        "tied-start",
        "farzi",
        "farzi-labelled",
    }
    assert set(results.student.dropna()) == {"sasrec", "gru", "fmlp"}
    assert set(results.dataset) == {"'=log.csv"}
    assert results.value.notna().all()
    assert not results.duplicated(
        ["method", "size", "variant", "student", "seed", "metric", "part", "stopping"]
    ).any()
    assert set(pd.read_csv(workspace.reports / "gains.csv").method) == {"farzi", "farzi-labelled"}


def test_the_report_is_one_safe_page_that_agrees_with_the_results(workspace):
    page = (workspace.reports / "report.html").read_text()
    assert page.count("<figure") == 7
    assert "&lt;script&gt;" in page
    assert "Film " in page
    assert "blocks.1.expand" in page
    assert not re.search(r'<script|(src|href)="(?!#|data:)', page)
    results = pd.read_csv(workspace.reports / "results.csv")
    rows = results.query("method == 'full' and student == 'sasrec' and metric == 'ndcg_at_100'")
    full = rows.query("part == 'test' and stopping == 'validation'").value.mean()
    assert f"against {full:.2f}" in re.search("<h1>.*</h1>", page)[0]
    metrics = json.loads(command(workspace, "dvc", "metrics", "show", "--json"))[""]["data"]
    assert metrics["reports/metrics.json"]["data"]["answer"][
        "full_data_ndcg_at_100"
    ] == pytest.approx(full, abs=1e-3)
    written = json.loads((workspace.reports / "metrics.json").read_text())
    assert f"<h1>{written['verdict']}</h1>" in page
    assert [*written["baselines"]] == [
        "popularity",
        "markov",
        "recent",
        "neighbours",
        "random",
        "equal-cost",
        "head",
    ]
    assert written["answer"]["share"] == pytest.approx(
        written["answer"]["ndcg_at_100"] / full, abs=1e-3
    )
    assert rows.query("part == 'test' and stopping == 'validation'").share.mean() == pytest.approx(
        1
    )
    assert results.query("method == 'soft-label'").coverage.between(0.1, 1).all()
    assert "index.html" in command(workspace, "dvc", "plots", "show")


@pytest.mark.parametrize(("width", "height"), [(1400, 900), (420, 900)])
def test_the_reports_first_screen_names_the_file_and_its_charts_can_be_read(
    workspace, tmp_path, width, height
):
    with browsing(tmp_path / "report.png", width, height) as page:
        page.goto((workspace.reports / "report.html").as_uri())
        assert (workspace.root / page.inner_text("#file")).is_file()
        assert page.locator("#file").bounding_box()["y"] < height
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        labels = page.locator("figure svg:visible text")
        assert "chosen summary" in labels.all_text_contents()
        scale = "Math.hypot(t.getScreenCTM().a, t.getScreenCTM().b)"
        pixels = f"all => all.map(t => parseFloat(getComputedStyle(t).fontSize) * {scale})"
        assert min(labels.evaluate_all(pixels)) >= 9
        page.screenshot(path=tmp_path / "whole.png", full_page=True)


def test_the_reports_example_trains_a_model(workspace, monkeypatch):
    page = (workspace.reports / "report.html").read_text()
    monkeypatch.chdir(workspace.root)
    exec(html.unescape(re.search('<pre id="example">(.*?)</pre>', page, re.DOTALL)[1]), names := {})
    assert all(weight.isfinite().all() for weight in names["model"].parameters())


def test_the_flows_graph_is_dvcs(workspace):
    graph = stage_graph(workspace)
    assert [*graph] == ["fingerprint", *STAGES]
    assert [*stage_graph(workspace, ["subsample"])] == ["fingerprint", "ingest", "subsample"]
    assert graph["teachers"] == ["fingerprint", "ingest", "subsample"]


def test_a_busy_workspace_and_a_mistyped_setting_are_refused_at_once(workspace):
    with occupied(workspace.derive(None, {})):
        assert "Another run is using" in command(workspace, "farzi", "run", status=2)
    assert "Did you mean distill.rank?" in command(
        workspace, "farzi", "run", "--set", "distill.rnak=3", status=2
    )
    with pytest.raises(FarziError, match="exists already"):
        create_workspace(workspace.root)


def test_a_half_made_workspace_is_finished_by_the_next_try(tmp_path):
    create_workspace(tmp_path)
    for name in ("dvc.yaml", ".git/HEAD", "presets/smoke.yaml"):
        (tmp_path / name).unlink()
    create_workspace(tmp_path)
    assert (tmp_path / "presets/smoke.yaml").exists()
    subprocess.run(["git", "--git-dir", tmp_path / ".git", "status"], check=True, cwd=tmp_path)


def test_a_workspace_that_lost_its_dvc_folder_says_so(tmp_path):
    create_workspace(tmp_path)
    shutil.rmtree(tmp_path / ".dvc")
    with pytest.raises(FarziError, match=r"has no \.dvc folder"):
        Workspace(tmp_path).derive("smoke", {}).create()


def test_a_derived_run_finds_its_home_and_its_cache_through_a_link(tmp_path):
    create_workspace(tmp_path / "home")
    home = Workspace((tmp_path / "home").resolve())
    with (home.root / ".dvc/config").open("a") as config:
        config.write('[cache]\n    shared = group\n    type = "hardlink,copy"\n')
    (tmp_path / "disk").mkdir()
    (home.root / "runs").symlink_to(tmp_path / "disk")
    with occupied(home.derive("smoke", {})) as derived, Repo(str(derived.root)) as repo:
        assert Workspace(derived.root.resolve()).home == home
        cache = repo.config["cache"]
        assert (cache["shared"], cache["type"]) == ("group", ["hardlink", "copy"])
        assert Path(cache["dir"]).resolve() == home.root / ".dvc/cache"
