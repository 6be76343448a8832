import numpy as np
import pandas as pd

from farzi import RidgeSet
from farzi.workspace.layout import Workspace, create_workspace
from farzi.workspace.store import local_store, open_experiment
from tests.pipeline.support import command, stages_run


def test_the_ridge_preset_is_versioned_tracked_and_reported(tmp_path):
    home, random, y = Workspace(tmp_path), np.random.default_rng(0), np.arange(200) % 3
    create_workspace(home.root)
    x = 0.4 * random.normal(size=(3, 5, 5))[y] + random.normal(size=(200, 5, 5))
    np.savez(tmp_path / "own.npz", x_train=x[:150], y_train=y[:150], x_test=x[150:], y_test=y[150:])
    words = [
        "farzi",
        "run",
        "--preset",
        "ridge",
        "--name",
        "r",
        "-S",
        "ridge.datasets.mnist=own.npz",
    ]
    words += ["-S", "ridge.per_class=[1, 2]", "-S", "ridge.kip.steps=3"]
    words += ["-S", "ridge.features=[{kind: linear}, {kind: fourier, width: 40}]"]
    log = command(home, *words)
    assert stages_run(log) == {"ridge"}

    folder = tmp_path / "runs/r/reports/ridge/mnist"
    accuracy = pd.read_csv(folder / "results.csv").query("metric == 'accuracy'")
    linear = accuracy.query("features == 'linear'").groupby("method").value
    assert set(linear.groups) == {"full", "real", "noise", "kip", "random"}
    assert (
        linear.min()["real"]
        == linear.min()["noise"]
        == linear.min()["full"]
        > linear.max()["random"]
    )
    page = (folder / "report.html").read_text()
    assert "The distilled images" in page
    assert page.count("Refused. These features cannot be inverted") == 4
    (stored,) = tmp_path.glob("runs/r/data/ridge/mnist/linear-real-2-*.npz")
    assert RidgeSet.load(stored).x.shape == (6, 5, 5)
    client, experiment = open_experiment(home, local_store(home))
    runs = {run.info.run_name: run for run in client.search_runs([experiment])}
    assert runs["ridge"].data.metrics["linear real 1 a class/weight_error"] < 1e-9
