"""Moves tensors through the host when the device that computes is not the one on which they lie.

Features cross at every native call. Sites and rulebooks are built on the computing device and stay there.
So does a weight's copy, for as long as the weight has the same bits.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from .._native import Fingerprint, named_device, opencl_devices

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def is_addressable(device: torch.device) -> bool:
    """Whether sparsefold's kernels can read the memory of this device's tensors."""
    return device.type in ("cpu", "cuda")


def device_for(device: torch.device) -> str:
    """The device that computes for one that sparsefold cannot address, unless the program names another."""
    return os.environ.get("SPARSEFOLD_DEVICE") or _same_card(device) or "cpu"


def _same_card(device: torch.device) -> str | None:
    """The OpenCL device that has this one's UUID, or else the only one that has its name."""
    describe = getattr(getattr(torch, device.type, None), "get_device_properties", None)
    if describe is None:
        return None
    card, others = describe(device), opencl_devices()
    # Older versions of torch give no UUID, and some drivers give zeros.
    uuid = str(getattr(card, "uuid", "")).replace("-", "").lower()
    found = [selector for selector, _, other in others if other == uuid and uuid.strip("0")]
    found = found or [selector for selector, name, _ in others if name == getattr(card, "name", None)]
    return found[0] if len(found) == 1 else None


def announce(device: torch.device, name: str, is_named: bool) -> None:
    """Says that tensors are being staged. It is a warning unless the program has asked for that."""
    remedy = "" if is_named else "; optimize(model) makes fewer copies"
    logging.getLogger("sparsefold").log(
        logging.INFO if is_named else logging.WARNING,
        f"tensors on {device} are copied through the host, and sparse layers compute on {name}{remedy}",
    )


class Snapshot:
    """The bits of some tensors, on their own devices.

    torch counts no write through `.data` or by a fused optimiser, so only the bits show every change.
    """

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._bits = {kind: torch.cat(parts) for kind, parts in _flat_bits(tensors).items()}

    def matches(self, tensors: Sequence[Tensor]) -> bool:
        found = _flat_bits(tensors)
        return found.keys() == self._bits.keys() and all(
            torch.equal(self._bits[kind], parts[0] if len(parts) == 1 else torch.cat(parts))
            for kind, parts in found.items()
        )


def _flat_bits(tensors: Sequence[Tensor]) -> dict[Any, list[Tensor]]:
    """The tensors as vectors of integers, by device and type. As floats, a NaN would not equal itself."""
    kinds: dict[Any, list[Tensor]] = {}
    for tensor in tensors:
        bits = tensor.detach().view(_INTEGERS[tensor.element_size()]).reshape(-1)
        kinds.setdefault((tensor.device, tensor.dtype), []).append(bits)
    return kinds


class Staging:
    """The native module's way between one torch device and the host, and its memory of the weights."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        # By storage, so that a copy serves each new view of its weight, and is freed with the weight.
        self._weights: WeakKeyDictionary[Any, dict[Any, tuple[Snapshot, object]]] = WeakKeyDictionary()

    def to_host(self, tensor: Tensor) -> Tensor:
        return tensor.detach().cpu().contiguous()

    def from_host(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._device)

    def find(self, weight: Tensor) -> object:
        """The copy that was kept of a weight, or None if there is none or the weight has changed."""
        kept = self._weights.get(weight.untyped_storage(), {}).get(_view(weight))
        return kept[1] if kept and kept[0].matches([weight]) else None

    def keep(self, weight: Tensor, copy: object) -> None:
        self._weights.setdefault(weight.untyped_storage(), {})[_view(weight)] = Snapshot([weight]), copy


def _view(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()


class Hasher:
    """Hashes a model's weights with the device that the policy names, to tell if a copy of them is current.

    Weights that sparsefold cannot address come to the host only when they have changed.
    """

    def __init__(self, weights: Sequence[Tensor]) -> None:
        on_host = torch.empty(0, device="cpu")
        largest = max(weights, key=Tensor.numel, default=on_host)
        self._is_staged = not is_addressable(largest.device)
        self._native = Fingerprint(on_host if self._is_staged else largest)
        self._latest: tuple[Snapshot, int] | None = None

    def of(self, weights: Sequence[Tensor]) -> int:
        return self._of_bits(weights) ^ hash(named_device())

    def _of_bits(self, weights: Sequence[Tensor]) -> int:
        if not self._is_staged:
            return self._native.of(weights)
        latest = self._latest
        if latest is None or not latest[0].matches(weights):
            latest = self._latest = Snapshot(weights), self._native.of(weights)
        return latest[1]
