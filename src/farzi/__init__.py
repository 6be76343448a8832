"""Farzi distils a large set of event sequences into a tiny one that trains a model just as well."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from farzi.errors import FarziError
from farzi.version import VERSION

if TYPE_CHECKING:
    from farzi.api import distill, evaluate
    from farzi.data.filters import Filters
    from farzi.data.readers.settings import Reading
    from farzi.data.splits import Split
    from farzi.delivery.loader import SummaryDataset, summary_loss
    from farzi.delivery.rows import export
    from farzi.engine.unrolling import OptimizerState, unroll
    from farzi.evaluation.collapse import Collapse, measure_collapse
    from farzi.models.architecture import Architecture
    from farzi.models.base import SequenceModel
    from farzi.ridge.estimator import RidgeDistiller
    from farzi.ridge.settings import FeatureSettings
    from farzi.ridge.storage import RidgeSet
    from farzi.synthesis.settings import Refinement, StudentRecipe
    from farzi.synthesis.storage import load_summary, save_summary
    from farzi.synthesis.summary import Summary
    from farzi.training.recipe import Recipe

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
    "distill",
    "evaluate",
    "export",
    "load_summary",
    "measure_collapse",
    "save_summary",
    "summary_loss",
    "unroll",
]

# Imported on first use, so that `farzi.unroll` needs only PyTorch and light commands start at once.
_HOMES = {
    "Architecture": "models.architecture",
    "Collapse": "evaluation.collapse",
    "FeatureSettings": "ridge.settings",
    "Filters": "data.filters",
    "OptimizerState": "engine.unrolling",
    "Reading": "data.readers.settings",
    "Recipe": "training.recipe",
    "Refinement": "synthesis.settings",
    "RidgeDistiller": "ridge.estimator",
    "RidgeSet": "ridge.storage",
    "SequenceModel": "models.base",
    "Split": "data.splits",
    "StudentRecipe": "synthesis.settings",
    "Summary": "synthesis.summary",
    "SummaryDataset": "delivery.loader",
    "distill": "api",
    "evaluate": "api",
    "export": "delivery.rows",
    "load_summary": "synthesis.storage",
    "measure_collapse": "evaluation.collapse",
    "save_summary": "synthesis.storage",
    "summary_loss": "delivery.loader",
    "unroll": "engine.unrolling",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'farzi' has no attribute {name!r}")
    return getattr(import_module(f"farzi.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
