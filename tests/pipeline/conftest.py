import re

import pytest

from farzi.workspace.fingerprints import STAGES
from tests.pipeline.support import command, new_workspace, stages_run


@pytest.fixture(scope="session")
def workspace(tmp_path_factory, log_file):
    """A finished run, with awkward names and ids."""
    changes = {
        "ingest.source": "=log.csv",
        "report.titles": "titles.csv",
        "runtime.workers": 2,
        "evaluate.seeds": [0, 1],
    }
    workspace = new_workspace(tmp_path_factory.mktemp("workspace") / "my runs", changes)
    (workspace.root / "=log.csv").write_text(re.sub(r",i(?=\d)", ",<script>", log_file.read_text()))
    (workspace.root / "titles.csv").write_text(
        "".join(f"<script>{n},Film {n}\n" for n in range(30))
    )
    assert stages_run(command(workspace, "dvc", "repro")) == set(STAGES)
    return workspace


@pytest.fixture(scope="session")
def longer(log_file):
    """Settings whose jobs last long enough to be interrupted, and save after every step."""
    return {
        "ingest.source": str(log_file),
        "subsample.baselines": [],
        "teachers.recipe.steps": 300,
        "distill.summaries": [{"method": "farzi", "sizes": ["4x10"], "seeds": [0, 1]}],
        "distill.refinement.steps": 24,
        "evaluate": {"students": [{"name": "sasrec"}], "seeds": [0, 1], "equal_cost": False},
        "runtime": {"threads": 1, "workers": 1, "snapshot_seconds": 0, "stages": ["evaluate"]},
    }


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory, longer):
    workspace = new_workspace(tmp_path_factory.mktemp("unbroken"), longer)
    command(workspace, "farzi", "run")
    return workspace
