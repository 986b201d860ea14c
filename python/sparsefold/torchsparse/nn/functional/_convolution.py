"""Convolution, with the sites and the offsets that each of TorchSparse's modes gives it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...._torch.levels import Level, PerAxis, Route, Window, product, tiling
from ...._torch.operators import is_traced
from ..._release import Release
from ...tensor import LATTICE, Map, SparseTensor, batch_first, get_allow_negative_coordinates
from ...utils import make_ntuple
from ..utils import get_kernel_offsets
from .conv_config import modes

_ZEROS, _ONES = (0, 0, 0), (1, 1, 1)


class Geometry(NamedTuple):
    """The dilation is missing, since the library's maps ignore it, and its checkpoints were trained so."""

    kernel: PerAxis
    stride: PerAxis
    padding: PerAxis

    def centred(self, step: PerAxis = _ONES) -> Window:
        before = tuple([(size - 1) // 2 for size in self.kernel])
        return Window(self.kernel, self.stride, product(before, step), step)

    def padded(self) -> Window:
        return Window(self.kernel, self.stride, self.padding, _ONES)

    def tiles(self) -> bool:
        return all(stride in (1, size) for size, stride in zip(self.kernel, self.stride))

    def shrunk(self, spatial_range: PerAxis | None) -> PerAxis | None:
        if spatial_range is None:
            return None
        axes = zip(spatial_range[1:], self.kernel, self.stride, self.padding)
        return (spatial_range[0], *[(extent + 2 * p - k) // s + 1 for extent, k, s, p in axes])


class _Descent(NamedTuple):
    """What a strided layer leaves for others that are like it, and for transposed ones."""

    fine: Map
    spatial_range: PerAxis | None
    settings: tuple[Any, ...]
    coarse: Map


def conv3d(
    input: SparseTensor,
    weight: Tensor,
    kernel_size: Any,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    config: Any = None,
    transposed: bool = False,
    generative: bool = False,
    training: bool = False,
) -> SparseTensor:
    """`weight` is `[offsets, in, out]` in the order of `get_kernel_offsets`, or `[in, out]` for just one."""
    geometry = Geometry(make_ntuple(kernel_size, 3), make_ntuple(stride, 3), make_ntuple(padding, 3))
    return convolve(input, weight, bias, geometry, config, transposed, generative)


def convolve(
    input: SparseTensor,
    weight: Tensor,
    bias: Tensor | None,
    geometry: Geometry,
    config: Any,
    transposed: bool,
    generative: bool,
) -> SparseTensor:
    if not isinstance(input, SparseTensor):
        raise TypeError(f"a convolution takes a SparseTensor, not a {type(input).__name__}")
    kernel, stride, _ = geometry
    if kernel == _ONES == stride:
        return input._with(input.feats.mm(weight) if bias is None else torch.addmm(bias, input.feats, weight))
    weight = weight[None] if weight.ndim == 2 else weight
    layout = "column_major_offsets_first" if weight.shape[0] % 2 else "offsets_first"
    is_hashmap, floors = (True, False) if Release.is_old else modes(config)
    map = input._map or input._current_map(not is_hashmap)

    if stride == _ONES and not generative:
        route = _in_place(map, geometry, is_hashmap, input.stride, transposed)
        output = input._with(route.convolve(input.feats, weight, bias, 1, layout))
        if input.spatial_range is not None and not transposed:
            output.spatial_range = geometry.shrunk(input.spatial_range)
        return output
    if not transposed:
        target = _descend(input, map, geometry, (geometry.padding, is_hashmap, floors))
        route = _route(map.level, target.level, geometry, is_hashmap, input.stride, False)
        result = target, product(input.stride, stride), geometry.shrunk(input.spatial_range)
        return input._moved(route.convolve(input.feats, weight, bias, 1, layout), *result)

    fine = tuple([own // step for own, step in zip(input.stride, stride)])
    if generative:
        spatial_range = geometry.shrunk(input.spatial_range)
        target, route = _generate(map.level, geometry, spatial_range)
    else:
        descent = input._caches.kmaps.get((fine, kernel, stride))
        if descent is None:
            raise ValueError(
                f"a transposed layer goes back through an earlier one with the kernel {kernel} "
                f"and the stride {stride}, but none has read a tensor of stride {fine}; "
                "add one, or pass generative=True"
            )
        target, spatial_range, (padding, is_hashmap, _) = (
            descent.fine,
            descent.spatial_range,
            descent.settings,
        )
        route = _route(target.level, map.level, Geometry(kernel, stride, padding), is_hashmap, fine, True)
    return input._moved(route.convolve(input.feats, weight, bias, 1, layout), target, fine, spatial_range)


def _route(
    fine: Level, coarse: Level, geometry: Geometry, is_hashmap: bool, step: PerAxis, transposed: bool
) -> Route:
    source, target = (coarse, fine) if transposed else (fine, coarse)
    if Release.is_old:
        return source.route(target, geometry.centred(step), transposed)
    return Route(source, target, geometry.centred() if is_hashmap else geometry.padded(), transposed)


def _in_place(map: Map, geometry: Geometry, is_hashmap: bool, step: PerAxis, transposed: bool) -> Route:
    """The route of a layer that has no stride."""
    name, known = (geometry.kernel, is_hashmap, step, transposed), {} if is_traced() else map.routes
    if name not in known:
        # Unless the mode differs, every axis of a kernel with an even number of offsets starts at zero.
        is_centred = is_hashmap or math.prod(geometry.kernel) % 2 == 1
        known[name] = _route(
            map.level, map.level, Geometry(geometry.kernel, _ONES, _ZEROS), is_centred, step, transposed
        )
    return known[name]  # type: ignore[no-any-return]


def _descend(input: SparseTensor, map: Map, geometry: Geometry, settings: tuple[Any, ...]) -> Map:
    """The sites that a strided layer writes."""
    name = input.stride, geometry.kernel, geometry.stride
    known = input._caches.kmaps.get(name)
    if known is not None and known.fine is map and known[1:3] == (input.spatial_range, settings):
        known.coarse.level.retrace()
        return known.coarse  # type: ignore[no-any-return]
    floors = settings[2] or (settings[1] and geometry.tiles())
    coarse = Map(_downsample(map.level, geometry, floors, geometry.shrunk(input.spatial_range), input.stride))
    input._caches.kmaps[name] = _Descent(map, input.spatial_range, settings, coarse)
    return coarse


def _downsample(
    level: Level, geometry: Geometry, floors: bool, bounds: PerAxis | None, step: PerAxis
) -> Level:
    lattice = [level.grid[0], 0, 0, 0]
    if Release.is_old:
        spacing = product(step, geometry.stride)
        if floors:
            return level.floored(spacing)
        mirrored = Window(
            geometry.kernel, geometry.stride, product(tuple(k // 2 for k in geometry.kernel), step), step
        )
        reached = level.expanded(mirrored, spacing)
        return _kept(reached, reached.positions()[:, 1:] >= level.positions()[:, 1:].amin(0))
    if floors:
        return level.within(lattice).resampled("strided", tiling(geometry.stride))
    if get_allow_negative_coordinates():
        return _within_the_rows(level.within(lattice), geometry, bounds)
    if bounds is None:
        return level.within(lattice).resampled("trimmed", geometry.padded())
    fine = [bounds[0], *[(n - 1) * s + k - 2 * p for n, k, s, p in zip(bounds[1:], *geometry)]]
    is_in_such_a_grid = geometry.shrunk(tuple(level.grid)) == bounds
    return (level if is_in_such_a_grid else level.within(fine)).resampled(
        "strided", geometry.padded(), bounds[1:]
    )


def _within_the_rows(level: Level, geometry: Geometry, bounds: PerAxis | None) -> Level:
    """The reached cells that lie within the library's bounds for coords that may be negative."""
    reached, cells = level.resampled("strided", geometry.padded()), level.coords()[:, 1:]
    if not len(cells):
        return reached
    kernel, stride, padding = cells.new_tensor(geometry)
    margin = kernel - 1 - 2 * padding
    low = (cells.amin(0) + margin).div(stride, rounding_mode="trunc")
    high = (cells.amax(0) - margin) // stride if bounds is None else cells.new_tensor(bounds[1:]) - 1
    return _kept(reached, (reached.coords()[:, 1:] >= low) & (reached.coords()[:, 1:] <= high))


def _kept(level: Level, is_inside: Tensor) -> Level:
    return Level(level.coords()[is_inside.all(1)], level.grid, level.unit)


def _generate(level: Level, geometry: Geometry, bounds: PerAxis | None) -> tuple[Map, Route]:
    """As the library's checkpoints expect, it writes at plus each offset but reads through minus each."""
    lattice, coords = [level.grid[0], 0, 0, 0], level.coords()
    spread = Level(coords * coords.new_tensor([1, *geometry.stride]), lattice)
    offsets = torch.nn.functional.pad(get_kernel_offsets(geometry.kernel, device=coords.device), (1, 0))
    cells = (spread.coords()[:, None] + offsets).flatten(0, 1).clamp(min=0)
    if bounds is not None:
        cells = cells.minimum(cells.new_tensor([2**31 - 1, *[extent - 1 for extent in bounds[1:]]]))
    target = Level(cells, lattice).distinct()
    return Map(target), Route(spread, target, Geometry(geometry.kernel, _ONES, _ZEROS).centred())


def spdownsample(
    coords: Tensor,
    stride: Any = 2,
    kernel_size: Any = 2,
    padding: Any = None,
    spatial_range: Any = None,
    downsample_mode: str = "spconv",
) -> Tensor:
    """The sorted coords that a strided layer writes. In release 1.4, `padding` is the input's stride."""
    given = make_ntuple(int(Release.is_old) if padding is None else padding, 3)
    geometry = Geometry(
        make_ntuple(kernel_size, 3), make_ntuple(stride, 3), _ZEROS if Release.is_old else given
    )
    level, floors = Level(batch_first(coords), LATTICE), downsample_mode == "minkowski" or geometry.tiles()
    cells = (
        _downsample(level, geometry, floors, spatial_range and tuple(spatial_range), given)
        .positions()
        .unique(dim=0)
    )
    return cells.roll(-1, 1) if Release.is_old else cells  # type: ignore[no-any-return]
