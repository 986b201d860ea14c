"""Sparse tensors and point tensors."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._torch import containers
from .._torch.levels import ANY_BATCH, Level, PerAxis, count_samples
from ._release import Release
from .utils import make_ntuple
from .utils.tensor_cache import default_cache

__all__ = ["PointTensor", "SparseTensor"]

LATTICE = [ANY_BATCH, 0, 0, 0]


class _Settings:
    allows_negative = False


def get_allow_negative_coordinates() -> bool:
    return _Settings.allows_negative


def set_allow_negative_coordinates(allow_negative_coordinates: bool) -> None:
    """Whether strided layers may write below zero."""
    _Settings.allows_negative = allow_negative_coordinates


def batch_first(coords: Tensor) -> Tensor:
    """A program's coords, as the engine takes them."""
    if not isinstance(coords, Tensor) or coords.ndim != 2 or coords.shape[1] != 4:
        raise ValueError(
            f"the coords have shape {list(coords.shape)}; they must be a tensor [rows, 4], so collate them"
        )
    if coords.is_floating_point():
        raise TypeError(
            f"the coords are {coords.dtype}; they must be integers, so floor them and pass coords.int()"
        )
    return (coords.roll(1, 1) if Release.is_old else coords).int()


class Map:
    """A set of sites, and the tensor of coords that programs see, which is made when one first looks."""

    def __init__(self, level: Level, shown: Tensor | None = None) -> None:
        self.level, self.shown = level, shown
        # The routes of eager layers that keep these sites.
        self.routes: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "routes": {}}

    def coords(self) -> Tensor:
        if self.shown is None:
            positions = self.level.positions()
            self.shown = positions.roll(-1, 1) if Release.is_old else positions
        return self.shown


class SparseTensor:
    """Features at coords `[rows, 4]`: the batch index, and then the cell.

    `spatial_range` is the batch size and the grid. It bounds the output of strided layers.
    """

    # The sites, once a layer has read or written them. Until then `_coords` has what was given.
    _map: Map | None = None
    _coords: Any = None
    _exported: tuple[Any, ...] | None = None

    def __init__(self, feats: Any, coords: Any, stride: Any = 1, spatial_range: Any = None) -> None:
        self.feats, self._coords, self.stride = feats, coords, make_ntuple(stride, 3)
        self.spatial_range = None if spatial_range is None else make_ntuple(spatial_range, len(spatial_range))
        self._caches = default_cache()

    @property
    def coords(self) -> Any:
        return self._coords if self._map is None else self._map.coords()

    @coords.setter
    def coords(self, coords: Any) -> None:
        if self._map is None or coords is not self._map.shown:
            self._coords, self._map = coords, None

    C = coords

    @property
    def F(self) -> Any:
        return self.feats

    @F.setter
    def F(self, feats: Any) -> None:
        self.feats = feats

    @property
    def s(self) -> PerAxis:
        return self.stride

    @s.setter
    def s(self, stride: Any) -> None:
        self.stride = make_ntuple(stride, 3)

    # Programs for release 1.4 hand these two from one tensor to the next.

    @property
    def kmaps(self) -> dict[Any, Any]:
        return self._caches.kmaps

    @kmaps.setter
    def kmaps(self, kmaps: dict[Any, Any]) -> None:
        self._caches.kmaps = kmaps

    @property
    def cmaps(self) -> dict[Any, Any]:
        return self._caches.cmaps

    @cmaps.setter
    def cmaps(self, cmaps: dict[Any, Any]) -> None:
        self._caches.cmaps = cmaps

    def _current_map(self, is_bounded: bool = True) -> Map:
        """Unless `is_bounded`, new sites lie on a lattice, whatever the spatial range."""
        if self._map is None:
            known = self._caches.kmaps.get(self.stride)
            if known is None or known.shown is not self._coords:
                grid = [*self.spatial_range] if is_bounded and self.spatial_range else LATTICE
                known = self._caches.kmaps[self.stride] = Map(
                    Level(batch_first(self._coords), grid), self._coords
                )
            self._map = known
        return self._map

    def _with(self, feats: Tensor) -> SparseTensor:
        """Other features on the same rows. It skips the constructor."""
        tensor = object.__new__(SparseTensor)
        tensor.feats, tensor.stride, tensor.spatial_range = feats, self.stride, self.spatial_range
        tensor._coords, tensor._map, tensor._caches = self._coords, self._map, self._caches
        return tensor

    def _moved(self, feats: Tensor, map: Map, stride: PerAxis, spatial_range: PerAxis | None) -> SparseTensor:
        tensor = self._with(feats)
        tensor._coords, tensor._map, tensor.stride, tensor.spatial_range = None, map, stride, spatial_range
        self._caches.kmaps[stride] = map
        return tensor

    # The conversions change this object, and return it.

    def to(self, device: Any, non_blocking: bool = True) -> SparseTensor:
        # A copy to the host that does not block could be read before it has arrived.
        non_blocking = non_blocking and torch.device(device).type != "cpu"
        self.coords = self.coords.to(device, non_blocking=non_blocking)
        self.feats = self.feats.to(device, non_blocking=non_blocking)
        return self

    def cpu(self) -> SparseTensor:
        return self.to("cpu")

    def cuda(self) -> SparseTensor:
        self.coords, self.feats = self.coords.cuda(), self.feats.cuda()
        return self

    def half(self) -> SparseTensor:
        self.feats = self.feats.half()
        return self

    def detach(self) -> SparseTensor:
        self.feats = self.feats.detach()
        return self

    def dense(self) -> Tensor:
        """`[batch, x, y, z, channels]`."""
        if self.spatial_range is None:
            raise ValueError("the tensor has no spatial_range, and so no dense form; give it one")
        return self._current_map().level.within([*self.spatial_range]).densify(self.feats)

    def __add__(self, other: SparseTensor) -> SparseTensor:
        """Adds row to row. `generative_add` adds tensors whose coords differ."""
        return self._with(self.feats + other.feats)

    def __repr__(self) -> str:
        return f"SparseTensor[shape={tuple(self.feats.shape)}, stride={self.stride}]"

    # By these two `export` knows a sparse tensor of any front. Its coords are the level's own.

    def _parts(self) -> tuple[Any, ...]:
        if self._map is not None and self._coords is None:
            return self.feats, self._map.level.stored_coords(), self._map.level.grid
        # A tracer reads nothing of this, and is given the same tensors at each call.
        if self._exported is None or self._exported[0] is not self._coords:
            coords = batch_first(self._coords)
            self._exported = self._coords, coords, [*(self.spatial_range or (count_samples(coords), 0, 0, 0))]
        return self.feats, *self._exported[1:]

    def _with_parts(self, features: Tensor, coords: Tensor, grid: list[int]) -> SparseTensor:
        blank = SparseTensor(features, None)
        unit = self._map.level.unit if self._map else None
        return blank._moved(
            features, Map(Level(coords, grid, unit)), self.stride, self.spatial_range and tuple(grid)
        )


def _split(tensor: SparseTensor) -> tuple[list[Any], tuple[Any, ...], Any]:
    return [tensor.feats, tensor.coords], (tensor.stride, tensor.spatial_range), tensor._caches


def _join(children: list[Any], settings: tuple[Any, ...], shared: Any) -> SparseTensor:
    tensor = SparseTensor(*children, *settings)
    tensor._caches = shared or tensor._caches
    return tensor


containers.register(
    SparseTensor, ["feats", "coords", "stride", "spatial_range"], ["feats", "coords"], _split, _join
)


class PointTensor:
    """Features `F` at real positions `C`, and room for the rows and weights that join them to voxels."""

    def __init__(self, feats: Any, coords: Any, idx_query: Any = None, weights: Any = None) -> None:
        self.F, self.C = feats, coords
        self.idx_query = {} if idx_query is None else idx_query
        self.weights = {} if weights is None else weights
        self.additional_features: dict[str, Any] = {"idx_query": {}, "counts": {}}

    def to(self, device: Any, non_blocking: bool = True) -> PointTensor:
        non_blocking = non_blocking and torch.device(device).type != "cpu"
        self.F, self.C = (tensor.to(device, non_blocking=non_blocking) for tensor in (self.F, self.C))
        return self

    def cuda(self) -> PointTensor:
        self.F, self.C = self.F.cuda(), self.C.cuda()
        return self

    def detach(self) -> PointTensor:
        self.F, self.C = self.F.detach(), self.C.detach()
        return self

    def __add__(self, other: PointTensor) -> PointTensor:
        total = PointTensor(self.F + other.F, self.C, self.idx_query, self.weights)
        total.additional_features = self.additional_features
        return total
