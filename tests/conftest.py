import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

import farzi
from farzi import Architecture, Filters, Reading, Recipe, Split
from farzi.workspace.store import QUIET_ENVIRONMENT
from tests.support import ingested, teachers_of

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
os.environ.update(QUIET_ENVIRONMENT, PREFECT_SERVER_ANALYTICS_ENABLED="false")
os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
os.environ["OMP_NUM_THREADS"] = "1"  # The tests already keep every core busy.
os.environ.pop("PREFECT_API_URL", None)
os.environ.pop("MLFLOW_TRACKING_URI", None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """No test reads the user's cache of trained models, or leaves anything in it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def empty_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "farzi" / "models"


@pytest.fixture(scope="session")
def public_data():
    """Finds a file of a public data set under the folder that FARZI_TEST_DATA names, or skips."""

    def find(name):
        path = Path(os.environ.get("FARZI_TEST_DATA", "data")) / name
        if not path.exists():
            pytest.skip(f"needs {name} under FARZI_TEST_DATA")
        return path

    return find


@pytest.fixture(scope="session")
def log_file(tmp_path_factory):
    """120 users who each walk round a ring of 60 items, one to three places at a time."""
    random, lines = np.random.default_rng(0), ["user,item,time"]
    for user in range(120):
        moves = random.choice([1, 2, 3], size=random.integers(6, 20), p=[0.6, 0.3, 0.1])
        items = (random.integers(60) + np.cumsum(moves)) % 60
        lines += [
            f"u{user},i{item},{1_700_000_000 + 60 * t + user}" for t, item in enumerate(items)
        ]
    path = tmp_path_factory.mktemp("log") / "clicks.csv"
    path.write_text("\n".join(lines) + "\n")
    return path


def later_week(path, week, items=60, first=0, users=120):
    """Other users walk round a ring of `items` from `first` on, `week` weeks after `log_file`."""
    random, lines = np.random.default_rng(week), ["user,item,time"]
    for user in range(users):
        moves = random.choice([1, 2, 3], size=random.integers(6, 20), p=[0.6, 0.3, 0.1])
        walk = (random.integers(items) + np.cumsum(moves)) % items
        start = 1_700_000_000 + 604_800 * week
        lines += [
            f"w{week}u{user},i{first + x},{start + 60 * t + user}" for t, x in enumerate(walk)
        ]
    Path(path).write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture(scope="session")
def dataset(log_file):
    return ingested(log_file, Reading(), Filters(), Split(), notify=print)


@pytest.fixture(scope="session")
def teachers(dataset):
    recipe = Recipe(steps=80, lr=0.02, batch_events=300, context=10)
    return teachers_of(dataset, Architecture(width=16), recipe, count=2, checks=3)


@pytest.fixture(scope="session")
def summary(log_file):
    """An unrefined summary of the log, from which a student learns the ring."""
    options = {"teacher_count": 1, "teacher_steps": 80, "workers": 1}
    recipe = farzi.StudentRecipe(context=10)
    return farzi.distill(log_file, "20x10", method="soft-label", recipe=recipe, **options)
