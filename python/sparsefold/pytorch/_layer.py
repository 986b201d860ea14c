"""What convolutions and pooling layers share."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from .._enums import ConvAlgo
from .core import PerAxis, expand_nd
from .modules import SparseModule

_VOXEL_COUNT = "max_num_voxels_during_training"


def per_axis(ndim: int, values: PerAxis, what: str, least: int) -> list[int]:
    expanded = expand_nd(ndim, values, what)
    if min(expanded) < least:
        raise ValueError(f"{what} is {values!r}; each value must be at least {least}")
    return expanded


class WindowedLayer(SparseModule):
    """A layer that slides a window over the grid."""

    subm = False
    transposed = False
    # This tells `optimize` which modules are worth a trace.
    _has_window = True
    # It has no norms to adopt.
    _compiled_call_impl = None

    def __init__(
        self,
        ndim: int,
        kernel_size: PerAxis,
        stride: PerAxis,
        padding: PerAxis,
        dilation: PerAxis,
        indice_key: Hashable,
        algo: ConvAlgo | None,
        record_voxel_count: bool,
        name: str | None,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__(name)
        if ndim not in (1, 2, 3, 4):
            raise ValueError(f"ndim is {ndim!r}; it must be 1, 2, 3 or 4")
        self.ndim = ndim
        self.kernel_size = per_axis(ndim, kernel_size, "kernel_size", 1)
        self.stride = per_axis(ndim, stride, "stride", 1)
        self.padding = per_axis(ndim, padding, "padding", 0)
        # The dilation of a single tap means nothing, and programs do pass 0 for it.
        dilations = zip(per_axis(ndim, dilation, "dilation", 0), self.kernel_size)
        self.dilation = [1 if (step, size) == (0, 1) else step for step, size in dilations]
        if 0 in self.dilation:
            raise ValueError(
                f"dilation is {dilation!r}; it must be at least 1 where the kernel size is above 1"
            )
        self.indice_key = indice_key
        self.algo = ConvAlgo.MaskImplicitGemm if algo is None else algo
        self.record_voxel_count = record_voxel_count
        if record_voxel_count:
            self.register_buffer(_VOXEL_COUNT, torch.zeros(1, dtype=torch.int32, device=device))
            self._register_load_state_dict_pre_hook(_supply_voxel_count)

    def get_max_num_voxels(self) -> Tensor | None:
        """With `record_voxel_count`, the most rows that this layer has written."""
        return self._buffers.get(_VOXEL_COUNT)

    def _count_voxels(self, rows: int) -> None:
        self.get_buffer(_VOXEL_COUNT).clamp_(min=rows)

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation", "indice_key")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)


def _supply_voxel_count(state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    """Lets a checkpoint load that was trained without the count."""
    state_dict.setdefault(prefix + _VOXEL_COUNT, torch.zeros(1, dtype=torch.int32))
