"""The sparse tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .._torch import containers, points
from .._torch.levels import Level, PerAxis
from .._torch.operators import is_traced
from ._base import Operator, Rows
from ._manager import CoordinateManager, CoordinateMapKey, Map
from ._settings import SparseTensorQuantizationMode as Mode

if TYPE_CHECKING:
    from ._field import TensorField

_POOLINGS = {"UNWEIGHTED_AVERAGE": "average", "UNWEIGHTED_SUM": "sum", "MAX_POOL": "max"}


def quantize(features: Tensor, given: Level, distinct: Level, mode: Mode) -> Tensor:
    """Features for each of the `given` rows, as features on the `distinct` ones."""
    if mode is Mode.SPLAT_LINEAR_INTERPOLATION:
        raise ValueError("SPLAT_LINEAR_INTERPOLATION is no way to merge rows; call TensorField.splat()")
    if mode.name in _POOLINGS:
        rows = distinct.locate(given)[:, None]
        return points.splat(features, rows, None, _POOLINGS[mode.name], distinct.coords().shape[0])
    if not features.is_floating_point():
        return features[given.locate(distinct).long()]
    return given.onto(distinct).pool(features, "sum")


class SparseTensor(Rows):
    """Features at distinct integer coordinates, which have no bounds.

    `coordinates` is `[rows, 1 + axes]` with the batch index first, and is floored. The rows keep their order,
    and those that repeat a site are merged as `quantization_mode` says. By default the first one is kept.
    """

    quantization_mode = Mode.RANDOM_SUBSAMPLE
    # The rows that the constructor was given.
    _given: Level | None = None

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: Any = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Mode = Mode.RANDOM_SUBSAMPLE,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        coordinates = self._adopt(features, coordinates, coordinate_map_key, coordinate_manager, device)
        self.quantization_mode = quantization_mode
        if coordinates is None:
            self._map = self._manager._map(coordinate_map_key)
        else:
            self._map, self._given = self._manager._insert(coordinates, tensor_stride)
            if is_traced() or self._map.level.sites().rows != len(features):
                self._F = quantize(self._F, self._given, self._map.level, quantization_mode)
        if requires_grad is not None:
            self._F.requires_grad_(requires_grad)

    def _with(self, features: Tensor) -> SparseTensor:
        return on_map(features, self._map, self._manager)

    def _find_coordinates(self) -> Tensor:
        return self._map.level.positions()

    @property
    def coordinate_key(self) -> CoordinateMapKey:
        return self._map.key

    coordinate_map_key = coordinate_key

    @property
    def decomposition_permutations(self) -> list[Tensor]:
        return self._manager.origin_map(self._map.key)[1]

    def _given_rows(self) -> Level:
        if self._given is None:
            raise AttributeError("only a tensor that was made of coordinates knows how its rows were merged")
        return self._given

    @property
    def unique_index(self) -> Tensor:
        """For each row, the first of those that the constructor was given at its site."""
        return self._given_rows().locate(self._map.level).long()

    @property
    def inverse_mapping(self) -> Tensor:
        """For each row that the constructor was given, its row here."""
        return self._map.level.locate(self._given_rows()).long()

    def _combine(self, other: Any, combine: Operator, neutral: int) -> SparseTensor:
        if not isinstance(other, SparseTensor) or other._map is self._map:
            return super()._combine(other, combine, neutral)
        self._check_manager(other)
        union = self._manager._union([self._map, other._map])
        route = other._map.level.onto(union.level)
        second = route.pool(other._F, "sum")
        if neutral:
            second = second + (1 - route.pool(other._F.new_ones(other._F.shape[0], 1), "sum"))
        first = self._map.level.onto(union.level).pool(self._F, "sum")
        return on_map(combine(first, second), union, self._manager)

    # Dense and COO forms.

    def _cells(self, corner: Tensor | None, contracts: bool) -> Tensor:
        """The coordinates counted from `corner`, in strides if `contracts`."""
        coords, stride = self.C.long(), self.C.new_tensor([1, *self._map.stride]).clamp(min=1)
        if corner is not None:
            corner = torch.nn.functional.pad(corner.to(coords.device).reshape(self.D), (1, 0))
            if (corner % stride).any():
                raise ValueError(
                    f"the corner {corner[1:].tolist()} must be a multiple of {self.tensor_stride}"
                )
            coords = coords - corner
        if (coords < 0).any():
            raise ValueError(f"a coordinate is negative, {int(coords.min())}; pass a smaller min_coordinate")
        return coords // stride if contracts else coords

    def dense(
        self, shape: Any = None, min_coordinate: Tensor | int | None = None, contract_stride: bool = True
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`[batch, channels, *grid]`, the corner, and the tensor stride. Only a given corner moves rows."""
        if shape is None and not len(self):
            raise ValueError("a tensor with no rows has no shape of its own; pass one")
        corner = (
            min_coordinate
            if min_coordinate is None
            else torch.as_tensor(min_coordinate).int().expand(1, self.D)
        )
        cells = self._cells(corner, contract_stride)
        needed = (cells.amax(0) + 1).tolist() if len(self) else [0] * (1 + self.D)
        grid = needed if shape is None else [shape[0], *shape[2:]]
        if len(grid) != len(needed) or any(need > extent for need, extent in zip(needed, grid)):
            raise ValueError(f"the shape {list(shape)} is too small; the batch and the grid need {needed}")
        dense = self._F.new_zeros(grid[0], self._F.shape[1], *grid[1:])
        dense.movedim(1, -1)[cells.unbind(1)] = self._F
        if corner is None:
            corner = self.C[:, 1:].amin(0, keepdim=True) if len(self) else self.C.new_zeros(1, self.D)
        return dense, corner.to(self.device), torch.tensor(self.tensor_stride, dtype=torch.int32)

    def sparse(
        self, min_coords: Tensor | None = None, max_coords: Tensor | None = None, contract_coords: bool = True
    ) -> tuple[Tensor, Tensor, Tensor]:
        """A COO tensor `[batch, *grid, channels]` that starts at the corner, that corner, and the stride."""
        stride = torch.tensor(self.tensor_stride, dtype=torch.int32)
        corner = (self.C[:, 1:].amin(0) if min_coords is None else min_coords).cpu().reshape(1, self.D)
        cells, step = self._cells(corner, contract_coords), stride if contract_coords else 1
        grid = (cells.amax(0) + 1).tolist()
        if max_coords is not None:
            grid[1:] = ((max_coords.cpu() - corner) // step + 1).flatten().tolist()
        coo = torch.sparse_coo_tensor(cells.T, self._F, [*grid, self._F.shape[1]], check_invariants=True)
        return coo, corner // step, stride

    # From the voxels to points.

    def features_at_coordinates(self, query_coordinates: Tensor) -> Tensor:
        """Multilinear samples at points `[points, 1 + axes]`. An absent corner counts as zero."""
        return points.interpolate(self._F, *self._manager._corners(self._map, query_coordinates))

    def interpolate(self, X: TensorField) -> TensorField:
        return X._with(self.features_at_coordinates(X.C))

    def slice(self, X: Any) -> TensorField:
        """For each point of a field, or each row that a tensor was made of, the features of its voxel."""
        from ._field import TensorField

        if isinstance(X, TensorField):
            return X._with(points.interpolate(self._F, X._rows_in(self._map)[:, None]))
        X._beside(self)
        rows = self._map.level.locate(X._given_rows())
        features = points.interpolate(self._F, rows[:, None])
        return TensorField(features, self.C[rows.long()], coordinate_manager=self._manager)

    def cat_slice(self, X: Any) -> TensorField:
        """The same, followed by the features of `X`."""
        field = self.slice(X)
        return field._with(torch.cat([field.F, X.F if X._is_field else X.slice(X).F], 1))

    # By these two `export` knows a sparse tensor of any front. Its coords are the level's own.

    def _parts(self) -> tuple[Any, ...]:
        level = self._map.level
        return (self._F,) if self._map.is_pooled() else (self._F, level.stored_coords(), level.grid)

    def _with_parts(self, features: Tensor, coords: Tensor, grid: list[int]) -> SparseTensor:
        return _alone(features, Level(coords, grid, self._map.level.unit), self._map.stride)


def on_map(features: Tensor, map: Map, manager: CoordinateManager) -> SparseTensor:
    """A layer's output. It skips the constructor's checks."""
    tensor = object.__new__(SparseTensor)
    tensor._F, tensor._map, tensor._manager = features, map, manager
    return tensor


def _alone(features: Tensor, level: Level, stride: PerAxis) -> SparseTensor:
    """A tensor that has a manager of its own."""
    manager = CoordinateManager(len(stride))
    return on_map(features, manager._add(stride, level), manager)


def _split(tensor: SparseTensor) -> tuple[list[Any], tuple[Any, ...], Any]:
    map = tensor._map
    children = [tensor._F, map.level.stored_coords(), map.level.grid[0]]
    return children, (map.stride, map.level.unit), (map, tensor._manager)


def _join(children: list[Any], settings: tuple[Any, ...], shared: Any) -> SparseTensor:
    (features, coords, batch), (stride, unit) = children, settings
    if shared is not None and shared[0].level.stored_coords() is coords and shared[0].level.grid[0] is batch:
        return on_map(features, *shared)
    return _alone(features, Level(coords, [batch, *[0] * len(stride)], unit), stride)


containers.register(
    SparseTensor,
    ["features", "coordinate_map_key", "coordinate_manager"],
    ["_F", "_cells", "_batch"],
    _split,
    _join,
)
