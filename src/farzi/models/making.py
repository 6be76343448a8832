"""Importing, calling and copying whatever a user calls a model."""

import copy
import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import CellType, FunctionType
from typing import Any

from torch import Tensor, nn

from farzi.data.vocabulary import Vocabulary
from farzi.errors import FarziError, require
from farzi.models import builtin
from farzi.models.architecture import BUILT_IN, Architecture
from farzi.models.numbering import Numbering
from farzi.runtime.devices import CPU, seeded
from farzi.runtime.tensorfiles import tensors_digest

ModelSource = str | Architecture | nn.Module | Callable[..., nn.Module]
"""A model is given by its name, as a module, or as a function or class `make(tokens)`."""


def import_model(architecture: Architecture) -> Any:
    """Import what an architecture names. It may be installed, or lie in the current folder."""
    if architecture.name not in BUILT_IN and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(architecture.import_path)
    except Exception as error:  # Importing runs the user's code.
        raise FarziError(f"Cannot import the model {architecture.name!r}: {error}.") from error


def is_ready_made(source: Any) -> bool:
    """Tell a module, or a function of no argument that loads one, from a maker of fresh ones."""
    return isinstance(source, nn.Module) or not (isinstance(source, type) or _takes_tokens(source))


def starting_weights(source: Any, name: str, numbering: Mapping[Any, int]) -> str:
    """Hash the weights that a user's model comes with, as far as that can be done without data."""
    if not (is_ready_made(source) or (numbering and not takes_architecture(source))):
        return ""
    tokens = Numbering.of(numbering or None, Vocabulary(map(str, numbering))).tokens
    digests = set()
    for seed in range(2):  # Random weights are left out, as they may differ between machines.
        with seeded(seed, CPU):
            module = make_module(source, name, tokens)
        tensors = [*module.parameters(), *module.buffers()]
        digests.add(tensors_digest(x for x in tensors if not nn.parameter.is_lazy(x)))
    return digests.pop() if len(digests) == 1 else ""


def make_module(source: Any, name: str, tokens: int) -> nn.Module:
    """Return a module of our own from a user's module, class or function.

    What a function returns is copied too, since it may be an object that the user holds.
    """
    try:
        if not isinstance(source, nn.Module):
            source = source(tokens) if _takes_tokens(source) else source()
    except Exception as error:  # The user's code can fail in any way.
        raise FarziError(
            f"Cannot make the model {name}: {type(error).__name__}: {str(error).rstrip('.')}. "
            "Give a torch.nn.Module, or a function or class make(tokens) that returns one."
        ) from error
    require(
        isinstance(source, nn.Module),
        f"The model {name} gave a {type(source).__name__}. It must give a torch.nn.Module.",
    )
    # `deepcopy` refuses computed tensors, such as the one that `weight_norm` leaves on a layer.
    held = (value for layer in source.modules() for value in vars(layer).values())
    computed = {id(x): x.detach().clone() for x in held if isinstance(x, Tensor) and not x.is_leaf}
    try:
        module: nn.Module = copy.deepcopy(source, computed)
    except (TypeError, RuntimeError) as error:
        raise FarziError(f"Cannot copy the model {name}: {error}.") from error
    for parameter in module.parameters():
        if not parameter.is_leaf:  # TorchScript's copies still hang on their originals.
            parameter.detach_().requires_grad_()
    for layer, original in zip(module.modules(), source.modules(), strict=True):
        for name, value in vars(original).items():
            if isinstance(value, FunctionType) and vars(layer).get(name) is value:
                vars(layer)[name] = _rebound(value, computed)
    return module


def _rebound(function: Any, copies: dict[int, Any]) -> Any:
    """Make a closure or a compiled method use the copy: `deepcopy` leaves it with the original."""
    function = getattr(function, "_torchdynamo_orig_callable", function)
    if not isinstance(function, FunctionType):
        return copy.deepcopy(function, copies)
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    closure = tuple(CellType(copies.get(id(value), value)) for value in cells)
    defaults = tuple(copies.get(id(value), value) for value in function.__defaults__ or ())
    rebound = FunctionType(function.__code__, function.__globals__, None, defaults, closure)
    rebound.__kwdefaults__ = function.__kwdefaults__
    return rebound


def takes_architecture(source: Any) -> bool:
    """Tell whether Farzi sets the model's shape."""
    return isinstance(source, type) and issubclass(source, builtin.SHAPED)


def _takes_tokens(make: Any) -> bool:
    """A maker takes the number of tokens if it needs an argument, or if its first is so called."""
    try:
        arguments = list(inspect.signature(make).parameters.values())
    except (TypeError, ValueError):
        return True
    named = [each for each in arguments if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    if not named:
        return False
    return named[0].default is named[0].empty or named[0].name == "tokens" or isinstance(make, type)
