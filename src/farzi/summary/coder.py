"""Coding a summary in the fewest bytes that keep its targets within a bound on their distortion.

The factors are rotated so that each component's errors count alike, and the decoder is rounded.
Each latent is then predicted from its input and from the latent before it, and only what is left is
rounded. One search finds the coarsest steps at which the mean KL divergence keeps to the bound.
"""

import json
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from farzi.data.dataset import Integers
from farzi.runtime.settings import Positive, checked
from farzi.summary.coded import (
    FINE,
    LONGEST_ROW,
    Code,
    Floats,
    as_factors,
    decoded,
    features,
    places_of,
    unrolled,
)
from farzi.summary.entropy import TableReader, TableWriter, packed, padding_for
from farzi.summary.sparse import SparseTargets
from farzi.summary.storage import SummarySource, as_summary, is_coded
from farzi.summary.summary import Summary

_BOUND_SCALE, _TIGHTEST = 0.0003, 1e-4
_LOOSEST, _LOOSEST_BYTES = (0.08, 0.14), 4.6  # That over the source's bytes a token, within these.
_DELICATE = 0.015  # Perplexity, inputs that are distributions and refined targets all feel errors.
_MANY_POSITIONS, _MANY_COMPONENTS = 4000, 32  # A student of fewer cannot average their errors out.
_STEPS, _HALVINGS = (0.001, 1.0), 8
_DECODER_STEP = 0.3  # This is a share of the latents' step: a decoder's errors never average out.
_DEAD_ZONE = 0.17  # Rounding towards zero saves more bytes than it adds error.
_SAMPLE, _SAMPLE_ELEMENTS, _SHARE_PASSES, _FITTED = 2000, 1 << 25, 8, 50_000


def compress(summary: SummarySource, distortion: float = 1.0) -> Summary:
    """Return a summary in the coded encoding, just as its file will give it back.

    `distill` does this by default. Use it on a summary of an earlier release, or on one that you
    changed. The targets move a little, but a summary that is coded already stays as it is.

    Args:
        summary: a summary, or the path of one.
        distortion: how far the targets may move, as a multiple of the usual bound.

    Example:
        >>> small = farzi.compress(summary.to("cpu", torch.float32))
        >>> farzi.save_summary(small, "small.safetensors")
        >>> torch.equal(farzi.load_summary("small.safetensors").latent, small.latent)
        True
    """
    distortion = checked("distortion", distortion, Positive)
    if is_coded(summary := as_summary(summary)):
        return summary
    summary, writer = summary.to("cpu", torch.float32), TableWriter()
    writer.tables["length"] = summary.size.length
    writer.write("lengths", summary.lengths.numpy()[:, None])
    if summary.tokens is not None:
        writer.write("tokens", summary.tokens.numpy().reshape(-1, 1))
    if isinstance(summary.targets, SparseTargets):
        _write_sparse(writer, summary.targets)
    else:
        _FactorCoder(summary, distortion).write(writer)
    text = json.dumps(writer.tables, separators=(",", ":"))
    tensors = {**writer.tensors, "tables": packed(text)}
    reader = TableReader(tensors | padding_for(2 * writer.values + len(text), tensors))
    result = replace(
        summary, targets=decoded(reader, 1.0 if summary.top else summary.temperature)[2]
    )
    return replace(result, code=Code(tensors, reader.values, result.digest()))


def _write_sparse(writer: TableWriter, targets: SparseTargets) -> None:
    def levels(weights: Floats) -> Integers:
        scaled = np.maximum(weights / np.maximum(weights.max(-1, keepdims=True), 1e-30) * 2**33, 8)
        fraction, exponent = np.frexp(scaled)
        return (8 * (exponent - 5) + np.rint(16 * fraction)).astype(int)  # type: ignore[no-any-return]

    chances = targets.probabilities.flatten(0, 1).double().numpy()
    rest = np.maximum(1 - chances.sum(axis=1, keepdims=True), 0)
    changes = np.diff(levels(np.hstack([rest, chances])), prepend=0)
    writer.write("top_tokens", targets.tokens.flatten(0, 1).numpy())
    writer.write("top_levels", changes, np.zeros(len(changes), int))
    writer.write("background", levels(targets.background.double().numpy())[:, None] // 4 * 4)


class _Rounded(NamedTuple):
    decoder: Integers
    predictors: list[tuple[Integers, Integers]]
    """Each is whole numbers, with the power of two by which to multiply each of their rows."""
    residuals: Integers
    scales: Floats
    distortion: float


class _FactorCoder:
    def __init__(self, summary: Summary, distortion: float) -> None:
        latent, decoder = summary.latent.flatten(0, 1) / summary.temperature, summary.decoder
        self._temperature = summary.temperature
        self._tokens = None if summary.tokens is None else summary.tokens.numpy().ravel()
        self._row = min(summary.in_rows(summary.recipe.context).size.length, LONGEST_ROW)
        self._places = places_of(summary.size, self._row)
        self._order = order = np.random.default_rng(0).permutation(len(latent))
        count = min(_SAMPLE, max(_SAMPLE_ELEMENTS // decoder.shape[1], 16))
        blocks = latent[order[: _SHARE_PASSES * count]].split(count // 8)
        shares = torch.stack([(x @ decoder).softmax(dim=1).sum(dim=0) for x in blocks]).sum(dim=0)
        shares = (shares / shares.sum()).clamp_min(1e-30)
        self._sample = order[:count]
        logs = (latent[self._sample] @ decoder).log_softmax(dim=1)
        self._chances, self._shares = logs.exp(), shares.double().numpy()
        self._entropy = -float((self._chances * logs).sum(dim=1).mean())
        information = -float(self._chances.mean(dim=0) @ shares.log()) - self._entropy
        self._bound = distortion * _bound(summary, max(information, 0))
        self._latent, self._columns = self._rotated(
            latent.double().numpy(), decoder.T.double().numpy()
        )
        # A common item gets a finer step, by the fourth root of its share.
        halves = np.rint(-0.5 * np.log2(self._shares * len(shares))).clip(-8, 6)
        self._steps = np.rint(FINE * 2 ** (halves / 2))[:, None]

    def write(self, writer: TableWriter) -> None:
        """Add the tables of the coarsest rounding that keeps to the bound, or else the finest."""
        (low, high), best = _STEPS, None
        for _ in range(_HALVINGS):
            found = self._rounded(middle := math.sqrt(low * high))
            kept = found.distortion <= self._bound
            low, high, best = (middle, high, found) if kept else (low, middle, best)
        best = best or found
        writer.write("steps", self._steps.astype(int))
        writer.write("decoder", best.decoder, np.unique(self._steps[:, 0], return_inverse=True)[1])
        writer.write("residuals", best.residuals, np.minimum(self._places, 1))
        for name, (weights, _) in zip(("first", "later"), best.predictors, strict=True):
            writer.write(name, weights, np.zeros(len(weights), int))
        scales = [*(best.scales[:-1] * self._temperature), best.scales[-1]]
        writer.tables |= {"row": self._row, "scales": [float(f"{each:.5g}") for each in scales]}
        writer.tables["shifts"] = [shifts.tolist() for _, shifts in best.predictors]

    def _rotated(self, latent: Floats, columns: Floats) -> tuple[Floats, Floats]:
        """Whiten the latents, and turn both so that the decoder's components are uncorrelated."""
        power, axes = np.linalg.eigh(latent.T @ latent / len(latent))
        roots = np.sqrt(np.maximum(power, 1e-12 * power.max() + 1e-30))
        columns = (columns - self._shares @ columns) @ (axes * roots)
        turn = np.linalg.eigh(columns.T @ (columns * self._shares[:, None]))[1][:, ::-1]
        return latent @ (axes / roots @ turn), columns @ turn

    def _rounded(self, step: float) -> _Rounded:
        unit, shares = _DECODER_STEP * step / FINE, self._shares
        decoder = np.rint(self._columns / (unit * self._steps))
        columns = decoder * self._steps
        # The latents are fitted again, to the decoder as it was rounded.
        centred = unit * (columns - shares @ columns)
        weighted = (centred * shares[:, None]).T
        moments = weighted @ centred + 0.01 * step**2 * np.eye(len(weighted))
        scales = step / np.sqrt(np.diag(moments)) / FINE
        wanted = self._latent @ (np.linalg.solve(moments, weighted @ self._columns).T / scales)
        residuals = np.zeros(wanted.shape, np.int32)

        def residual(at: Integers, guess: Floats) -> Integers:
            left = (wanted[at] - guess) / FINE
            residuals[at] = np.trunc(left + np.copysign(0.5 - _DEAD_ZONE, left))
            return residuals[at]

        # A predictor is fitted to latents with about the noise that rounding will give them.
        noise = np.random.default_rng(0).uniform(-0.5, 0.5, (997, wanted.shape[1]))
        noisy = wanted + np.resize(
            noise * np.minimum(wanted[self._sample].std(axis=0), FINE), wanted.shape
        )
        predictors = [self._predictor(columns, wanted, each) for each in (None, noisy)]
        weights = [np.ldexp(whole, shifts[:, None]) for whole, shifts in predictors]
        latent = unrolled(columns, self._tokens, self._places, weights, residual)
        rows, table = as_factors(latent[self._sample], columns, scales := np.append(scales, unit))
        loss = -(self._chances * (rows @ table).log_softmax(dim=1)).sum(dim=1).mean()
        return _Rounded(
            decoder.astype(int), predictors, residuals, scales, float(loss) - self._entropy
        )

    def _predictor(
        self, columns: Floats, wanted: Floats, before: Floats | None
    ) -> tuple[Integers, Integers]:
        """Fit least squares, and round each weight to about its standard error."""
        at = self._order[(self._places[self._order] > 0) == (before is not None)][:_FITTED]
        known = features(columns, self._tokens, at, before)
        moments = known.T @ known
        sizes = np.maximum(np.diag(moments), 1)
        fitted = np.linalg.solve(
            moments + np.diag(3 * sizes / max(len(at), 1)), known.T @ wanted[at]
        )
        shifts = np.rint(np.log2(FINE * np.sqrt(12 / sizes))).clip(-24, 8).astype(np.int32)
        return np.rint(np.ldexp(fitted, -shifts[:, None])).astype(int), shifts


def _bound(summary: Summary, information: float) -> float:
    """Return the mean KL divergence that targets may lose, if they hold so many nats each.

    Targets that say more can stray further before a student ranks any worse. So can those of a
    large catalogue, whose errors fall mostly on rare items. A sparse log is small itself, so its
    summary gets the loosest bound in order to stay smaller.
    """
    refined = (summary.provenance.get("refinement") or {}).get("best_step")
    delicate = refined or summary.tokens is None or "boundary" in summary.special_tokens
    usual = _BOUND_SCALE * information * len(summary.vocabulary) ** 0.55
    usual *= min(summary.rank / _MANY_COMPONENTS, 1)
    room = summary.source.get("bytes") or math.inf
    loosest = np.clip(_LOOSEST_BYTES * len(summary.vocabulary) / room, *_LOOSEST)
    bound = min(usual, _DELICATE if delicate else loosest)
    return float(max(bound * min(summary.events / _MANY_POSITIONS, 1), _TIGHTEST))
