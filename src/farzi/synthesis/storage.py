"""The summary file: one safetensors file, readable without this package."""

import json
import math
from dataclasses import asdict, fields
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor

from farzi.errors import FarziError, require
from farzi.synthesis.summary import Summary
from farzi.tensorfiles import read_tensors, write_tensors
from farzi.training.recipe import Recipe

FORMAT_VERSION = 1
KNOWN_FEATURES: frozenset[str] = frozenset()


def save_summary(summary: Summary, path: str | PathLike[str]) -> None:
    """Write a summary file. An existing one is replaced only once the new one is whole."""
    tensors = {"latent": summary.latent, "decoder": summary.decoder, "lengths": summary.lengths}
    if summary.tokens is not None:
        tensors["tokens"] = summary.tokens
    structured = {
        "vocabulary": summary.vocabulary,
        "special_tokens": summary.special_tokens,
        "recipe": asdict(summary.recipe),
        "requires": [],
        "provenance": summary.provenance,
    }
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "form": summary.form,
        "temperature": repr(summary.temperature),
        **{key: json.dumps(value, separators=(",", ":")) for key, value in structured.items()},
    }
    write_tensors(Path(path), tensors, metadata)


def load_summary(path: str | PathLike[str]) -> Summary:
    """Read a summary file, and check that it is whole."""
    tensors, metadata = read_tensors(Path(path), "summary file", FORMAT_VERSION)
    try:
        unknown = set(json.loads(metadata["requires"])) - KNOWN_FEATURES
        summary = None if unknown else _assemble(tensors, metadata)
    except KeyError as error:
        raise FarziError(f"{path} is not a whole summary: it has no {error}.") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise FarziError(f"{path} is damaged: {error} Copy or make it again.") from error
    if summary is None:
        raise FarziError(
            f"{path} needs features that this Farzi lacks: {sorted(unknown)}. Upgrade."
        )
    return summary


def _assemble(tensors: dict[str, Tensor], metadata: dict[str, str]) -> Summary:
    require(metadata["form"] in ("tied", "labelled"), f"its form is {metadata['form']!r}.")
    parsed = {}
    for key in ("vocabulary", "special_tokens", "recipe", "provenance", "temperature"):
        try:
            parsed[key] = json.loads(metadata[key])
        except ValueError as error:
            raise FarziError(f"its {key} cannot be read.") from error
    known = {field.name for field in fields(Recipe)}
    parsed["recipe"] = Recipe(**{key: v for key, v in parsed["recipe"].items() if key in known})
    tokens = tensors["tokens"] if metadata["form"] == "labelled" else None
    summary = Summary(tensors["latent"], tensors["decoder"], tensors["lengths"], tokens, **parsed)
    _check(summary)
    return summary


def _check(summary: Summary) -> None:
    latent, decoder, lengths, tokens = (
        summary.latent,
        summary.decoder,
        summary.lengths,
        summary.tokens,
    )
    require(
        latent.dim() == 3 and decoder.dim() == 2 and latent.shape[2] == len(decoder),
        f"latent {tuple(latent.shape)} does not fit decoder {tuple(decoder.shape)}.",
    )
    require(
        isinstance(summary.vocabulary, list) and len(summary.vocabulary) == decoder.shape[1],
        f"its vocabulary does not name the decoder's {decoder.shape[1]} columns.",
    )
    for name, factor in {"latent": latent, "decoder": decoder}.items():
        require(
            factor.is_floating_point() and torch.isfinite(factor).all(),
            f"its {name} holds values that are not finite numbers.",
        )
    require(0 < summary.temperature < math.inf, "its temperature is not above 0.")
    require(
        _indices(lengths, latent.shape[:1], latent.shape[1] + 1) and lengths.any(),
        "its lengths do not fit its latent.",
    )
    require(
        tokens is None or _indices(tokens, latent.shape[:2], decoder.shape[1]),
        "its tokens do not fit its latent and its vocabulary.",
    )


def _indices(tensor: Tensor, shape: torch.Size, bound: int) -> bool:
    whole = tensor.shape == shape and not tensor.is_floating_point()
    return whole and bool(((tensor >= 0) & (tensor < bound)).all())
