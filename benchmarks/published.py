"""The paper's own recipe for the tied form, as in the `paper` preset. It runs on a bare host."""

from pathlib import Path
from typing import Any

from farzi.config.plans import plans_of
from farzi.config.tree import Config
from farzi.data.dataset import Dataset
from farzi.distillation.drafts import Draft
from farzi.jobs.executor import Executor
from farzi.method import learn, summarise
from farzi.runtime.progress import silent

_INNER_STEPS, _REAL_USERS = 200, 512


def by_the_recipe(
    dataset: Dataset, size: str, changes: dict[str, Any], folder: Path | None = None
) -> Draft:
    """Make a summary, with `changes` by their keys in `params.yaml`. It goes on from `folder`."""
    rows, length = map(int, size.split("x"))
    inner = {"steps": _INNER_STEPS, "lr": 0.01, "weight_decay": 0.0, "context": length}
    outer = {"steps": 4000, "checks": 40, "window": _INNER_STEPS, "starts_from": "teachers"}
    real_events = round(_REAL_USERS * min(dataset.mean_length, length))
    outer |= {"targets": "events", "real_events": real_events}
    settings = {
        "teachers": {"models": [{"name": "sasrec"}], "count": 100, "slack": float("inf")},
        "teachers.recipe.context": length,
        "distill": {"method": "farzi", "size": size, "rank": 8, "start": "random"},
        "distill.inputs": "real",
        "distill.precision": "float32",
        "distill.recipe": inner | {"batch_events": min(rows, 25) * length},
        "distill.refinement": outer,
    }
    config = Config.of(settings | changes)
    executor = Executor.of(dataset, config, silent, print, folder, folder and folder / "models")
    knowledge = learn(executor, config)
    plans = plans_of(config.distill, [teacher.name for teacher in knowledge.teachers])
    return summarise(executor, config, knowledge, plans[:1])[0]
