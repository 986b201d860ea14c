"""The tensor field, whose rows are points."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._torch import containers, points
from .._torch.levels import Level
from ._base import Rows
from ._manager import CoordinateManager, CoordinateMapKey, Map
from ._settings import SparseTensorQuantizationMode as Mode
from ._tensor import SparseTensor, on_map, quantize


class TensorField(Rows):
    """Features at real positions `[points, 1 + axes]`, batch index first. Several may share a voxel."""

    _is_field = True

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: Any = 1,
        coordinate_field_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Mode = Mode.UNWEIGHTED_AVERAGE,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        self._C = self._adopt(features, coordinates, coordinate_field_map_key, coordinate_manager, device)
        key: Any = (
            coordinate_field_map_key
            if self._C is None
            else self._manager.insert_field(self._C, tensor_stride)
        )
        self._manager._field(key)
        self.coordinate_field_map_key: CoordinateMapKey = key
        self.quantization_mode = quantization_mode
        if requires_grad is not None:
            self._F.requires_grad_(requires_grad)

    def _with(self, features: Tensor) -> TensorField:
        return TensorField(
            features, None, 1, self.coordinate_field_map_key, self._manager, self.quantization_mode
        )

    def _find_coordinates(self) -> Tensor:
        return self._manager.get_coordinate_field(self.coordinate_field_map_key)

    @property
    def coordinate_key(self) -> CoordinateMapKey:
        return self.coordinate_field_map_key

    @property
    def decomposition_permutations(self) -> list[Tensor]:
        return self._manager.origin_field_map(self.coordinate_field_map_key)[1]

    def _voxels(self, tensor_stride: Any = 1) -> Level:
        return self._manager._voxels(self.coordinate_field_map_key, self._manager._per_axis(tensor_stride))

    def _rows_in(self, map: Map) -> Tensor:
        """For each point, its voxel's row or -1."""
        if map.is_pooled():
            return self.C[:, 0].int()
        return map.level.locate(self._voxels(map.stride))

    def inverse_mapping(self, sparse_tensor_map_key: CoordinateMapKey) -> Tensor:
        return self._rows_in(self._manager._map(sparse_tensor_map_key)).long()

    def sparse(
        self,
        tensor_stride: Any = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        quantization_mode: Mode | None = None,
    ) -> SparseTensor:
        """Merges the points in each voxel of a new map, or of the one that has this key."""
        if coordinate_map_key is None:
            voxels = self._voxels(tensor_stride)
            map = self._manager._add(voxels.unit, voxels.distinct())
        else:
            map = self._manager._map(coordinate_map_key)
            voxels = self._voxels(map.stride)
        features = quantize(self._F, voxels, map.level, quantization_mode or self.quantization_mode)
        return on_map(features, map, self._manager)

    def splat(self) -> SparseTensor:
        """Spreads each point over all the cells around it, by their multilinear weights."""
        around, weights = points.corners(*self._manager._field(self.coordinate_field_map_key))
        map = self._manager._add(around.unit, around.distinct())
        rows = map.level.locate(around).view(weights.shape)
        return on_map(
            points.splat(self._F, rows, weights, "sum", map.level.coords().shape[0]), map, self._manager
        )


def _split(field: TensorField) -> tuple[list[Any], tuple[Any, ...], Any]:
    key, manager = field.coordinate_field_map_key, field._manager
    return (
        [field._F, manager._field(key)[0]],
        (tuple(field.tensor_stride), field.quantization_mode.value),
        (key, manager),
    )


def _join(children: list[Any], settings: tuple[Any, ...], shared: Any) -> TensorField:
    (features, coordinates), (stride, mode) = children, settings
    if shared is not None and shared[1]._field(shared[0])[0] is coordinates:
        # The features may be anything that a function of the leaves has made.
        field = TensorField(torch.empty(0, 0), None, 1, *shared, quantization_mode=Mode(mode))  # type: ignore[misc]
        field._F = features
        return field
    return TensorField(features, coordinates, stride, quantization_mode=Mode(mode))


containers.register(
    TensorField,
    ["features", "coordinate_field_map_key", "coordinate_manager", "quantization_mode"],
    ["_F", "_C"],
    _split,
    _join,
)
