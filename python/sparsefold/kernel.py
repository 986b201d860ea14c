"""A program's own GPU kernels, written once for CUDA, HIP and OpenCL, on torch's tensors."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from . import _native
from ._torch.places import PLACES
from ._torch.staging import is_addressable

__all__ = ["Kernel"]


class Kernel:
    """One kernel of a source text. It is compiled for each device at its first launch there.

    `defines` sets macros to integers or to torch's types. The kernel runs where its tensors lie, on torch's
    current stream. With a `device` such as "opencl:0" it runs there instead, and the tensors are copied there
    and back, which is how tensors of the CPU reach a kernel.

    Arguments are checked against the kernel's declaration. What it then does with its pointers is up to it.
    """

    def __init__(
        self,
        source: str,
        name: str,
        *,
        defines: Mapping[str, int | torch.dtype] | None = None,
        device: str | None = None,
    ) -> None:
        self._definition = device, source, name, dict(defines or {})
        self._compiled: dict[torch.device, _native.Kernel] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_compiled": {}}

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(
        self, *arguments: Tensor | float | None, items: int | None = None, groups: int | None = None
    ) -> None:
        """Launches a thread for each of so many `items`, or so many work-`groups`. None is a null pointer."""
        count = groups if items is None else items
        if count is None or None not in (items, groups) or operator.index(count) < 0:
            raise ValueError(f"items is {items} and groups is {groups}; give one, as a count of 0 or more")
        first = next((value for value in arguments if isinstance(value, Tensor)), None)
        if first is None:
            raise ValueError("a kernel needs a tensor among its arguments, which says where it runs")
        # Tensors that sparsefold cannot address, such as those of "xpu", go through the host.
        is_staged = not is_addressable(first.device)
        staged = [value.cpu() if is_staged and isinstance(value, Tensor) else value for value in arguments]
        kernel = self._compile(first.device)
        kernel.launch(count if items is None else -(-count // kernel.threads), staged)
        for value, result, is_written in zip(arguments, staged, kernel.writes):
            if is_written and isinstance(value, Tensor) and isinstance(result, Tensor):
                if result is not value:
                    value.detach().copy_(result)
                elif not value.is_inference():
                    # Autograd, and whatever else keeps a result of this tensor, must see that it has changed.
                    torch.autograd.graph.increment_version(value)

    def _compile(self, device: torch.device) -> _native.Kernel:
        if device not in self._compiled:
            (named, source, name, defines), seen = self._definition, device
            if not is_addressable(device):
                named, seen = named or PLACES[device].name, torch.device("cpu")
            self._compiled[device] = _native.Kernel(PLACES[seen], named, source, name, defines)
        return self._compiled[device]
