import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

from farzi.data.filters import Filters
from farzi.data.ingestion import ingest
from farzi.data.readers.settings import Reading
from farzi.data.splits import Split
from farzi.models.architecture import Architecture
from farzi.progress import silent
from farzi.tasks.tracking import QUIET_ENVIRONMENT
from farzi.training.recipe import Recipe
from farzi.training.teachers import train_teacher

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
os.environ.update(QUIET_ENVIRONMENT, PREFECT_SERVER_ANALYTICS_ENABLED="false")
os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
os.environ.pop("PREFECT_API_URL", None)
os.environ.pop("MLFLOW_TRACKING_URI", None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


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


@pytest.fixture(scope="session")
def dataset(log_file):
    return ingest(log_file, Reading(), Filters(), Split(), notify=print)


@pytest.fixture(scope="session")
def teachers(dataset):
    recipe, cpu = Recipe(steps=80, lr=0.02, batch_events=300, context=10), torch.device("cpu")
    return [
        train_teacher(
            dataset, Architecture(width=16), recipe, silent, seed=0, number=n, device=cpu, checks=3
        )
        for n in range(2)
    ]
