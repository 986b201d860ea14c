"""The coordinate manager, which keeps the sets of sites that tensors share, and their keys."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._torch import levels, points
from .._torch.levels import Level, PerAxis, Route, product
from .._torch.operators import is_traced
from ._kernel import KernelGenerator, check_dimension, convert_to_int_list
from ._settings import MinkowskiAlgorithm, RegionType, SparseTensorOperationMode

Name = tuple[PerAxis, str]


class CoordinateMapKey:
    """Names a map by its tensor stride and a string. Given only a number of columns, it is yet to be set."""

    def __init__(self, tensor_stride: int | Sequence[int], string_id: str = "") -> None:
        self._size = tensor_stride if isinstance(tensor_stride, int) else len(tensor_stride) + 1
        self._name: Name | None = (
            None if isinstance(tensor_stride, int) else (tuple(tensor_stride), string_id)
        )

    def is_key_set(self) -> bool:
        return self._name is not None

    def set_key(self, tensor_stride: Any, string_id: str | None = None) -> None:
        """It also takes the pair that `get_key` returns."""
        stride, name = tensor_stride if string_id is None else (tensor_stride, string_id)
        self._name = tuple(convert_to_int_list(stride, self._size - 1)), name

    def get_key(self) -> tuple[list[int], str]:
        if self._name is None:
            raise RuntimeError("the coordinate map key has not been set")
        return [*self._name[0]], self._name[1]

    def get_tensor_stride(self) -> list[int]:
        return self.get_key()[0]

    def get_coordinate_size(self) -> int:
        return self._size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CoordinateMapKey) and self._name == other._name

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return "coordinate map key:" + ("unset" if self._name is None else "{}:{}".format(*self.get_key()))


class Map:
    """A set of distinct sites, as a manager knows it."""

    def __init__(self, stride: PerAxis, id: str, level: Level) -> None:
        self.stride, self.id, self.level = stride, id, level
        self.key = CoordinateMapKey(stride, id)

    def is_pooled(self) -> bool:
        """Whether it has one row for each sample."""
        return self.stride[0] == 0


def lattice(coords: Tensor) -> list[int]:
    """The grid that has no bounds, and the samples that these coords have."""
    return [levels.count_samples(coords), *[0] * (coords.shape[1] - 1)]


def floored(coordinates: Tensor) -> Tensor:
    return (coordinates.floor() if coordinates.is_floating_point() else coordinates).int()


def rows_by_sample(samples: Tensor, batch: int) -> list[Tensor]:
    return [*samples.argsort(stable=True).split(samples.bincount(minlength=batch).tolist())]


def pairs(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Of a vector of row numbers or -1, the places that have a row, and those rows."""
    places = (rows >= 0).nonzero()[:, 0]
    return places, rows[places].long()


class CoordinateManager:
    """Keeps the maps of the tensors that descend from one input, and the rulebooks between them.

    The arguments after `D` steer MinkowskiEngine's internals, and have no effect.
    """

    def __init__(
        self,
        D: int = 0,
        num_threads: int = -1,
        coordinate_map_type: Any = None,
        allocator_type: Any = None,
        minkowski_algorithm: MinkowskiAlgorithm | None = None,
    ) -> None:
        check_dimension(D)
        self.D, self.minkowski_algorithm = D, minkowski_algorithm
        self._maps: dict[Name | None, Map] = {}
        # Each field's points, and the grid of their samples.
        self._fields: dict[Name | None, tuple[Tensor, list[int]]] = {}
        # What eager layers have worked out already.
        self._routes: dict[Any, tuple[Route, Map]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_routes": {}}

    def __repr__(self) -> str:
        return f"CoordinateManager(D={self.D}, maps={[map.key for map in self._maps.values()]})"

    # Maps.

    def _add(self, stride: PerAxis, level: Level, id: str = "") -> Map:
        while (stride, id) in self._maps:
            id = f"{id}-{len(self._maps)}"
        map = self._maps[stride, id] = Map(stride, id, level)
        return map

    def _first(self, stride: PerAxis) -> Map | None:
        for map in self._maps.values():
            if map.stride == stride:
                return map
        return None

    def _map(self, key: Any) -> Map:
        """The map that has a key, or the first that has a tensor stride."""
        map = (
            self._maps.get(key._name)
            if isinstance(key, CoordinateMapKey)
            else self._first(self._per_axis(key))
        )
        if map is None:
            raise ValueError(f"the coordinate manager has no map for {key}; pass the manager that made it")
        return map

    def _per_axis(self, values: Any) -> PerAxis:
        return tuple(convert_to_int_list(values, self.D))

    def _check(self, coordinates: Tensor, tensor_stride: Any) -> PerAxis:
        if coordinates.ndim != 2 or coordinates.shape[1] != 1 + self.D:
            raise ValueError(
                f"the coordinates have shape {list(coordinates.shape)}; they need [rows, {1 + self.D}], "
                "batch index first"
            )
        stride = self._per_axis(tensor_stride)
        if min(stride) < 1:
            raise ValueError(f"the tensor stride is {tensor_stride!r}; each value must be at least 1")
        return stride

    def _insert(self, coordinates: Tensor, tensor_stride: Any, id: str = "") -> tuple[Map, Level]:
        """The map of the first row at each site, and all the rows."""
        stride, coords = self._check(coordinates, tensor_stride), floored(coordinates)
        # A traced level may be read after the program has changed its tensor.
        given = Level(coords.clone() if is_traced() else coords, lattice(coords))
        return self._add(stride, given.distinct(), id), given

    def _strided(self, map: Map, stride: PerAxis, id: str = "") -> Map:
        spacing = product(map.stride, stride)
        known = self._maps.get((spacing, id or map.id))
        if known is None:
            return self._add(spacing, map.level.floored(spacing), id or map.id)
        if known is not map:
            known.level.retrace()
        return known

    def _origin(self, level: Level, device: torch.device) -> Map:
        """The map that has one row for each of a level's samples."""
        zeros, grid = (0,) * self.D, level.grid
        for map in self._maps.values():
            if map.stride == zeros and (
                map.level.grid is grid or (not is_traced() and map.level.grid == grid)
            ):
                return map
        return self._add(zeros, level.samples(device))

    def _pruned(self, map: Map, mask: Tensor) -> Map:
        level = map.level
        return self._add(map.stride, Level(level.coords()[mask], level.grid, level.unit), "pruned")

    def _union(self, maps: Sequence[Map]) -> Map:
        stride = tuple([min(each) for each in zip(*[map.stride for map in maps])])
        return self._add(stride, levels.union([map.level for map in maps]), "union")

    def _route(
        self, map: Map, kernel: KernelGenerator, is_transposed: bool, is_pooling: bool, onto: Any = None
    ) -> tuple[Route, Map]:
        """The rows that a layer joins, and its output's map. `onto` may give that as a key or coords."""
        name = map, kernel._name, is_transposed, is_pooling
        is_repeatable = onto is None and not kernel.expand_coordinates and not is_traced()
        if is_repeatable and (known := self._routes.get(name)):
            return known
        if kernel.dimension != self.D or map.is_pooled():
            what = "is globally pooled" if map.is_pooled() else f"has {self.D}"
            raise ValueError(f"the layer has {kernel.dimension} spatial axes, but its input {what}")
        target = self._target(map, kernel, is_transposed, is_pooling, onto)
        window = kernel._window(target.stride if is_transposed else map.stride, is_pooling)
        found = map.level.route(target.level, window, is_transposed), target
        if is_repeatable:
            self._routes[name] = found
        return found

    def _target(
        self, map: Map, kernel: KernelGenerator, is_transposed: bool, is_pooling: bool, onto: Any
    ) -> Map:
        if isinstance(onto, CoordinateMapKey):
            return self._map(onto)
        steps = tuple(kernel.kernel_stride)
        if not is_transposed:
            stride = product(map.stride, steps)
        elif any(own % step for own, step in zip(map.stride, steps)):
            raise ValueError(
                f"a transposed layer's stride, {[*steps]}, must divide the tensor stride, {[*map.stride]}"
            )
        else:
            stride = tuple([own // step for own, step in zip(map.stride, steps)])
        if onto is not None:
            return self._insert(onto, stride)[0]
        if is_transposed:
            known = None if kernel.expand_coordinates else self._first(stride)
            return known or self._add(stride, map.level.generated(kernel._window(stride, is_pooling)))
        if kernel.expand_coordinates:
            return self._add(stride, map.level.expanded(kernel._window(map.stride, is_pooling), stride))
        return self._strided(map, steps)

    # Points.

    def _field(self, key: CoordinateMapKey) -> tuple[Tensor, list[int]]:
        if key._name not in self._fields:
            raise ValueError(f"the coordinate manager has no field for {key}; pass the manager that made it")
        return self._fields[key._name]

    def _voxels(self, key: CoordinateMapKey, stride: PerAxis) -> Level:
        """For each of a field's points, the cell of this size in which it lies."""
        coordinates, grid = self._field(key)
        return Level(floored(_in_strides(coordinates, stride)), grid, stride)

    def _corners(self, map: Map, samples: Tensor) -> tuple[Tensor, Tensor]:
        """The rows of a map around some points, and their weights."""
        self._check(samples, map.stride)
        around, weights = points.corners(_in_strides(samples, map.stride), map.level.grid, map.stride)
        return map.level.locate(around).view(weights.shape), weights

    # MinkowskiEngine's own methods.

    def insert_and_map(
        self, coordinates: Tensor, tensor_stride: Any = 1, string_id: str = ""
    ) -> tuple[CoordinateMapKey, tuple[Tensor, Tensor]]:
        """The new map's key, the given row that each of its rows is, and its row for each given one."""
        map, given = self._insert(coordinates, tensor_stride, string_id)
        return map.key, (given.locate(map.level).long(), map.level.locate(given).long())

    def insert_field(
        self, coordinates: Tensor, tensor_stride: Any = 1, string_id: str = ""
    ) -> CoordinateMapKey:
        stride = self._check(coordinates, tensor_stride)
        while (stride, string_id) in self._fields:
            string_id = f"{string_id}-{len(self._fields)}"
        coordinates = coordinates.detach().to(torch.float32, copy=True)
        self._fields[stride, string_id] = coordinates, lattice(coordinates[:, :1].int()) + [0] * self.D
        return CoordinateMapKey(stride, string_id)

    def field_to_sparse_insert_and_map(
        self, field_map_key: CoordinateMapKey, sparse_tensor_stride: Any, sparse_tensor_string_id: str = ""
    ) -> tuple[CoordinateMapKey, tuple[Tensor, Tensor]]:
        voxels = self._voxels(field_map_key, self._per_axis(sparse_tensor_stride))
        map = self._add(voxels.unit, voxels.distinct(), sparse_tensor_string_id)
        return map.key, (voxels.locate(map.level).long(), map.level.locate(voxels).long())

    def field_to_sparse_map(
        self, field_map_key: CoordinateMapKey, sparse_map_key: CoordinateMapKey
    ) -> tuple[Tensor, Tensor]:
        """The map's row for each point that has one, and those points."""
        map = self._map(sparse_map_key)
        return pairs(map.level.locate(self._voxels(field_map_key, map.stride)))[::-1]

    def stride(
        self, coordinate_map_key: CoordinateMapKey, stride: Any, string_id: str = ""
    ) -> CoordinateMapKey:
        return self._strided(self._map(coordinate_map_key), self._per_axis(stride), string_id).key

    def origin(self) -> CoordinateMapKey:
        if not self._maps:
            raise ValueError("the coordinate manager has no map yet")
        level = max((map.level for map in self._maps.values()), key=lambda level: level.grid[0])
        return self._origin(level, level.coords().device).key

    def size(self, coordinate_map_key: CoordinateMapKey) -> int:
        return self._map(coordinate_map_key).level.coords().shape[0]

    def get_coordinates(self, coords_key_or_tensor_strides: Any) -> Tensor:
        return self._map(coords_key_or_tensor_strides).level.positions()

    def get_coordinate_field(self, coords_key_or_tensor_strides: CoordinateMapKey) -> Tensor:
        return self._field(coords_key_or_tensor_strides)[0].clone()

    def number_of_unique_batch_indices(self) -> int:
        return self.size(self.origin())

    def get_unique_coordinate_map_key(self, tensor_stride: Any) -> CoordinateMapKey:
        return CoordinateMapKey(self._per_axis(tensor_stride), f"unique-{len(self._maps)}")

    def kernel_map(
        self,
        in_key: Any,
        out_key: Any,
        stride: Any = 1,
        kernel_size: Any = 3,
        dilation: Any = 1,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offset: Tensor | None = None,
        is_transpose: bool = False,
        is_pool: bool = False,
    ) -> dict[int, Tensor]:
        """For each offset that joins any, the input rows above the output rows."""
        kernel = KernelGenerator(
            kernel_size, stride, dilation, False, region_type, region_offset, dimension=self.D
        )
        route, _ = self._route(self._map(in_key), kernel, is_transpose, is_pool, self._map(out_key).key)
        table = route.column_major_table()
        found = {offset: torch.stack(pairs(rows)[::-1]).int() for offset, rows in enumerate(table)}
        return {offset: joined for offset, joined in found.items() if joined.numel()}

    get_kernel_map = kernel_map

    def origin_map(self, key: CoordinateMapKey) -> tuple[Tensor, list[Tensor]]:
        """The batch indices, and each one's rows."""
        level = self._map(key).level
        return torch.arange(level.grid[0]), rows_by_sample(level.coords()[:, 0], level.grid[0])

    def origin_field_map(self, key: CoordinateMapKey) -> tuple[Tensor, list[Tensor]]:
        coordinates, grid = self._field(key)
        return torch.arange(grid[0]), rows_by_sample(coordinates[:, 0].int(), grid[0])

    def stride_map(self, in_key: CoordinateMapKey, stride_key: CoordinateMapKey) -> tuple[Tensor, Tensor]:
        """The rows of one map, and those of a coarser one in which they lie."""
        fine, coarse = self._map(in_key).level, self._map(stride_key)
        positions = fine.positions()
        cells = positions // positions.new_tensor([1, *coarse.stride])
        return pairs(coarse.level.locate(Level(cells, fine.grid, coarse.stride)))

    def union_map(self, in_keys: Sequence[CoordinateMapKey], out_key: CoordinateMapKey) -> list[Tensor]:
        """Sets `out_key`, and returns each map's rows above theirs in the union."""
        maps = [self._map(key) for key in in_keys]
        union = self._union(maps)
        out_key.set_key(union.stride, union.id)
        return [torch.stack(pairs(union.level.locate(map.level))) for map in maps]

    def interpolation_map_weight(
        self, key: CoordinateMapKey, samples: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For each pair of a row and a point near it: the row, the point and the weight."""
        rows, weights = self._corners(self._map(key), samples)
        places, found = pairs(rows.flatten())
        return found.int(), (places // rows.shape[1]).int(), weights.flatten()[places]


def _in_strides(coordinates: Tensor, stride: PerAxis) -> Tensor:
    return coordinates if max(stride) == 1 else coordinates / coordinates.new_tensor([1, *stride])


class _Shared:
    mode = SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER
    manager: CoordinateManager | None = None


def set_sparse_tensor_operation_mode(operation_mode: SparseTensorOperationMode) -> None:
    _Shared.mode = SparseTensorOperationMode(operation_mode)


def sparse_tensor_operation_mode() -> SparseTensorOperationMode:
    return _Shared.mode


def global_coordinate_manager() -> CoordinateManager | None:
    return _Shared.manager


def set_global_coordinate_manager(coordinate_manager: CoordinateManager | None) -> None:
    _Shared.manager = coordinate_manager


def clear_global_coordinate_manager() -> None:
    _Shared.manager = None


def default_manager(axes: int) -> CoordinateManager:
    """The manager of a tensor that was given none."""
    if _Shared.mode is SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER:
        return CoordinateManager(axes)
    _Shared.manager = _Shared.manager or CoordinateManager(axes)
    return _Shared.manager
