"""The built-in layers as single calls of C (`native/layers.c`), which can be differentiated twice.

Autograd's second derivative of such a layer is hundreds of small operations. These are used only
while `Model` runs a module, so a built-in module that is called by itself is ordinary PyTorch.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import IntEnum
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from farzi.native import calls

_WIDEST = 128  # Beyond this the products dominate, and PyTorch's are as fast.
_allowed = ContextVar("fusing", default=False)


class Core(IntEnum):
    """What a layer does between its two linear maps. With none, it is the normalisation alone."""

    NONE, SILU, ATTENTION = range(3)


class Mask(NamedTuple):
    """The factors of dropout: zero where the 16-bit `draws` are below `lowest`, and else `kept`."""

    draws: Tensor
    lowest: int
    kept: float


@contextmanager
def allowed(value: bool) -> Iterator[None]:
    """Let the built-in layers use the kernels in this block, or not."""
    token = _allowed.set(value)
    try:
        yield
    finally:
        _allowed.reset(token)


def handles(x: Tensor, norm: nn.Module, *linear: nn.Module, heads: int = 1) -> bool:
    """Tell whether the kernels can apply a layer of these parts to `x` (batch, length, width)."""
    if not _allowed.get() or torch.is_autocast_enabled("cpu"):
        return False
    if type(norm) not in (nn.LayerNorm, LayerNorm) or any(type(m) is not nn.Linear for m in linear):
        return False
    if any(part._forward_pre_hooks or part._forward_hooks for part in linear):
        return False  # The kernels would not call them.
    with torch._C.DisableTorchFunction():  # A mode would see each of these small questions.
        width, weights = x.shape[-1], _weights_of(norm, linear)
        sizes = width, width // heads, *(len(cast(nn.Linear, part).weight) for part in linear)
        if x.dim() != 3 or width > _WIDEST or any(size % calls.VECTOR for size in sizes):
            return False
        tensors = (weight for weight in weights if weight is not None)
        return norm.normalized_shape == (width,) and calls.handles(x, *tensors)


def apply(
    core: Core,
    x: Tensor,
    norm: nn.LayerNorm,
    *linear: nn.Linear,
    mask: Mask | None = None,
    heads: int = 1,
) -> Tensor:
    """Return `x + mask * second(core(first(norm(x))))` for two `linear` maps, or else `norm(x)`."""
    call = _Call(core, heads, float(norm.eps), mask)
    with torch._C.DisableTorchFunction():
        out: Tensor = _Layer.apply(call, x, *_weights_of(norm, linear))
    return out


class LayerNorm(nn.LayerNorm):
    """`nn.LayerNorm`, by the kernels where they serve."""

    def forward(self, input: Tensor) -> Tensor:
        """Normalise each position."""
        return apply(Core.NONE, input, self) if handles(input, self) else super().forward(input)


def _weights_of(norm: Any, linear: Sequence[Any]) -> list[Tensor | None]:
    weights = [each for part in (norm, *linear) for each in (part.weight, part.bias)]
    return weights + [None] * (6 - len(weights))


class _Call(NamedTuple):
    core: Core
    heads: int
    epsilon: float
    mask: Mask | None

    def run(
        self, inputs: Sequence[Any], upstream: Tensor | None, tangents: Sequence[Any] | None
    ) -> list[Any]:
        """Return the output, or else the gradients for the inputs, or the tangents of them all."""
        x = inputs[0]
        out = x.new_empty(x.shape) if upstream is None or tangents else None
        gradients = [
            None if each is None or upstream is None else x.new_empty(each.shape) for each in inputs
        ]
        inner = 0 if self.core is Core.NONE else len(inputs[3])
        calls.call(
            "layer",
            x.numel() * (inner + calls.VECTOR),
            *(self.core, *x.shape, inner, self.heads, self.epsilon, *(self.mask or [None] * 3)),
            *(upstream, out, *inputs, *(tangents or [None] * len(inputs)), *gradients),
        )
        return [out, *gradients]


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Any) -> Any:
        ctx.save_for_backward(*inputs)
        ctx.call = call
        return call.run(inputs, None, None)[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Any, ...]:
        if not torch.is_grad_enabled():
            return tuple(ctx.call.run(ctx.saved_tensors, upstream, None))
        return None, *_Gradient.apply(ctx.call, upstream, *ctx.saved_tensors)


class _Gradient(torch.autograd.Function):
    """The Hessian is symmetric, so the gradient of a gradient is its tangent in that direction."""

    @staticmethod
    def forward(ctx: Any, call: _Call, upstream: Tensor, *inputs: Any) -> tuple[Any, ...]:
        ctx.save_for_backward(upstream, *inputs)
        ctx.call = call
        return tuple(call.run(inputs, upstream, None)[1:])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *direction: Any) -> tuple[Any, ...]:
        upstream, *inputs = ctx.saved_tensors
        return None, *ctx.call.run(inputs, upstream, direction)
