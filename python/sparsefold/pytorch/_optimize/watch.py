"""Notices when a model is no longer the one that was recorded."""

from __future__ import annotations

import contextlib
import operator
import threading
import weakref
import zlib
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._native import StandIn
from ..._torch.fusion import GLOBAL_HOOKS
from .graph import host_bytes

# Arrays of settings, such as a grid's size, are compared by value.
_SMALL_ARRAY = 1024


def _lasting(items: list[Any]) -> list[Any]:
    """Leaves out what another thread has put there while it runs the model itself."""
    return [item for item in items if type(item) is not StandIn]


class Attributes:
    """The attributes of all of a model's modules, and the items of those that are lists or dictionaries."""

    def __init__(self, model: nn.Module) -> None:
        self.containers: list[Any] = [*GLOBAL_HOOKS]
        self.arrays: list[Any] = []
        for module in model.modules():
            self.containers.append(vars(module))
            for name, value in vars(module).items():
                is_idle = name.endswith("_hooks") and name not in ("_forward_hooks", "_forward_pre_hooks")
                if isinstance(value, (dict, list)) and not is_idle and not name.startswith("_forward_hooks_"):
                    self.containers.append(value)
                elif isinstance(value, np.ndarray) and value.size <= _SMALL_ARRAY:
                    self.arrays.append(value)
        self.views = [held.values() if isinstance(held, dict) else held for held in self.containers]
        self.copies: list[Any] = [
            {key: item for key, item in [*held.items()] if type(item) is not StandIn}
            if isinstance(held, dict)
            else [*held]
            for held in self.containers
        ]
        self.items = _lasting([*chain.from_iterable(self.views)])
        self.bytes = [array.tobytes() for array in self.arrays]

    def tensors(self) -> list[Tensor]:
        return [item for item in self.items if isinstance(item, Tensor)]

    def are_unchanged(self) -> bool:
        items = [*chain.from_iterable(self.views)]
        if len(items) != len(self.items):
            items = _lasting(items)
        return (
            len(items) == len(self.items)
            and all(map(operator.is_, items, self.items))
            and [array.tobytes() for array in self.arrays] == self.bytes
        )

    def restore(self) -> None:
        """Undoes what a recording wrote, which the real call will write again."""
        for held, copy in zip(self.containers, self.copies):
            if isinstance(held, dict):
                for key in held.keys() - copy.keys():
                    if type(held.get(key)) is not StandIn:
                        held.pop(key, None)
                for key, value in copy.items():
                    held[key] = value
            else:
                held[:] = copy
        for array, content in zip(self.arrays, self.bytes):
            if array.tobytes() != content:
                array[...] = np.frombuffer(content, array.dtype).reshape(array.shape)


_LOCK = threading.RLock()
_ALL: weakref.WeakSet[Weights] = weakref.WeakSet()


class Weights:
    """The tensors that a native network has copied.

    torch counts no write through `.data`. It does end a storage's copy-on-write state whenever anything asks
    for its memory to write to, at no cost if the lazy copy is gone. That state is the tripwire here. Some
    reads trip it too, so checksums then decide.
    """

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self.tensors = [*{id(tensor): tensor for tensor in tensors}.values()]
        with _LOCK:
            self.checksums = self._arm()
            self.is_doubted = False
            _ALL.add(self)

    def _arm(self) -> list[Any]:
        """Sets the tripwires, and returns the checksums."""
        self.addresses: list[int] = [*map(_address, self.tensors)]
        tripped = [tensor for tensor in self.tensors if not _is_armed(tensor)]
        addresses = set(map(_address, tripped))
        for other in _ALL:
            other.is_doubted |= not addresses.isdisjoint(other.addresses)
        for tensor in tripped:
            # Memory that torch does not own cannot be copy-on-write, and is read at every call.
            with contextlib.suppress(RuntimeError):
                torch._lazy_clone(tensor.detach())
        return [(tensor.dtype, tensor.shape, zlib.crc32(host_bytes(tensor))) for tensor in self.tensors]

    def are_unchanged(self) -> bool:
        tensors = self.tensors
        if (
            all(map(_is_armed, tensors))
            and [*map(_address, tensors)] == self.addresses
            and not self.is_doubted
        ):
            return True
        with _LOCK:
            self.is_doubted = True
            self.is_doubted = self._arm() != self.checksums
            return not self.is_doubted


_is_armed = torch._C._is_cow_tensor  # type: ignore[attr-defined]
_address = torch._C._data_address  # type: ignore[attr-defined]
