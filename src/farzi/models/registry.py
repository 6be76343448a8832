"""Models by name or by import path."""

import pkgutil
import sys
from pathlib import Path

import torch

from farzi.devices import seeded
from farzi.errors import FarziError
from farzi.models.architecture import BUILT_IN, Architecture
from farzi.models.base import SequenceModel


def model_class(architecture: Architecture) -> type[SequenceModel]:
    """A user's module may be installed, or lie in the current folder."""
    if architecture.name not in BUILT_IN and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(architecture.import_path)
    except (ImportError, AttributeError, ValueError) as error:
        raise FarziError(f"Cannot import the model {architecture.name!r}: {error}.") from error
    if not (isinstance(found, type) and issubclass(found, SequenceModel)):
        raise FarziError(f"The model {architecture.name!r} must subclass farzi.SequenceModel.")
    return found


def build_model(
    architecture: Architecture, vocabulary: int, context: int, seed: int
) -> SequenceModel:
    """A model with fresh random weights, on the CPU. The global generator is left as it was."""
    with seeded(seed, torch.device("cpu")):
        return model_class(architecture)(architecture, vocabulary, context)
