"""Reaching into an ordinary module's forward pass, without changing the module.

Most models start by looking tokens up in a table, and end with a product of their hidden states
and a matrix. Catching those two calls lets Farzi feed such a model distributions, and score it
with the blocked or the sampled head, however its author wrote it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from farzi.models.dropout import scaled

_PRODUCTS = (torch.matmul, Tensor.matmul, Tensor.__matmul__)
_DROPOUTS = {functional.dropout: "p", functional.scaled_dot_product_attention: "dropout_p"}


class Head(NamedTuple):
    """The operands of a product `states @ weight.T + bias` over a batch's positions."""

    states: Tensor  # (batch, length, width)
    weight: Tensor  # (outputs, width)
    bias: Tensor | None


class HeadReached(BaseException):
    """Ends a forward pass just before its head. A model's own `except Exception` lets it by."""

    def __init__(self, head: Head) -> None:
        self.head = head


class Interception(TorchFunctionMode):
    """Watches the table look-ups and the products of one forward pass on `tokens`.

    Args:
        tokens: the tensor that the model is given.
        head: at which product with `outputs` columns, counting from 0, to raise `HeadReached`.
        outputs: the model's number of outputs.
        read: if given, it is called with the table in place of each look-up of `tokens`.
        sparse: whether tables with a row for each token get sparse gradients.
        dropout_scale: a factor for the rates of dropout that no layer holds.
    """

    def __init__(
        self,
        tokens: Tensor,
        head: int | None,
        outputs: int,
        read: Callable[[Tensor], Tensor] | None = None,
        sparse: bool = False,
        dropout_scale: float = 1.0,
    ) -> None:
        super().__init__()
        self._tokens, self._head, self._outputs = tokens, head, outputs
        self._read, self._sparse, self._dropout_scale = read, sparse, dropout_scale
        self.products: list[tuple[Tensor, int]] = []
        """These are the products so far, each with its count of changes in place when made."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.embedding:
            return self._look_up(*args, **kwargs)
        if (rate := _DROPOUTS.get(func)) in kwargs:
            kwargs = {**kwargs, rate: scaled(kwargs[rate], self._dropout_scale)}
        head = self._as_head(func, args, kwargs)
        if head is not None and len(self.products) == self._head:
            raise HeadReached(head)
        result = func(*args, **kwargs)
        if head is not None:
            self.products.append((result, result._version))
        return result

    def _look_up(self, indices: Tensor, table: Tensor, **options: Any) -> Tensor:
        if self._read is not None and indices is self._tokens:
            return self._read(table)
        large = table.is_leaf and 2 * len(table) >= self._outputs
        options["sparse"] = self._sparse and large and not options.get("scale_grad_by_freq")
        return functional.embedding(indices, table, **options)

    def _as_head(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Head | None:
        if not (func is functional.linear or func in _PRODUCTS) or len(args) < 2:
            return None
        states, matrix, *rest = args
        if states.shape[:-1] != self._tokens.shape or matrix.dim() != 2:
            return None
        weight = matrix if func is functional.linear else _transposed(matrix)
        bias = rest[0] if rest else kwargs.get("bias")
        return Head(states, weight, bias) if len(weight) == self._outputs else None


def _transposed(matrix: Tensor) -> Tensor:
    """Undo the model's own `.T` where there was one, so that a parameter is seen as itself."""
    base, view = matrix._base, matrix.T
    same = base is not None and base.is_leaf and base.requires_grad == view.requires_grad
    if base is not None and same and (base.shape, base.stride()) == (view.shape, view.stride()):
        return base
    return view
