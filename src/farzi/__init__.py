"""Farzi distils a large set of event sequences into a tiny one that trains a model just as well."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from farzi.errors import FarziError as FarziError
from farzi.version import VERSION

if TYPE_CHECKING:
    from farzi.api import audit as audit
    from farzi.api import distill as distill
    from farzi.api import evaluate as evaluate
    from farzi.api import update as update
    from farzi.config.distillation import Refinement as Refinement
    from farzi.config.distillation import StudentRecipe as StudentRecipe
    from farzi.config.ridge import FeatureSettings as FeatureSettings
    from farzi.data.filters import Filters as Filters
    from farzi.data.reading import Reading as Reading
    from farzi.data.splits import Split as Split
    from farzi.engine.unrolling import OptimizerState as OptimizerState
    from farzi.engine.unrolling import unroll as unroll
    from farzi.models.architecture import Architecture as Architecture
    from farzi.models.builtin import SequenceModel as SequenceModel
    from farzi.research.collapse import Collapse as Collapse
    from farzi.research.collapse import measure_collapse as measure_collapse
    from farzi.research.ridge.estimator import RidgeDistiller as RidgeDistiller
    from farzi.research.ridge.storage import RidgeSet as RidgeSet
    from farzi.summary.coder import compress as compress
    from farzi.summary.dataset import SummaryDataset as SummaryDataset
    from farzi.summary.dataset import summary_loss as summary_loss
    from farzi.summary.export import export as export
    from farzi.summary.recipe import Recipe as Recipe
    from farzi.summary.storage import load_summary as load_summary
    from farzi.summary.storage import save_summary as save_summary
    from farzi.summary.summary import Summary as Summary
    from farzi.training.loop import train as train

__version__ = VERSION

# Imported on first use, so that `farzi.unroll` needs only PyTorch and light commands start at once.
_HOMES = {
    "Architecture": "models.architecture",
    "Collapse": "research.collapse",
    "FeatureSettings": "config.ridge",
    "Filters": "data.filters",
    "OptimizerState": "engine.unrolling",
    "Reading": "data.reading",
    "Recipe": "summary.recipe",
    "Refinement": "config.distillation",
    "RidgeDistiller": "research.ridge.estimator",
    "RidgeSet": "research.ridge.storage",
    "SequenceModel": "models.builtin",
    "Split": "data.splits",
    "StudentRecipe": "config.distillation",
    "Summary": "summary.summary",
    "SummaryDataset": "summary.dataset",
    "audit": "api",
    "compress": "summary.coder",
    "distill": "api",
    "evaluate": "api",
    "export": "summary.export",
    "load_summary": "summary.storage",
    "measure_collapse": "research.collapse",
    "save_summary": "summary.storage",
    "summary_loss": "summary.dataset",
    "train": "training.loop",
    "unroll": "engine.unrolling",
    "update": "api",
}
__all__ = sorted(["FarziError", *_HOMES])  # noqa: PLE0605


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'farzi' has no attribute {name!r}")
    return getattr(import_module(f"farzi.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
