"""From whatever a user calls a model to as many checked copies of it as a run needs."""

import copy
import inspect
import pkgutil
import sys
import uuid
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from farzi.data.vocabulary import Vocabulary
from farzi.errors import FarziError, require
from farzi.models import builtin
from farzi.models.architecture import BUILT_IN, Architecture
from farzi.models.identity import identity
from farzi.models.model import Abilities, Model, scale_dropout
from farzi.models.numbering import Numbering
from farzi.models.trial import behaviour_digest, try_module
from farzi.runtime.devices import CPU, memory_advice, seeded
from farzi.runtime.files import settings_digest
from farzi.runtime.memory import allowances
from farzi.runtime.tensorfiles import tensors_digest

ModelSource = str | Architecture | nn.Module | Callable[..., nn.Module]
"""A model is given by its name, as a module, or as a function or class `make(tokens)`."""


@dataclass(frozen=True)
class ModelFactory:
    """Builds copies of one model. The user's own object is never changed, moved or trained."""

    architecture: Architecture
    source: Any
    """This is the user's object, or None where it is imported by the architecture's name."""
    numbering: Numbering
    abilities: Abilities
    parameters: int = 0
    digest: str = ""
    """This hash changes with the model's code, its settings and the weights that it starts from."""
    weights_digest: str = ""
    fixed_weights: bool = False
    """It is true if every copy starts from the same weights, which may be trained ones."""
    identified: bool = True
    """It is false if a change to the model could go unseen. Its results are then never cached."""

    pretrained: ClassVar[bool] = False
    """It is true for a language model whose weights are public, and which is only fine-tuned."""

    @classmethod
    def of(
        cls,
        architecture: Architecture,
        vocabulary: Vocabulary,
        context: int,
        numbering: Mapping[Any, int] | None = None,
        device: torch.device = CPU,
        source: Any = None,
    ) -> Self:
        """Find a model and try it on a tiny batch, for rows of up to `context` positions."""
        # A worker cannot import what a script or a notebook defined, so it is sent the object.
        if source is None and architecture.name.startswith("__main__:"):
            source = import_model(architecture)
        numbers = Numbering.of(None if architecture.name in BUILT_IN else numbering, vocabulary)
        untried = cls(architecture, source, numbers, Abilities(0))
        if untried.built_in:
            _check_table(len(vocabulary), architecture.width)
        with seeded(0, CPU), memory_advice("the number of tokens (--max-vocabulary)"):
            module = untried._module(context, 1.0).to(device)
        abilities = try_module(module, architecture.name, numbers, context)
        code = "built in" if untried.built_in else identity(untried._resolved(), module)
        tried = Model(module, numbers, abilities, context)
        behaviour = None if untried.built_in or cls.pretrained else behaviour_digest(tried, numbers)
        numbered = tensors_digest([torch.from_numpy(numbers.numbers)])
        weights = tensors_digest(module.parameters())
        described = [asdict(architecture), numbered, weights, behaviour, code or uuid.uuid4().hex]
        factory = replace(
            untried,
            abilities=abilities,
            parameters=sum(parameter.numel() for parameter in module.parameters()),
            digest=settings_digest(described),
            weights_digest=weights,
            identified=code is not None,
        )
        fixed = not factory.built_in and (
            factory.ready_made
            or tensors_digest(factory.build(context, 1, device).module.parameters()) == weights
        )
        return replace(factory, fixed_weights=fixed)

    @property
    def name(self) -> str:
        """Return the built-in name, or `module:name` for the user's own model."""
        return self.architecture.name

    @property
    def built_in(self) -> bool:
        """Tell whether this is one of Farzi's models."""
        return self.name in BUILT_IN

    @property
    def ordinary(self) -> bool:
        """Tell whether this is a user's module that owes nothing to `SequenceModel`."""
        return not _takes_architecture(self._resolved())

    @property
    def ready_made(self) -> bool:
        """Tell whether the user gave a module or its loader, and not a way to make fresh ones."""
        return is_ready_made(self._resolved())

    def context(self, wanted: int) -> int:
        """Return `wanted`, or the most positions that the model takes if that is less."""
        return min(wanted, self.abilities.longest or wanted)

    def build(
        self, context: int, seed: int, device: torch.device, dropout_scale: float = 1.0
    ) -> Model:
        """Build a copy. Its random weights depend on `seed` alone, and not on the device."""
        with seeded(seed, CPU):
            module = self._module(context, dropout_scale).to(device)
            model = Model(module, self.numbering, self.abilities, context)
            if any(map(nn.parameter.is_lazy, module.parameters())):
                model.predict(torch.zeros(1, 1, dtype=torch.long, device=device))
        return model

    def _resolved(self) -> Any:
        return import_model(self.architecture) if self.source is None else self.source

    def _module(self, context: int, dropout_scale: float) -> nn.Module:
        source, shape = self._resolved(), self.architecture
        if _takes_architecture(source):
            shape = replace(shape, dropout=shape.dropout * dropout_scale)
            built: nn.Module = source(shape, self.numbering.tokens, context)
            return built
        require(
            shape == Architecture(shape.name),
            f"The model {shape.name} sets its own width, layers, heads and dropout. Omit them.",
        )
        scale_dropout(module := self._made(source), dropout_scale)
        return module

    def _made(self, source: Any) -> nn.Module:
        return make_module(source, self.name, self.numbering.tokens)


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
    if not (is_ready_made(source) or (numbering and not _takes_architecture(source))):
        return ""
    tokens = Numbering.of(numbering, Vocabulary(map(str, numbering))).tokens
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
    return module


def _takes_architecture(source: Any) -> bool:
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


def _check_table(tokens: int, width: int) -> None:
    """Refuse at once a model whose table could not even be held with its gradient and Adam's."""
    for free, source, _ in allowances():
        require(
            (needed := 16 * tokens * width) <= free,
            f"With {tokens:,} tokens this run needs at least {needed / 1e9:,.1f} GB more memory, "
            f"and {source} leaves {max(free, 0) / 1e9:.1f} GB. Keep fewer (--max-vocabulary).",
        )
