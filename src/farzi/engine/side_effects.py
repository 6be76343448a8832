"""What a step changes besides the weights: the random generators, and its modules' own state.

A step is replayed from the state that it first saw, and afterwards the caller gets the present
back. So dropout repeats, and running statistics advance once a step.
"""

import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeGuard

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

_PYTORCHS_OWN = frozenset(vars(nn.Module())) - {"training"}
_SMALL = 1 << 14  # Copying so few elements costs less than waiting for a GPU to compare them.


class _Members(NamedTuple):
    """The objects that one module's names stand for."""

    attributes: dict[str, Any]
    buffers: dict[str, Tensor | None]


class Moment(NamedTuple):
    """The generators and the modules as they were at one time."""

    random: list[Tensor]
    members: dict[int, _Members]
    """These are keyed by the module's place in the order of first calls."""
    contents: dict[int, tuple[Tensor | torch.Generator, Tensor]]
    """These are the objects that can change in place, each with a copy, keyed by their `id`."""


class SideEffects:
    """Saves and restores the default generators, and the state of each module that has been run.

    A module's state is its buffers, its attributes, and its small frozen parameters. A change
    inside an attribute is followed only if that is a tensor or a `torch.Generator`.
    """

    def __init__(self, devices: Iterable[torch.device]) -> None:
        self._devices = [device for device in devices if device.type not in ("cpu", "meta")]
        self._modules: dict[int, tuple[weakref.ref[nn.Module], Moment]] = {}
        self._known: dict[int, int] = {}
        self._met = 0
        self._latest = Moment([], {}, {})

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Note the modules that this thread calls in the block, before they change."""
        thread = threading.get_ident()

        def note(module: nn.Module, _: Any) -> None:
            if threading.get_ident() == thread and not self._knows(module):
                for part in module.modules():
                    self._meet(part)

        with register_module_forward_pre_hook(note):
            yield

    def save(self) -> Moment:
        """Return the present. What has not changed shares its copy with the last moment."""
        random = [torch.get_device_module(each).get_rng_state(each) for each in self._devices]
        moment = Moment([torch.get_rng_state(), *random], {}, {})
        for place, module, first in self._living():
            # `functional_call` may have lent the module other buffers for its first call.
            self._add(moment, place, module, [each for each, _ in first.contents.values()])
        self._latest = moment
        return moment

    def restore(self, moment: Moment) -> None:
        """Go back to a moment. A module that had not been run by then goes back to its start."""
        torch.set_rng_state(moment.random[0])
        for device, state in zip(self._devices, moment.random[1:], strict=True):
            torch.get_device_module(device).set_rng_state(state, device)
        contents = {}
        for place, module, first in reversed(self._living()):
            _set_members(module, moment.members.get(place) or first.members[place])
            contents.update(first.contents)
        for holder, saved in (contents | moment.contents).values():
            _set_content(holder, saved)

    def _knows(self, module: nn.Module) -> bool:
        entry = self._modules.get(self._known.get(id(module), -1))
        return entry is not None and entry[0]() is module

    def _meet(self, module: nn.Module) -> None:
        if not self._knows(module):
            first = Moment([], {}, {})
            self._add(first, self._met, module, [])
            self._latest = self._latest._replace(contents=self._latest.contents | first.contents)
            self._modules[self._met] = weakref.ref(module), first
            self._known[id(module)] = self._met
            self._met += 1

    def _living(self) -> list[tuple[int, nn.Module, Moment]]:
        """Forget the modules that a step made for itself, and return the others."""
        living = []
        for place, (reference, first) in list(self._modules.items()):
            if (module := reference()) is None:
                del self._modules[place]
            else:
                living.append((place, module, first))
        return living

    def _add(self, moment: Moment, place: int, module: nn.Module, lent: list[Any]) -> None:
        attributes = {name: x for name, x in vars(module).items() if name not in _PYTORCHS_OWN}
        buffers = dict(module._buffers.items())
        moment.members[place] = _Members(attributes, buffers)
        frozen = [x for x in module._parameters.values() if _can_change(x) and x.numel() <= _SMALL]
        for holder in (*attributes.values(), *buffers.values(), *frozen, *lent):
            if isinstance(holder, torch.Generator):
                moment.contents[id(holder)] = holder, holder.get_state()
            elif _can_change(holder) and id(holder) not in moment.contents:
                last = self._latest.contents.get(id(holder))
                same = last is not None and _surely_equal(holder, last[1])
                moment.contents[id(holder)] = last if last and same else (holder, holder.clone())


def _can_change(value: Any) -> TypeGuard[Tensor]:
    return bool(
        type(value) in (Tensor, nn.Parameter)
        and not (value.requires_grad or value.is_inference())
        and value.layout == torch.strided
        and all(stride or size < 2 for size, stride in zip(value.shape, value.stride()))  # noqa: B905
    )


def _surely_equal(tensor: Tensor, saved: Tensor) -> bool:
    """Compare values, since batch normalisation and `.data` both write with no new version."""
    worth_reading = tensor.is_cpu or (tensor.numel() > _SMALL and not tensor.is_meta)
    return worth_reading and torch.equal(tensor, saved)


def _set_members(module: nn.Module, members: _Members) -> None:
    own = vars(module)
    for name in own.keys() - _PYTORCHS_OWN - members.attributes.keys():
        del own[name]
    own.update(members.attributes)
    for name, buffer in members.buffers.items():
        module._buffers[name] = buffer


def _set_content(holder: Tensor | torch.Generator, saved: Tensor) -> None:
    """Write through `.data`, so that the caller's graphs do not take it for a change."""
    if isinstance(holder, torch.Generator):
        holder.set_state(saved)
    elif holder.shape != saved.shape:
        holder.data = saved.clone()
    elif not _surely_equal(holder, saved):
        holder.data.copy_(saved)
