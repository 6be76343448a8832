"""Farzi distils a large set of event sequences into a tiny one that trains a model just as well."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from farzi.errors import FarziError
from farzi.version import VERSION

if TYPE_CHECKING:
    from farzi.api import audit, distill, evaluate
    from farzi.data.filters import Filters
    from farzi.data.readers.settings import Reading
    from farzi.data.splits import Split
    from farzi.engine.unrolling import OptimizerState, unroll
    from farzi.models.architecture import Architecture
    from farzi.models.builtin import SequenceModel
    from farzi.ridge.estimator import RidgeDistiller
    from farzi.ridge.settings import FeatureSettings
    from farzi.ridge.storage import RidgeSet
    from farzi.scoring.collapse import Collapse, measure_collapse
    from farzi.summaries.dataset import SummaryDataset, summary_loss
    from farzi.summaries.export import export
    from farzi.summaries.recipe import Recipe
    from farzi.summaries.storage import load_summary, save_summary
    from farzi.summaries.summary import Summary
    from farzi.synthesis.settings import Refinement, StudentRecipe
    from farzi.training.loop import train

__version__ = VERSION
__all__ = [
    "Architecture",
    "Collapse",
    "FarziError",
    "FeatureSettings",
    "Filters",
    "OptimizerState",
    "Reading",
    "Recipe",
    "Refinement",
    "RidgeDistiller",
    "RidgeSet",
    "SequenceModel",
    "Split",
    "StudentRecipe",
    "Summary",
    "SummaryDataset",
    "audit",
    "distill",
    "evaluate",
    "export",
    "load_summary",
    "measure_collapse",
    "save_summary",
    "summary_loss",
    "train",
    "unroll",
]

# Imported on first use, so that `farzi.unroll` needs only PyTorch and light commands start at once.
_HOMES = {
    "Architecture": "models.architecture",
    "Collapse": "scoring.collapse",
    "FeatureSettings": "ridge.settings",
    "Filters": "data.filters",
    "OptimizerState": "engine.unrolling",
    "Reading": "data.readers.settings",
    "Recipe": "summaries.recipe",
    "Refinement": "synthesis.settings",
    "RidgeDistiller": "ridge.estimator",
    "RidgeSet": "ridge.storage",
    "SequenceModel": "models.builtin",
    "Split": "data.splits",
    "StudentRecipe": "synthesis.settings",
    "Summary": "summaries.summary",
    "SummaryDataset": "summaries.dataset",
    "audit": "api",
    "distill": "api",
    "evaluate": "api",
    "export": "summaries.export",
    "load_summary": "summaries.storage",
    "measure_collapse": "scoring.collapse",
    "save_summary": "summaries.storage",
    "summary_loss": "summaries.dataset",
    "train": "training.loop",
    "unroll": "engine.unrolling",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'farzi' has no attribute {name!r}")
    return getattr(import_module(f"farzi.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
