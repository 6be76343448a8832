"""Running a trained model over sequences of any length."""

import numpy as np
import torch
from torch import Tensor

from farzi.data.dataset import Integers
from farzi.engine.layout import Weights
from farzi.models.base import SequenceModel

_POSITIONS = 8192  # run at once


def window_starts(known: Integers, most_known: Integers | int, context: int) -> Integers:
    """Where to start reading in order to predict after `known` events.

    Neighbours share a window and see at least half a context; the last prediction of a sequence,
    made after `most_known` events, sees a whole one.
    """
    stride = max(1, context // 2)
    start = -((context - known) // stride) * stride
    return np.clip(start, 0, np.maximum(most_known - context, 0))


@torch.no_grad()
def read(model: SequenceModel, weights: Weights, windows: Tensor, picks: Tensor) -> Tensor:
    """The hidden states at `picks`, which are rising positions in the flattened `windows`."""
    model.eval()
    length = windows.shape[1]
    rows = max(1, _POSITIONS // length)
    edges = torch.arange(rows, len(windows), rows) if len(windows) > rows else torch.zeros(0)
    cuts = torch.searchsorted(picks, edges.to(picks) * length).tolist()
    states = []
    for tokens, chosen in zip(windows.split(rows), picks.tensor_split(cuts), strict=True):
        inputs = torch.nn.functional.embedding(tokens, weights["embedding"])
        hidden = torch.func.functional_call(model, weights, (inputs,))
        states.append(hidden.flatten(0, 1)[chosen % (rows * length)])
    return torch.cat(states)


def read_every_position(model: SequenceModel, weights: Weights, tokens: Tensor) -> Tensor:
    """The hidden state after each of `tokens`, as (sequences, length, width)."""
    count, length = tokens.shape
    context = min(model.context, length)
    position = np.arange(length)
    start = window_starts(position + 1, length, context)
    starts, window = np.unique(start, return_inverse=True)
    windows = tokens[:, torch.from_numpy(starts[:, None] + np.arange(context))].flatten(0, 1)
    picks = (np.arange(count)[:, None] * len(starts) + window) * context + position - start
    hidden = read(model, weights, windows, torch.from_numpy(picks.ravel()).to(tokens.device))
    return hidden.view(count, length, -1)
