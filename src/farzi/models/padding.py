"""Finding out which rows a module takes: how long, with what padding, and whether that matters."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from warnings import warn

import torch
from torch import nn

from farzi.errors import require
from farzi.models.builtin import SequenceModel
from farzi.models.layout import AS_TRAINED, Layout
from farzi.models.model import Abilities, Model
from farzi.models.probe import LENGTH, CheckedLookUps, Probe, close

ASK = "Say how it is fed, with padding and length (--padding, --length)."
_FAST_PATH = (
    "gives NaN on rows that are padded on the left, when it is served under no_grad. Call "
    "torch.backends.mha.set_fastpath_enabled(False) there, or let padding attend to itself."
)
_PROBED, _PROBED_ELEMENTS = 2100, 1 << 26  # A model that takes so long a row has no limit,
_UNLIMITED_HISTORY = 128  # and is trained on histories of up to this length.


def reserved_number(module: nn.Module, tokens: int) -> int | None:
    """Return the `padding_idx` of the module's table for about this many tokens, if it has one."""
    tables = (layer for layer in module.modules() if isinstance(layer, nn.Embedding))
    large = [table for table in tables if table.num_embeddings >= tokens]
    return min(large, key=lambda table: table.num_embeddings).padding_idx if large else None


def usual_length(probe: Probe, layout: Layout) -> int:
    """Return the length at which to try a module: a short one, unless it takes only its own."""

    def run(length: int) -> None:
        probe.call(probe.numbers[probe.tokens(length)[:2]])

    run(layout.length or 2)
    if not layout.length:
        return _longest(run, 2, LENGTH) or LENGTH
    if _works(run, short := min(LENGTH, max(layout.length - 1, 1))):
        return short
    require(layout.padding, f"{probe.name} takes only rows of {layout.length}. {ASK}")
    return layout.length


def with_layout(
    probe: Probe, abilities: Abilities, short: int, layout: Layout, context: int
) -> Abilities:
    """Complete what the user said of a module that takes rows of length `short`."""
    padding, length, *_ = layout

    def model(layout: Layout) -> Model:
        return Model(probe.module, probe.numbering, abilities._replace(layout=layout), context)

    def run(length: int) -> None:
        with CheckedLookUps():
            states = model(AS_TRAINED).logits(probe.tokens(length)[:1]).states
        require(len(states) == length, "It cuts long rows.")

    if layout == AS_TRAINED:
        return abilities._replace(longest=_longest(run, short, context))
    most = _PROBED_ELEMENTS // abilities.outputs if abilities.head is None else _PROBED
    longest = length or _longest(run, short, max(_UNLIMITED_HISTORY, min(most, _PROBED)))
    reserved = reserved_number(probe.module, probe.numbering.tokens)
    pad = probe.numbering.pad if reserved is None else reserved
    padded = Layout(padding or "left", longest or _UNLIMITED_HISTORY, pad, True, not longest)
    if not _reads_padding(probe, model(padded)):
        require(
            padding != "left",
            f"{probe.name} cannot read rows that are padded on the left with {pad}. Keep a number "
            "for padding out of your numbering, and give it as the padding_idx of the model's "
            "nn.Embedding. Its logits and gradients must stay finite on such rows.",
        )
        padded = padded._replace(pad=None)
    if padding == "left" and _is_nan_when_served(probe, abilities, padded):
        warn(f"{probe.name} {_FAST_PATH}", stacklevel=4)
    fixed, tokens = short == length, probe.tokens(max(short - 1, 1))
    if padding and not fixed:
        fixed = not close(*(probe.states(model(each), tokens) for each in (padded, AS_TRAINED)))
        require(length or not fixed, f"{probe.name} is swayed by its padding. {ASK}")
    return abilities._replace(longest=longest, layout=padded._replace(padding=padding, fixed=fixed))


def _reads_padding(probe: Probe, model: Model) -> bool:
    """Tell whether padded rows are read to their end, and give numbers to learn from."""
    tokens, weights = probe.tokens(1)[:2], [*model.trainable().values()]

    def run(training: bool) -> None:
        model.module.train(training)
        with torch.set_grad_enabled(training), CheckedLookUps():
            states = probe.states(model, tokens).clamp_min(-1e3)
            learns = weights and states.requires_grad
            changes = (
                torch.autograd.grad(states.sum(), weights, allow_unused=True) if learns else ()
            )
        sound = not any(x.to_dense().isnan().any() for x in (states, *changes) if x is not None)
        require(sound and not close(states[0], states[1]), "It cannot read them.")

    return all([_works(run, True), _works(run, False)])


def _is_nan_when_served(probe: Probe, abilities: Abilities, layout: Layout) -> bool:
    """Farzi's own calls never take PyTorch's fast path for attention, so this one goes around."""
    if isinstance(probe.module, SequenceModel):
        return False
    row = probe.numbers.new_full((1, layout.length or 1), layout.pad or 0)
    row[0, -1] = probe.numbers[0]
    return bool(abilities.output.scores(probe.module(row))[0, -1].isnan().any())


def _longest(run: Callable[[int], None], known: int, most: int) -> int | None:
    """Return the most positions that a module takes, or None if it takes `most`."""
    if _works(run, most):
        return None
    return known + bisect_left(range(known + 1, most), True, key=lambda n: not _works(run, n))


def _works(run: Callable[[Any], None], argument: object) -> bool:
    with suppress(Exception):  # The user's code can fail in any way.
        run(argument)
        return True
    return False
