"""Warns, once for each kind of layer, of rows outside the grid, which that layer may leave out.

On a GPU nothing waits for the answer. A kernel sets a flag in the host's memory, and later calls look at it.
"""

from __future__ import annotations

import atexit
import ctypes
import warnings

import torch
from torch import Tensor

from .._native import Kernel
from .places import PLACES

DENSE, RESAMPLING = "dense()", "a strided, transposed or pooling layer"

_SOURCE = """
KERNEL(THREADS) flag_strays(u64 coords, u64 count, uint width, u64 flag,
                            uint batch, uint first, uint second, uint third, uint fourth) {
    FOR_EACH(i, count) {
        const uint at = i % width;
        const uint extent = at == 0 ? batch : at == 1 ? first : at == 2 ? second : at == 3 ? third : fourth;
        if (((const GLOBAL uint*)coords)[i] >= extent) *(GLOBAL int*)flag = 1;
    }
}
"""
_NO_EXTENTS = (0,) * 5


class _Watch:
    """One kind of layer on one GPU. Calls lie on the host's critical path, so they pass bare addresses."""

    def __init__(self, device: torch.device) -> None:
        self._kernel = Kernel(PLACES[device], None, _SOURCE, "flag_strays", {})
        self._memory = torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=True)
        self._address, self._threads = self._memory.data_ptr(), self._kernel.threads
        self.flag = ctypes.c_int.from_address(self._address)

    def launch(self, indices: Tensor, count: int, grid: list[int]) -> None:
        """`indices` must be int32."""
        coords = indices.contiguous()
        arguments = [coords.data_ptr(), count, len(grid), self._address, *grid, *_NO_EXTENTS[len(grid) :]]
        self._kernel.launch(-(-count // self._threads), arguments)


_warned: set[str] = set()
_watches: dict[tuple[str, torch.device], _Watch] = {}


def check(layer: str, indices: Tensor, grid: list[int]) -> None:
    """Looks for rows outside a grid, which is the batch size and the spatial shape."""
    if layer in _warned or not (count := indices.numel()):
        return
    watch = _watches.get((layer, device := indices.device))
    if watch is None and device.type == "cuda" and not torch.cuda.is_current_stream_capturing():
        watch = _watches.setdefault((layer, device), _Watch(device))
    if watch is not None:
        poll()
        watch.launch(indices, count, grid)
    elif device.type != "cuda":
        # Only the least and the greatest of each column leave a device whose tensors are staged.
        extremes = indices if indices.is_cpu else torch.stack([indices.amin(0), indices.amax(0)])
        cells = extremes.cpu().numpy()
        if cells.min() < 0 or any(column.max() >= extent for column, extent in zip(cells.T, grid)):
            _warn(layer)


@atexit.register
def poll() -> None:
    """Warns of what a GPU has found so far. It is worth calling whenever the host has waited for one."""
    for (layer, _), watch in [*_watches.items()]:
        if watch.flag.value and layer not in _warned:
            _warn(layer)


def _warn(layer: str) -> None:
    _warned.add(layer)
    warnings.warn(
        f"{layer} was given rows whose indices are negative or beyond the spatial shape or the batch size. "
        "It leaves out those that reach no cell; crop the rows, or enlarge the grid. This is said only once",
        stacklevel=2,
    )
