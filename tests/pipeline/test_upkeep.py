"""A workspace loses nothing between runs, and its servers say what really happened."""

import asyncio
from pathlib import Path

import httpx
import pytest
from starlette.requests import Request
from starlette.responses import Response

from farzi import FarziError
from farzi.flows.cluster import loopback_variables
from farzi.flows.server import patient
from farzi.workspace.commands import occupied
from farzi.workspace.fingerprints import fingerprint
from farzi.workspace.parameters import load_config
from farzi.workspace.publishing import marking_interruptions, open_pipeline_run, tracker_of
from farzi.workspace.store import local_store, open_experiment
from tests.pipeline.support import new_workspace


@pytest.fixture
def home(tmp_path):
    return new_workspace(tmp_path / "50%20off?", {"ingest.source": "log"})


def test_a_second_run_under_one_name_keeps_the_first_ones_summaries(home, capsys):
    for rank in (4, 4, 8):
        with occupied(home.derive(None, {"distill.rank": rank}, "mine")) as run:
            run.data("summaries").mkdir(parents=True, exist_ok=True)
            (run.data("summaries") / "s.safetensors").write_text(str(rank))
    (kept,) = run.root.glob("earlier/*/s.safetensors")
    assert (kept.read_text(), capsys.readouterr().err.count(str(kept.parent))) == ("4", 1)


def test_renaming_a_partition_changes_the_fingerprint(home):
    (folder := home.root / "log" / "day=1").mkdir(parents=True)
    (folder / "part.csv").write_text("user,item")
    before = fingerprint(home, load_config(home.parameters), "ingest")
    folder.rename(folder.with_name("day=2"))
    assert fingerprint(home, load_config(home.parameters), "ingest") != before


def test_a_run_that_is_cancelled_between_stages_is_killed_in_its_own_store(home):
    parameters = load_config(home.parameters)
    with pytest.raises(KeyboardInterrupt), marking_interruptions(home, parameters):
        open_pipeline_run(home)
        with tracker_of(home, parameters).stage("ingest", {}):
            pass
        raise KeyboardInterrupt
    client, experiment = open_experiment(home, local_store(home))
    assert sorted(run.info.status for run in client.search_runs([experiment])) == [
        "FINISHED",
        "KILLED",
    ]
    assert [*home.root.parent.iterdir()] == [home.root]


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("evaluate.seed", "evaluate.seeds"),
        ("teachers.steps", "teachers.recipe.steps"),
        ("rank", "distill.rank"),
    ],
)
def test_a_wrong_key_gets_the_nearest_whole_one(home, key, meant):
    with pytest.raises(FarziError, match=f"Did you mean {meant}[?]"):
        home.derive(None, {key: 1})


def test_a_form_that_meets_a_locked_database_is_sent_again():
    statuses = [201, 503, 503]

    async def busy(scope, receive, send):
        await Response(await Request(scope, receive).body(), statuses.pop())(scope, receive, send)

    client = httpx.AsyncClient(transport=httpx.ASGITransport(patient(busy)))
    answer = asyncio.run(client.post("http://127.0.0.1/", content="form"))
    assert (answer.status_code, answer.text) == (201, "form")


def test_the_home_that_ray_gets_holds_the_users_files(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (profile := tmp_path / ".prefect" / "profiles.toml").parent.mkdir()
    profile.write_text("mine")
    with loopback_variables() as variables:
        assert Path(variables["HOME"], ".prefect", "profiles.toml").read_text() == "mine"
    assert profile.exists()
