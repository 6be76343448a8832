"""From whatever a user calls a model to as many checked copies of it as a run needs."""

import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self

import torch
from torch import nn

from farzi.data.vocabulary import Vocabulary
from farzi.errors import require
from farzi.models.architecture import BUILT_IN, Architecture
from farzi.models.builtin import SequenceModel
from farzi.models.dropout import scale_dropout, scaled
from farzi.models.identity import identity
from farzi.models.layout import AS_TRAINED, UNDECLARED, Layout
from farzi.models.making import import_model, is_ready_made, make_module, takes_architecture
from farzi.models.model import Abilities, Model
from farzi.models.numbering import Numbering, own_numbering_message
from farzi.models.padding import reserved_number
from farzi.models.trial import behaviour_digest, try_module
from farzi.runtime.devices import CPU, memory_advice, seeded
from farzi.runtime.files import settings_digest
from farzi.runtime.memory import allowances
from farzi.runtime.tensorfiles import tensors_digest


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

    numbered: bool = False
    """It is true if the numbering is the user's."""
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
        layout: Layout = UNDECLARED,
    ) -> Self:
        """Find a model and try it on a tiny batch, for rows of up to `context` positions."""
        # A worker cannot import what a script or a notebook defined, so it is sent the object.
        if source is None and architecture.name.startswith("__main__:"):
            source = import_model(architecture)
        numbering = None if architecture.name in BUILT_IN else numbering
        untried = cls(architecture, source, Numbering.of(numbering, vocabulary), Abilities(0))
        if untried.built_in:
            _check_table(len(vocabulary), architecture.width)
        # A shaped model is built for its rows. Only an untied one stands for a user's.
        if not untried.ordinary:
            context, tied = layout.length or context, issubclass(untried._resolved(), SequenceModel)
            layout = (
                AS_TRAINED if tied and layout == UNDECLARED else layout._replace(length=context)
            )
        with seeded(0, CPU), memory_advice("the number of tokens (--max-vocabulary)"):
            module = untried._module(context, 1.0)
            if numbering is None and (room := untried._with_room_for_padding(module, layout)):
                torch.default_generator.manual_seed(0)
                untried, module = room, room._module(context, 1.0)
            module, numbers = module.to(device), untried.numbering
        abilities = try_module(module, architecture.name, numbers, layout, context)
        code = "built in" if untried.built_in else identity(untried._resolved(), module)
        tried = Model(module, numbers, abilities, context)
        behaviour = None if untried.built_in or cls.pretrained else behaviour_digest(tried, numbers)
        numbered = tensors_digest([torch.from_numpy(numbers.numbers)])
        weights = tensors_digest(module.parameters())
        described = [
            asdict(architecture),
            abilities.layout,
            numbered,
            weights,
            behaviour,
            code or uuid.uuid4().hex,
        ]
        factory = replace(
            untried,
            abilities=abilities,
            parameters=sum(parameter.numel() for parameter in module.parameters()),
            digest=settings_digest(described),
            weights_digest=weights,
            identified=code is not None,
            numbered=numbering is not None,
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
        return not takes_architecture(self._resolved())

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
            module = self._module(self.abilities.layout.length or context, dropout_scale).to(device)
            model = Model(module, self.numbering, self.abilities, context, dropout_scale)
            if any(map(nn.parameter.is_lazy, module.parameters())):
                model.predict(torch.zeros(1, 1, dtype=torch.long, device=device))
        return model

    def fed(self, layout: Layout) -> Self:
        """Return the same model, to be fed in another way."""
        abilities = self.abilities._replace(layout=layout, longest=layout.length)
        return replace(self, abilities=abilities, digest=settings_digest([self.digest, layout]))

    def _with_room_for_padding(self, module: nn.Module, layout: Layout) -> Self | None:
        """Return it with one more number, if it pads and Farzi's order leaves none for that."""
        tokens = self.numbering.tokens
        reserved = reserved_number(module, tokens)
        if not (layout.padding == "left" if reserved is None else reserved < tokens):
            return None
        constants = (x for x in module.state_dict(keep_vars=True).values() if not x.requires_grad)
        if self.ready_made or any(len(x) >= tokens for x in constants if x.dim() in (1, 2)):
            require(reserved is None, own_numbering_message(self.name, reserved))
            return None
        return replace(self, numbering=Numbering.around(tokens, last=bool(reserved)))

    def _resolved(self) -> Any:
        return import_model(self.architecture) if self.source is None else self.source

    def _module(self, context: int, dropout_scale: float) -> nn.Module:
        source, shape = self._resolved(), self.architecture
        if takes_architecture(source):
            shape = replace(shape, dropout=float(scaled(shape.dropout, dropout_scale)))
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


def _check_table(tokens: int, width: int) -> None:
    """Refuse at once a model whose table could not even be held with its gradient and Adam's."""
    for free, source, _ in allowances():
        require(
            (needed := 16 * tokens * width) <= free,
            f"With {tokens:,} tokens this run needs at least {needed / 1e9:,.1f} GB more memory, "
            f"and {source} leaves {max(free, 0) / 1e9:.1f} GB. Keep fewer (--max-vocabulary).",
        )
