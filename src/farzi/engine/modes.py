"""The modes of PyTorch under which a step is run, each time alike."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from farzi.errors import require


class Autocast:
    """The autocast settings that hold when it is made, for the CPU and for these devices."""

    def __init__(self, devices: Iterable[torch.device]) -> None:
        kinds = {"cpu", *(device.type for device in devices)}
        self._types = {
            kind: _autocast_type(kind) for kind in kinds if torch.amp.is_autocast_available(kind)
        }

    @property
    def enabled(self) -> bool:
        """Tell whether any device computes in a lower precision."""
        return any(self._types.values())

    @contextmanager
    def applied(self, on: bool) -> Iterator[None]:
        """Use these settings in the block, or else no autocast, whatever holds around it."""
        with ExitStack() as stack:
            for kind, dtype in self._types.items():
                wanted = dtype if on else None
                if wanted != _autocast_type(kind):
                    stack.enter_context(torch.autocast(kind, wanted, bool(wanted), False))
            yield


def _autocast_type(kind: str) -> torch.dtype | None:
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


@contextmanager
def twice_differentiable() -> Iterator[None]:
    """Turn off fused attention and cuDNN, whose kernels have no second derivative."""
    was_enabled = torch.backends.cudnn.enabled
    torch.backends.cudnn.enabled = False
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.cudnn.enabled = was_enabled


class SoundSecondDerivatives(TorchFunctionMode):
    """Replaces, or else refuses, the stock operations whose second derivative is wrong or fails.

    Fused weight normalisation takes the norm for a constant there, and a sparse embedding raises.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        chosen: Callable[..., Any] = _REPLACEMENTS.get(func, func)
        return chosen(*args, **(kwargs or {}))


def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    return v * (g / torch.norm_except_dim(v, 2, dim))


def _embedding(indices: Tensor, table: Tensor, **options: Any) -> Tensor:
    require(
        not (options.get("scale_grad_by_freq") and table.requires_grad),
        "An embedding with scale_grad_by_freq has a wrong second derivative: turn that off.",
    )
    return functional.embedding(indices, table, **{**options, "sparse": False})


_REPLACEMENTS: dict[Any, Callable[..., Tensor]] = {
    torch._weight_norm: _weight_norm,
    functional.embedding: _embedding,
}
