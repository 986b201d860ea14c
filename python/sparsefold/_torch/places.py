"""The functions of torch with which the native module allocates and finds its stream on each device."""

from __future__ import annotations

from collections.abc import Callable

import torch

from .._native import Place
from . import internals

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


def _name(device: torch.device) -> str:
    """sparsefold's name for a torch device. ROCm's torch calls AMD's GPUs "cuda" too."""
    if device.type == "cpu":
        return "cpu"
    if device.type == "cuda":
        return f"{'hip' if torch.version.hip else 'cuda'}:{device.index}"
    raise ValueError(f"sparsefold cannot compute on {device}; move the tensors to cpu or cuda")


class _Places(dict[torch.device, Place]):
    """Opens each device when its first tensor arrives."""

    def __missing__(self, device: torch.device) -> Place:
        name = _name(device)
        streams = None if device.type == "cpu" else Streams(device)
        return self.setdefault(device, Place(name, device, _allocator(device), streams))


PLACES = _Places()
