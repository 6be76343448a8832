"""Measures of neural collapse and of rank, for any layer's features."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from farzi.config.sections import CollapseSample
from farzi.data.dataset import Dataset
from farzi.data.samplers import WindowSampler, training_inputs
from farzi.errors import require
from farzi.losses.logits import LinearLogits
from farzi.models.model import Model
from farzi.runtime.devices import to_device

HEAD = "head"
"""This names the layer that scores tokens, whose input is the hidden state."""

_CUT_OFF = 0.01  # of the largest singular value


class Collapse(NamedTuple):
    """The measures of one layer, with `M` for the matrix of its class means.

    Attributes:
        dnc1: the scatter within classes over that between them. 0 is full collapse.
        dnc2: the condition number of the uncentred `M`. 1 is full collapse.
        dnc3: the mean |cosine| of each nonzero weight row with its closest mean. 1 is
            full collapse.
        effective_rank: the number of singular values of `M` above 1% of the largest.
        entropy_rank: exp of the entropy of those values' shares, which needs no cut-off.
    """

    dnc1: float
    dnc2: float
    dnc3: float
    effective_rank: int
    entropy_rank: float


def measure_collapse(features: Any, classes: Any, weight: Any = None) -> Collapse:
    """Measure how far the inputs of a layer have collapsed onto the means of their classes.

    Args:
        features: the layer's inputs, as (samples, width).
        classes: each sample's class.
        weight: the layer's matrix, as (outputs, width). Without it `dnc3` is NaN.

    Example:
        >>> features = torch.eye(3).repeat(2, 1)
        >>> farzi.measure_collapse(features, [0, 1, 2, 0, 1, 2], torch.eye(3))[:4]
        (0.0, 1.0, 1.0, 3)
    """
    features = torch.as_tensor(features).detach().cpu().double()
    labels = classes.cpu() if isinstance(classes, Tensor) else classes
    owner = torch.from_numpy(np.unique(labels, return_inverse=True)[1])
    require(
        features.dim() == 2 and owner.shape == features.shape[:1],
        f"features are {tuple(features.shape)} and classes {tuple(owner.shape)}: give one row and "
        "one class a sample.",
    )
    counts = owner.bincount()
    require(len(counts) >= 2, "Collapse is measured over two classes or more.")
    require(features.isfinite().all(), "features holds values that are not finite.")
    means = features.new_zeros(len(counts), features.shape[1]).index_add_(0, owner, features)
    means /= counts[:, None]
    within = (features - means[owner]).square().sum(dim=1).mean()
    between = (means - means.mean(dim=0)).square().sum(dim=1).mean()
    values = torch.linalg.svdvals(means)
    return Collapse(
        float(within / between),
        float(values[0] / values[-1]),
        float("nan") if weight is None else _alignment(torch.as_tensor(weight), means),
        int((values > _CUT_OFF * values[0]).sum()),
        float(torch.special.entr(values / values.sum()).sum().exp()),
    )


def _alignment(weight: Tensor, means: Tensor) -> float:
    require(
        weight.dim() == 2 and weight.shape[1] == means.shape[1],
        f"weight is {tuple(weight.shape)}: it needs {means.shape[1]} columns, one a feature.",
    )
    weight = weight.detach().cpu().double()
    norms = weight.norm(dim=1)
    rows = nn.functional.normalize(weight[norms > 1e-6 * norms.max()])
    return float((rows @ nn.functional.normalize(means).T).abs().amax(dim=1).mean())


@torch.no_grad()
def measure_layers(
    model: Model, dataset: Dataset, sample: CollapseSample
) -> dict[str, dict[str, float]]:
    """Measure the inputs of a model's layers on a fixed sample of training events.

    The class is the next token. Layers that this model lacks are left out.
    """
    classes, events, layers = sample.classes, sample.events, sample.layers
    pool = training_inputs(dataset)
    sampler = WindowSampler(pool, model.context)
    count = max(1, round(min(events / sampler.mean_length, sampler.windows_a_pass)))
    windows = sampler.draw(count, np.random.default_rng(0))
    length, device = int(windows.counts.max()), model.device
    tokens = to_device(
        windows._replace(counts=windows.counts + 1).tokens(dataset, length + 1), device
    )
    used = to_device(np.flatnonzero(np.arange(length) < windows.counts[:, None]), device)
    targets = tokens[:, 1:].ravel()[used]
    distinct, counts = targets.unique(return_counts=True)
    common = distinct[counts.argsort(descending=True, stable=True)[:classes]]
    chosen = torch.isin(targets, common)
    if len(common) < 2:
        return {}
    inputs, matrices = _layer_inputs(model, tokens[:, :-1], layers)
    if HEAD in matrices:
        matrices[HEAD] = matrices[HEAD][common]
    return {
        name: measure_collapse(
            features[used[chosen]], targets[chosen], matrices.get(name)
        )._asdict()
        for name, features in inputs.items()
        if features.isfinite().all()
    }


def _layer_inputs(
    model: Model, tokens: Tensor, layers: Sequence[str] | None
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return each layer's inputs at every position, and the matrix that it applies to them."""
    seen: dict[str, list[Tensor]] = defaultdict(list)
    matrices = {}

    def keep(name: str, layer: nn.Module, arguments: tuple[Any, ...]) -> None:
        if arguments and isinstance(arguments[0], Tensor) and arguments[0].dim() == 3:
            seen[name].append(arguments[0].flatten(0, 1))
            matrix = getattr(layer, "weight", getattr(layer, "weight_ih_l0", None))
            if isinstance(matrix, Tensor) and matrix.shape[1:] == arguments[0].shape[2:]:
                matrices[name] = matrix

    hooks = [
        layer.register_forward_pre_hook(partial(keep, name))
        for name, layer in model.module.named_modules()
        if (isinstance(layer, nn.Linear | nn.RNNBase) if layers is None else name in layers)
    ]
    try:
        logits = model.predict(tokens)
    finally:
        for hook in hooks:
            hook.remove()
    inputs = {name: torch.cat(pieces) for name, pieces in seen.items()}
    inputs = {
        name: features for name, features in inputs.items() if len(features) == tokens.numel()
    }
    if isinstance(logits, LinearLogits) and (layers is None or HEAD in layers):
        inputs[HEAD] = logits.states
        matrices[HEAD] = logits.plain().weight[:, : logits.states.shape[1]]
    elif HEAD in matrices:
        del matrices[HEAD]  # A layer of that name has a row for each of the model's own outputs.
    return inputs, matrices
