"""Warns, once for each kind of layer, of rows outside the grid, which that layer may leave out.

On a GPU nothing waits for the answer. A kernel sets a flag in the host's memory, and later calls look at it.
"""

from __future__ import annotations

import atexit
import functools
import warnings
from typing import Any

import torch
from torch import Tensor

from .._native import Kernel
from .places import PLACES

DENSE, RESAMPLING = "dense()", "a strided, transposed or pooling layer"

_SOURCE = """
KERNEL(THREADS) flag_strays(const GLOBAL int* coords, u64 count, uint width, u64 flag,
                            uint batch, uint first, uint second, uint third, uint fourth) {
    FOR_EACH(i, count) {
        const uint at = i % width;
        const uint extent = at == 0 ? batch : at == 1 ? first : at == 2 ? second : at == 3 ? third : fourth;
        if ((uint)coords[i] >= extent) *(GLOBAL int*)flag = 1;
    }
}
"""
_MAX_WIDTH = 5

# The layers that have been warned of, and the flags of those that have been checked on a GPU.
_warned: set[str] = set()
_flags: dict[str, Tensor] = {}


def check(layer: str, indices: Tensor, grid: list[int]) -> None:
    """Looks for rows outside a grid, which is the batch size and the spatial shape."""
    if layer in _warned or not len(indices):
        return
    if not indices.is_cuda:
        cells = indices.cpu().numpy()
        if cells.min() < 0 or any(column.max() >= extent for column, extent in zip(cells.T, grid)):
            _warn(layer)
    elif not torch.cuda.is_current_stream_capturing():
        poll()
        if layer not in _flags:
            _flags.setdefault(layer, torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=True))
        kernel, count, extents = (
            _kernel(indices.device),
            indices.numel(),
            [*grid, *[0] * (_MAX_WIDTH - len(grid))],
        )
        arguments: list[Any] = [indices.contiguous(), count, len(grid), _flags[layer].data_ptr(), *extents]
        kernel.launch(-(-count // kernel.threads), arguments)


@functools.cache
def _kernel(device: torch.device) -> Kernel:
    return Kernel(PLACES[device], None, _SOURCE, "flag_strays", {})


@atexit.register
def poll() -> None:
    """Warns of what a GPU has found so far. It is worth calling whenever the host has waited for one."""
    for layer, flag in [*_flags.items()]:
        if layer not in _warned and flag.item():
            _warn(layer)


def _warn(layer: str) -> None:
    _warned.add(layer)
    warnings.warn(
        f"{layer} was given rows whose indices are negative or beyond the spatial shape or the batch size. "
        "It leaves out those that reach no cell; crop the rows, or enlarge the grid. This is said only once",
        stacklevel=2,
    )
