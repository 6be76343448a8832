"""Measures of neural collapse and of rank, for any layer's features."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from farzi.data.dataset import Dataset
from farzi.engine.layout import Weights
from farzi.errors import require
from farzi.models.base import SequenceModel
from farzi.training.lessons import RealLesson
from farzi.training.recipe import Recipe

HEAD = "head"
"""The layer that scores tokens: its input is the hidden state, and its weight the embedding."""

_CUT_OFF = 0.01  # of the largest singular value


class Collapse(NamedTuple):
    """With `M` for the matrix of class means."""

    dnc1: float
    """Scatter within classes over scatter between them. 0 is full collapse."""
    dnc2: float
    """The condition number of the uncentred `M`. 1 is full collapse."""
    dnc3: float
    """The mean |cosine| of each nonzero weight row with its closest mean. 1 is full collapse."""
    effective_rank: int
    """The singular values of `M` above 1% of the largest."""
    entropy_rank: float
    """exp of the entropy of those singular values' shares: a rank that needs no cut-off."""


def measure_collapse(features: Any, classes: Any, weight: Any = None) -> Collapse:
    """Measure a layer.

    Args:
        features: the layer's inputs, as (samples, width).
        classes: each sample's class.
        weight: the layer's matrix, as (outputs, width). Without it `dnc3` is NaN.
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
    model: SequenceModel,
    weights: Weights,
    dataset: Dataset,
    *,
    classes: int,
    events: int,
    layers: Sequence[str] | None,
) -> dict[str, Collapse]:
    """Measure the inputs of a model's layers on a fixed sample of about `events` training events.

    The class is the next token, and only the `classes` commonest in the sample count. `layers` are
    names of modules, or `head`; those that this model lacks are left out. By default they are every
    linear and recurrent layer, and the head.
    """
    recipe = Recipe(batch_events=events, context=model.context)
    lesson = RealLesson(dataset, recipe, weights["embedding"].device)
    batch = lesson.batch(lesson.data, 0, 0)
    tokens, counts = batch["targets"].unique(return_counts=True)
    common = tokens[counts.argsort(descending=True, stable=True)[:classes]]
    if len(common) < 2:
        return {}
    chosen = torch.isin(batch["targets"], common)
    inputs: dict[str, Tensor] = {}

    def watch(name: str, module: nn.Module) -> Any:
        def keep(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            if arguments and arguments[0].shape[:-1] == batch["inputs"].shape:
                inputs[name] = arguments[0].flatten(0, 1)[batch["used"]]

        return module.register_forward_pre_hook(keep)

    hooks = [
        watch(name, module)
        for name, module in model.named_modules()
        if (isinstance(module, nn.Linear | nn.RNNBase) if layers is None else name in layers)
    ]
    try:
        hidden = lesson.hidden(model.eval(), weights, batch)
    finally:
        for hook in hooks:
            hook.remove()
    matrices = {HEAD: weights["embedding"][common]}
    for name, features in inputs.items():
        matrix = weights.get(f"{name}.weight", weights.get(f"{name}.weight_ih_l0"))
        if matrix is not None and matrix.shape[1:] == features.shape[1:]:
            matrices[name] = matrix
    if layers is None or HEAD in layers:
        inputs[HEAD] = hidden
    return {
        name: measure_collapse(features[chosen], batch["targets"][chosen], matrices.get(name))
        for name, features in inputs.items()
    }
