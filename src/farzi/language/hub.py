"""Loading the parts of a Hugging Face causal language model, without ever running its own code."""

import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from farzi.errors import FarziError, require


def without_prefix(name: str) -> str:
    """Return a model's name or folder as `transformers` takes it."""
    return name.removeprefix("hf:")


def folder_of(name: str) -> Path:
    """Return the folder that a name gives. It does not exist for a model on the hub."""
    return Path(without_prefix(name)).expanduser()


@cache
def model_config(name: str) -> Any:
    """Return a model's configuration, and refuse any but a causal language model's."""
    config = load_part("AutoConfig", name)
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    causal = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.model_type)
    kinds = config.architectures or [causal or config.model_type]
    # A model that also reads images is saved under another name than that of its language part.
    multimodal = kinds[0].endswith("ForConditionalGeneration") and not config.is_encoder_decoder
    require(
        causal in kinds or (causal and multimodal),
        f"{name} is a {kinds[0]}, which is not a causal language model. Name one that predicts "
        "the next token, such as hf:distilbert/distilgpt2.",
    )
    return config


def load_part(loader: str, name: str, **options: Any) -> Any:
    """Load a model's configuration, tokenizer or weights with one of `transformers`' classes."""
    require(
        find_spec("transformers"),
        f"{name} needs Farzi's `hf` extra: run pip install '.[hf]' in its folder.",
    )
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"  # That would call a service of the hub's.
    import transformers

    folder = folder_of(name)
    source = str(folder) if folder.is_dir() else without_prefix(name)
    transformers.logging.disable_progress_bar()
    try:
        return getattr(transformers, loader).from_pretrained(
            source, trust_remote_code=False, **options
        )
    except MemoryError:
        raise
    except Exception as error:  # The hub's client and the library raise many kinds.
        require(
            "trust_remote_code" not in str(error),
            f"{name} needs code of its own, which Farzi never runs. Name a model whose kind is "
            "part of transformers.",
        )
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise FarziError(
            f"Cannot load {name}: {reason}. Check the name and the network, or give a folder that "
            "holds the model and its tokenizer, as hf:FOLDER."
        ) from error
