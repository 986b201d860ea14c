"""The shapes of kernels."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .._torch.levels import PerAxis, Window, product
from ._settings import RegionType

MAX_DIMENSION = 4


def check_dimension(dimension: Any) -> None:
    if dimension is None or not 1 <= dimension <= MAX_DIMENSION:
        raise ValueError(f"the dimension is {dimension}; sparsefold takes 1 to {MAX_DIMENSION} spatial axes")


def convert_to_int_list(arg: Any, dimension: int) -> list[int]:
    """One integer for each axis, from one for all or from a sequence."""
    is_sequence = isinstance(arg, Iterable) and getattr(arg, "ndim", 1) != 0
    values = [int(value) for value in arg] if is_sequence else [int(arg)] * dimension
    if len(values) != dimension:
        raise ValueError(f"{arg!r} needs one value for each of {dimension} axes")
    return values


def convert_to_int_tensor(arg: Any, dimension: int) -> Tensor:
    return torch.tensor(convert_to_int_list(arg, dimension), dtype=torch.int32)


def _listed(region_type: RegionType, sizes: list[int], region_offsets: Tensor | None) -> list[list[int]]:
    """The offsets of a kernel that is no box."""
    axes = len(sizes)
    if region_type == RegionType.CUSTOM:
        given = torch.as_tensor([] if region_offsets is None else region_offsets)
        if given.ndim != 2 or given.shape[1] != axes or not len(given) or given.is_floating_point():
            raise ValueError(f"a CUSTOM region needs integer region_offsets of shape [offsets, {axes}]")
        return given.tolist()
    if not all(size > 0 and size % 2 for size in sizes):
        raise ValueError(f"the kernel size of a HYPER_CROSS is {sizes}; each value must be odd")
    arms = [
        (axis, tap)
        for axis, size in enumerate(sizes)
        for tap in (*range(1, size // 2 + 1), *range(-(size // 2), 0))
    ]
    return [[0] * axes, *([tap * (own == axis) for own in range(axes)] for axis, tap in arms)]


def get_kernel_volume(
    region_type: RegionType, kernel_size: Any, region_offset: Tensor | None, axis_types: Any, dimension: int
) -> int:
    sizes = convert_to_int_list(kernel_size, dimension)
    if region_type != RegionType.HYPER_CUBE:
        return len(_listed(region_type, sizes, region_offset))
    if min(sizes) < 1:
        raise ValueError(f"the kernel size is {kernel_size!r}; each value must be at least 1")
    return math.prod(sizes)


class KernelGenerator:
    """A kernel's offsets and its stride.

    On each axis of a box, an odd size is centred and an even one starts at 0. The first axis varies fastest.
    """

    def __init__(
        self,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        is_transpose: bool = False,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offsets: Tensor | None = None,
        expand_coordinates: bool = False,
        axis_types: Any = None,
        dimension: int = -1,
    ) -> None:
        check_dimension(dimension)
        self.kernel_size = sizes = convert_to_int_list(kernel_size, dimension)
        self.kernel_stride = convert_to_int_list(stride, dimension)
        self.kernel_dilation = convert_to_int_list(dilation, dimension)
        if min(*self.kernel_stride, *self.kernel_dilation) < 1:
            raise ValueError(
                f"the stride is {stride!r} and the dilation {dilation!r}; each must be at least 1"
            )
        self.region_type = RegionType(region_type)
        self.region_offsets = torch.zeros(0, dtype=torch.int32) if region_offsets is None else region_offsets
        self.axis_types, self.dimension, self.expand_coordinates = axis_types, dimension, expand_coordinates
        self.kernel_volume = get_kernel_volume(self.region_type, sizes, region_offsets, axis_types, dimension)
        self.requires_strided_coordinates = max(self.kernel_stride) == 1

        is_box = self.region_type == RegionType.HYPER_CUBE
        offsets = [] if is_box else _listed(self.region_type, sizes, region_offsets)
        self._kernel = tuple(sizes) if is_box else (1,) * dimension
        self._offsets = tuple(tap for offset in offsets for tap in offset)
        self._layout = "column_major_offsets_first" if is_box else "offsets_first"
        # Layers that have the same name join the same rows.
        self._name = repr((self._kernel, self._offsets, self.kernel_stride, self.kernel_dilation))

    def _window(self, tensor_stride: PerAxis, is_pooling: bool) -> Window:
        """The window over positions, on a map that has this stride."""
        stride, dilation = tuple(self.kernel_stride), product(tuple(self.kernel_dilation), tensor_stride)
        if is_pooling and self._kernel == stride and not self._offsets:
            # Such a layer pools the whole of each floored cell.
            return Window(stride, stride, (0,) * len(stride), tensor_stride)
        before = tuple([size // 2 if size % 2 else 0 for size in self._kernel])
        return Window(self._kernel, stride, product(before, dilation), dilation, self._offsets)

    def __repr__(self) -> str:
        return (
            f"KernelGenerator(kernel_size={self.kernel_size}, kernel_stride={self.kernel_stride}, "
            f"kernel_dilation={self.kernel_dilation}, region_type={self.region_type.name}, "
            f"expand_coordinates={self.expand_coordinates}, dimension={self.dimension})"
        )
