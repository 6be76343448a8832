"""The summary file: one safetensors file, readable without this package."""

import json
from dataclasses import asdict, replace
from operator import methodcaller
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from farzi.data.vocabulary import Vocabulary
from farzi.errors import FarziError, require
from farzi.runtime.files import output_path
from farzi.runtime.settings import checked
from farzi.runtime.tensorfiles import encoded_bytes, read_tensors, write_tensors
from farzi.summary.codec import FACTORS
from farzi.summary.coded import CODED, Code, decoded
from farzi.summary.entropy import TableReader, packed, padding_for
from farzi.summary.quantized import INT8
from farzi.summary.recipe import Recipe
from farzi.summary.sparse import SPARSE
from farzi.summary.summary import Summary

FORMAT_VERSION = 1
VOCABULARY_TENSOR = "vocabulary-tensor"
"""This feature moves the vocabulary's JSON into a tensor of bytes, where it is too long."""
CODECS = (SPARSE, INT8, FACTORS)
"""The first that suits is taken."""
KNOWN_FEATURES = {CODED, VOCABULARY_TENSOR, *(codec.feature for codec in CODECS if codec.feature)}

SummarySource = Summary | str | PathLike[str]

_HEADER_BYTES = 99_000_000  # safetensors reads no header of over 100 MB.
_PACKED_KEYS = ("vocabulary", "provenance")
_JSON_KEYS = ("vocabulary", "special_tokens", "recipe", "provenance", "temperature")


def save_summary(summary: Summary, path: str | PathLike[str]) -> None:
    """Write a summary file. It replaces only another summary, and only once it is whole.

    The same summary always gives the same bytes.

    Example:
        >>> farzi.save_summary(summary, "copy.safetensors")
        >>> farzi.load_summary("copy.safetensors").size == summary.size
        True
    """
    require(isinstance(summary, Summary), "save_summary takes the summary first, then the path.")
    write_tensors(output_path(path, "a summary", is_summary_file), *_contents(as_summary(summary)))


def file_bytes(summary: Summary) -> int:
    """Return the size of the file that `save_summary` writes."""
    return encoded_bytes(*_contents(summary))


def is_coded(summary: Summary) -> bool:
    """Tell whether a summary is still what its code gives."""
    return summary.code is not None and summary.code.digest == summary.digest()


def _plain_tensors(summary: Summary) -> tuple[dict[str, Tensor], list[str]]:
    indices = {"lengths": summary.lengths}
    if summary.tokens is not None:
        indices["tokens"] = summary.tokens
    codec = next(codec for codec in CODECS if isinstance(summary.targets, codec.kind))
    if codec.feature:
        indices = {name: _narrowed(tensor) for name, tensor in indices.items()}
    return codec.encode(summary.targets) | indices, [codec.feature] if codec.feature else []


def _contents(summary: Summary) -> tuple[dict[str, Tensor], dict[str, str]]:
    structured = {
        "vocabulary": summary.vocabulary,
        "special_tokens": summary.special_tokens,
        "recipe": asdict(summary.recipe),
        "provenance": summary.provenance,
    }
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "form": summary.form,
        "temperature": repr(1.0 if summary.top else summary.temperature),
        **{key: _as_json(key, value) for key, value in structured.items()},
    }
    if summary.code and is_coded(summary):
        texts = {key: metadata.pop(key) for key in _PACKED_KEYS}
        tensors = summary.code.tensors | {key: packed(text) for key, text in texts.items()}
        tensors |= padding_for(summary.code.values + sum(map(len, texts.values())), tensors)
        return tensors, {**metadata, "requires": json.dumps([CODED])}
    tensors, features = _plain_tensors(summary)
    if len(json.dumps(metadata)) > _HEADER_BYTES:
        text = bytearray(metadata.pop("vocabulary"), "ascii")
        tensors["vocabulary"] = torch.from_numpy(np.frombuffer(text, np.uint8))
        features.append(VOCABULARY_TENSOR)
    return tensors, {**metadata, "requires": json.dumps(features)}


def _as_json(key: str, value: object) -> str:
    try:
        return json.dumps(value, separators=(",", ":"), default=methodcaller("tolist"))
    except (AttributeError, TypeError, ValueError) as error:
        raise FarziError(f"The summary's {key} must hold only what JSON can: {error}.") from error


def _narrowed(indices: Tensor) -> Tensor:
    return indices.short() if indices.max() < 2**15 else indices.int()


def load_summary(path: str | PathLike[str]) -> Summary:
    """Read a summary file, and check that it is whole.

    Example:
        >>> summary = farzi.load_summary("summary.safetensors")
        >>> str(summary.size), summary.form, len(summary.vocabulary)
        ('20x10', 'labelled', 60)
    """
    tensors, metadata = read_tensors(Path(path).expanduser(), "summary file", FORMAT_VERSION)
    try:
        features = set(json.loads(metadata["requires"]))
        summary = _assemble(tensors, metadata, features) if features <= KNOWN_FEATURES else None
    except KeyError as error:
        raise FarziError(f"{path} is not a whole summary: it has no {error}.") from error
    except (
        ValueError,
        TypeError,
        AttributeError,
        IndexError,
        OverflowError,
        RecursionError,
    ) as error:
        raise FarziError(f"{path} is damaged: {error} Copy or make it again.") from error
    if summary is None:
        unknown = sorted(features - KNOWN_FEATURES)
        raise FarziError(f"{path} needs features that this Farzi lacks: {unknown}. Upgrade.")
    return summary


def as_summary(source: SummarySource) -> Summary:
    """Return the summary that a caller gave, as an object or as a path, once it is checked."""
    if isinstance(source, str | PathLike):
        return load_summary(source)
    require(
        isinstance(source, Summary), f"Give a summary or its path, not {type(source).__name__}."
    )
    try:
        return _checked(source)
    except FarziError as error:
        raise FarziError(f"The summary cannot be used: {error}") from None


def is_summary_file(path: Path) -> bool:
    """Tell from its header whether a file is a summary, of this or of any other version."""
    try:
        with safe_open(path, framework="pt") as file:
            return {"format_version", "form", "recipe"} <= set(file.metadata() or ())
    except (SafetensorError, OSError):
        return False


def _assemble(tensors: dict[str, Tensor], metadata: dict[str, str], features: set[str]) -> Summary:
    require(metadata["form"] in ("tied", "labelled"), f"its form is {metadata['form']!r}.")
    if VOCABULARY_TENSOR in features:
        metadata = {**metadata, "vocabulary": tensors["vocabulary"].numpy().tobytes().decode()}
    reader, parsed = TableReader(tensors) if CODED in features else None, {}
    if reader:
        metadata = metadata | {key: reader.text(key) for key in _PACKED_KEYS}
    for key in _JSON_KEYS:
        try:
            parsed[key] = json.loads(metadata[key])
        except json.JSONDecodeError as error:
            raise FarziError(f"its {key} cannot be read.") from error
    parsed["recipe"] = checked("recipe", parsed["recipe"], Recipe, stored=True)
    require(isinstance(parsed["vocabulary"], list), "its vocabulary is not a list.")
    if reader:
        lengths, tokens, targets = decoded(reader, parsed.pop("temperature"))
        summary = _checked(Summary(lengths=lengths, tokens=tokens, targets=targets, **parsed))
        own = {key: tensors[key] for key in tensors if key == "tables" or key in reader.tables}
        unpacked = sum(len(metadata[key]) for key in _PACKED_KEYS)
        return replace(summary, code=Code(own, reader.values - unpacked, summary.digest()))
    tokens = tensors["tokens"] if metadata["form"] == "labelled" else None
    codec = next(codec for codec in CODECS if codec.feature in (*features, None))
    targets = codec.decode(tensors, parsed.pop("temperature"))
    return _checked(Summary(lengths=tensors["lengths"], tokens=tokens, targets=targets, **parsed))


def _checked(summary: Summary) -> Summary:
    """Refuse a summary whose parts do not fit, and give the others their usual types."""
    summary.targets.check()
    require(summary.tokens is not None or not summary.top, "a tied summary cannot be sparse.")
    size, count, ids = summary.size, summary.targets.vocabulary_size, summary.vocabulary
    require(len(ids) == count, f"its vocabulary does not name the decoder's {count} columns.")
    require(set(map(type, ids)) <= {str, int, type(None)}, "its vocabulary holds other than ids.")
    require(
        isinstance(summary.special_tokens, dict)
        and all(token in range(count) for token in summary.special_tokens.values()),
        "its special_tokens do not name columns of its decoder.",
    )
    require(isinstance(summary.provenance, dict), "its provenance is not a JSON object.")
    named = [str(name) for name in ids if name is not None]
    require(len(set(named)) == len(named), "its vocabulary holds an id twice.")
    nameless = {token for token, name in enumerate(ids) if name is None}
    require(  # A pretrained tokenizer may skip numbers.
        nameless <= set(summary.special_tokens.values()) or "tokenizer" in summary.provenance,
        "its vocabulary lacks an id.",
    )
    lengths, tokens = summary.lengths, summary.tokens
    require(
        _are_indices(lengths, size[:1], size.length + 1)
        and (lengths.long() > (tokens is None)).any(),
        "its lengths do not fit its latent.",
    )
    require(
        tokens is None or _are_indices(tokens, size, count),
        "its tokens do not fit its latent and its vocabulary.",
    )
    return replace(
        summary,
        lengths=lengths.long(),
        tokens=None if tokens is None else tokens.long(),
        vocabulary=Vocabulary(None if name is None else str(name) for name in ids),
    )


def _are_indices(tensor: Tensor, shape: tuple[int, ...], bound: int) -> bool:
    whole = tensor.shape == shape and not tensor.is_floating_point()
    return whole and bool(((tensor.long() >= 0) & (tensor.long() < bound)).all())
