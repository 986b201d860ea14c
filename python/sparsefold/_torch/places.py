"""The functions of torch with which the native module allocates and finds its stream on each device."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Union

import torch

from .._native import Place, named_device
from . import internals, staging

Empty = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]


class Streams:
    """torch's streams on one GPU."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.current = internals.stream_getter(device)

    def is_capturing(self) -> bool:
        if torch.cuda.current_device() == self.device.index:
            return torch.cuda.is_current_stream_capturing()
        with torch.cuda.device(self.device):
            return torch.cuda.is_current_stream_capturing()

    def record(self, tensor: torch.Tensor) -> None:
        tensor.record_stream(torch.cuda.current_stream(self.device))


def _allocator(device: torch.device) -> Empty:
    def dispatched(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    direct: Empty = internals.direct_allocator(device) or dispatched
    if device.type == "cpu" or torch.cuda.device_count() == 1:
        return direct
    current = internals.gpu_getter()
    return lambda *layout: (direct if current() == device.index else dispatched)(*layout)


def _own_name(device: torch.device) -> str | None:
    """sparsefold's name for a device that it can address. ROCm's torch calls AMD's GPUs "cuda" too."""
    if not staging.is_addressable(device):
        return None
    return "cpu" if device.type == "cpu" else f"{'hip' if torch.version.hip else 'cuda'}:{device.index}"


# A torch device, or one with the name of the device to which a program sends its tensors.
Key = Union[torch.device, tuple[torch.device, str]]


class _Places(dict[Key, Place]):
    """Opens each device when its first tensor arrives."""

    def __init__(self) -> None:
        self._is_forked = False

    def __missing__(self, key: Key) -> Place:
        device, named = key if isinstance(key, tuple) else (key, None)
        if device.type == "meta":
            raise ValueError("sparsefold cannot compute on meta, whose tensors have no values; move them")
        own = _own_name(device)
        if own is None:
            place = self._staged(device, named or staging.device_for(device), named is not None)
        elif named is None:
            streams = None if device.type == "cpu" else Streams(device)
            place = Place(own, device, _allocator(device), streams, None)
        else:
            place = self[device] if named == own or self._is_forked else self._staged(device, named, True)
        return self.setdefault(key, place)

    def _staged(self, device: torch.device, name: str, is_named: bool) -> Place:
        fresh = Place(name, device, _allocator(torch.device("cpu")), None, staging.Staging(device))
        place = self.setdefault((device, fresh.name), fresh)
        if place is fresh:
            staging.announce(device, place.name, is_named)
        return place

    def after_fork(self) -> None:
        """No GPU's driver survives a fork, so a data loader's worker computes where its tensors lie."""
        self._is_forked |= named_device() is not None
        for key in [key for key in self if isinstance(key, tuple)]:
            self._is_forked = True
            del self[key]


PLACES = _Places()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=PLACES.after_fork)
