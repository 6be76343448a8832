"""A Hugging Face causal language model as a teacher or a student."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import torch
from torch import nn

from farzi.data.vocabulary import Vocabulary
from farzi.errors import require
from farzi.language.hub import load_part, model_config
from farzi.language.tokenizer import model_tokenizer
from farzi.models.architecture import Architecture
from farzi.models.factory import ModelFactory
from farzi.models.layout import AS_TRAINED, Layout
from farzi.runtime.memory import allowances

_COPIES_IN_TRAINING = 6  # They are the weights, their gradients, Adam's two, and two checkpoints.


class LanguageModel(ModelFactory):
    """Loads copies of `hf:NAME`."""

    pretrained = True

    @classmethod
    def load(
        cls, architecture: Architecture, vocabulary: Vocabulary, context: int, device: torch.device
    ) -> "LanguageModel":
        """Check that the model suits the data and the machine, and try it on a tiny batch."""
        name = architecture.name
        _check(name, vocabulary, context, device)
        load = partial(load_language_model, name)
        model = cls.of(architecture, vocabulary, context, None, device, load, AS_TRAINED)
        first = model_tokenizer(name).first_token
        return replace(model, abilities=model.abilities._replace(first_token=first))

    def _with_room_for_padding(self, module: nn.Module, layout: Layout) -> None:
        """Its tokenizer's order is its own."""

    def _made(self, source: Callable[[], nn.Module]) -> nn.Module:
        return source()


def load_language_model(name: str) -> nn.Module:
    """Load a new copy of `hf:NAME` in float32, which keeps no cache unless it is asked to."""
    # Left to itself, the library may fetch kernels from the hub, and those are remote code too.
    module, loaded = load_part(
        "AutoModelForCausalLM",
        name,
        dtype=torch.float32,
        use_kernels=False,
        output_loading_info=True,
    )
    missing = sorted(loaded["missing_keys"])
    require(
        not missing,
        f"The checkpoint of {name} lacks {len(missing):,} of its model's weights, such as "
        f"{missing[:2]}, which would be random. Save the whole model with save_pretrained.",
    )
    module.config.use_cache = False
    return cast(nn.Module, module)


def _check(name: str, vocabulary: Sequence[str | None], context: int, device: torch.device) -> None:
    """Refuse, before its weights are fetched, a model that cannot train on such rows here."""
    require(
        model_tokenizer(name).vocabulary == vocabulary,
        f"{name} has another tokenizer than the one that this data was read with, so it would "
        f"misread every token. Distil with {name} as the teacher, or with one that shares it.",
    )
    longest = longest_row(name)
    require(
        context <= (longest or context),
        f"Rows of {context:,} tokens are past the context of {name}, which is {longest}. Give a "
        "size with shorter sequences, or cut them with recipe.context.",
    )
    from transformers import AutoModelForCausalLM

    with torch.device("meta"):
        empty = AutoModelForCausalLM.from_config(model_config(name), trust_remote_code=False)
    needed = 4 * _COPIES_IN_TRAINING * empty.num_parameters()
    for free, source, _ in allowances() if device.type == "cpu" else ():
        require(
            needed <= free,
            f"{name} has {empty.num_parameters():,} weights, and needs at least "
            f"{needed / 1e9:,.1f} GB of memory to train. {source.capitalize()} leaves "
            f"{max(free, 0) / 1e9:.1f} GB. Name a smaller model.",
        )


def longest_row(name: str) -> int | None:
    """Return the most tokens that `hf:NAME` reads at once, if it has such a limit."""
    longest = getattr(model_config(name).get_text_config(), "max_position_embeddings", None)
    return longest and longest - (model_tokenizer(name).first_token is not None)


def width_of(name: str) -> int:
    """Return the size of the hidden states of `hf:NAME`."""
    return int(model_config(name).get_text_config().hidden_size)
