"""One training step, in reverse."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from farzi.engine.guards import ReplayCheck
from farzi.engine.nesting import tensors_of, with_tensors
from farzi.engine.optimizers import Vectors
from farzi.engine.stepper import Record, Stepper
from farzi.engine.tape import Sink


class _Leaves:
    """Tensors cut from the graph, with a sink for each that needs a gradient."""

    def __init__(self, tensors: Sequence[Tensor], needs: Iterable[bool]) -> None:
        pairs = zip(tensors, needs, strict=True)
        self.tensors = [x.detach().requires_grad_() if need else x for x, need in pairs]
        self.needy = [leaf for leaf in self.tensors if leaf.requires_grad]
        self.sinks = {id(leaf): Sink(leaf.detach()) for leaf in self.needy}

    def totals(self) -> list[Tensor | None]:
        return [self.sinks[id(x)].total() if x.requires_grad else None for x in self.tensors]


class Reversal:
    """The gradients of one backward pass, gathered from the last step to the first.

    Args:
        stepper: the run, with its inputs detached.
        adjoints: the gradients for the final weights and moments.
        needs: whether each of the stepper's inputs needs a gradient.
        check: is shown each step beside its replay.
    """

    def __init__(
        self, stepper: Stepper, adjoints: Vectors, needs: Iterable[bool], check: ReplayCheck
    ) -> None:
        self.adjoints, self._check = adjoints, check
        self._inputs = _Leaves(stepper.inputs(), needs)
        self._stepper = stepper.with_inputs(self._inputs.tensors)

    @torch.enable_grad()
    def reverse(self, record: Record) -> None:
        """Carry the adjoints back over one step: one Hessian-vector product."""
        stepper, step = self._stepper, record.step
        batch = stepper.batch_at(step)
        # What `batch` derived gets sinks of its own, so that the kernels' fast paths serve it too.
        derived = tensors_of(batch) if stepper.batch else []
        leaves = _Leaves(derived, [tensor.requires_grad for tensor in derived])
        batch = with_tensors(batch, leaves.tensors) if derived else batch
        vectors = tuple(vector.detach().requires_grad_() for vector in record.vectors)
        with record.tape.playing(self._inputs.sinks | leaves.sinks):
            loss, gradient = stepper.differentiate(vectors[0], batch, step, keep_graph=True)
        self._check.of_step((record.loss, record.gradient), (loss, gradient))
        for place, pair in enumerate(record.tape.arguments()):
            self._check.of_arguments(place, *pair)
        following = stepper.update(vectors, gradient, step)
        record.tape.reversing = True
        # An object that hides its tensors may share a part of the batch's graph, so that is kept.
        self.adjoints = _pull_back(
            following, self.adjoints, vectors, [self._inputs, leaves], keep=bool(leaves.needy)
        )
        flows = zip(derived, leaves.totals(), strict=True)
        if reached := [(tensor, total) for tensor, total in flows if total is not None]:
            outputs, totals = zip(*reached, strict=True)
            _pull_back(outputs, totals, (), [self._inputs], keep=False)

    def input_gradients(self) -> list[Tensor | None]:
        """Return the gradient so far for each of the stepper's inputs, or None if it has none."""
        return self._inputs.totals()


def _pull_back(
    outputs: Vectors, adjoints: Vectors, inputs: Vectors, groups: list[_Leaves], keep: bool
) -> Vectors:
    """Return the gradients for `inputs`, and add those for the groups' leaves to their sinks."""
    pairs = [(leaf, group.sinks[id(leaf)]) for group in groups for leaf in group.needy]
    wanted = [*inputs, *(leaf for leaf, _ in pairs)]
    gradients = torch.autograd.grad(outputs, wanted, adjoints, keep, allow_unused=True)
    for (_, sink), gradient in zip(pairs, gradients[len(inputs) :], strict=True):
        if gradient is not None:
            sink.add(gradient)
    return gradients[: len(inputs)]
