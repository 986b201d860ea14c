"""The layers on bare features and keys. Each `apply` sets an output key that has not been set."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .._torch import points
from .._torch.levels import Route
from ._kernel import KernelGenerator
from ._manager import CoordinateManager, CoordinateMapKey, Map
from ._ops import MinkowskiPruning, MinkowskiUnion
from ._pooling import MinkowskiGlobalPooling
from ._settings import BroadcastMode, PoolingMode, pooling_of
from ._tensor import SparseTensor, on_map

Key = CoordinateMapKey


def _name(key: Key | None, map: Map) -> None:
    if key is not None and not key.is_key_set():
        key.set_key(map.stride, map.id)


def _result(key: Key | None, output: SparseTensor) -> Tensor:
    _name(key, output._map)
    return output._F


def _tensor(features: Tensor, key: Key, manager: CoordinateManager) -> SparseTensor:
    return on_map(features, manager._map(key), manager)


class _Windowed:
    _is_transposed = False

    @classmethod
    def _route(
        cls,
        kernel: KernelGenerator,
        is_pooling: bool,
        in_key: Key,
        out_key: Key | None,
        manager: CoordinateManager,
    ) -> Route:
        onto = out_key if out_key is not None and out_key.is_key_set() else None
        route, map = manager._route(manager._map(in_key), kernel, cls._is_transposed, is_pooling, onto)
        _name(out_key, map)
        return route


class MinkowskiConvolutionFunction(_Windowed):
    @classmethod
    def apply(
        cls, features: Tensor, weight: Tensor, kernel: KernelGenerator, mode: Any, *keys: Any
    ) -> Tensor:
        """`keys` are the input's, the output's and their manager."""
        return cls._route(kernel, False, *keys).convolve(features, weight, None, 1, kernel._layout)


class MinkowskiConvolutionTransposeFunction(MinkowskiConvolutionFunction):
    _is_transposed = True


class MinkowskiLocalPoolingFunction(_Windowed):
    @classmethod
    def apply(cls, features: Tensor, mode: PoolingMode, kernel: KernelGenerator, *keys: Any) -> Tensor:
        return cls._route(kernel, True, *keys).pool(
            features, "sum" if cls._is_transposed else pooling_of(mode)
        )


class MinkowskiLocalPoolingTransposeFunction(MinkowskiLocalPoolingFunction):
    _is_transposed = True


class MinkowskiGlobalPoolingFunction:
    @staticmethod
    def apply(
        features: Tensor, mode: PoolingMode, in_key: Key, out_key: Key | None, manager: CoordinateManager
    ) -> Tensor:
        return _result(out_key, MinkowskiGlobalPooling(mode)(_tensor(features, in_key, manager)))


class MinkowskiBroadcastFunction:
    @staticmethod
    def apply(
        features: Tensor,
        pooled: Tensor,
        mode: BroadcastMode,
        in_key: Key,
        pooled_key: Key,
        manager: CoordinateManager,
    ) -> Tensor:
        spread = manager._map(in_key).level.broadcast(pooled)
        return features * spread if mode == BroadcastMode.ELEMENTWISE_MULTIPLICATION else features + spread


class MinkowskiInstanceNormFunction:
    @staticmethod
    def apply(
        features: Tensor, in_key: Key, pooled_key: Key | None, manager: CoordinateManager, mode: Any = None
    ) -> Tensor:
        return manager._map(in_key).level.group_norm(features, None, None, features.shape[1], 1e-8)


class MinkowskiPruningFunction:
    @staticmethod
    def apply(
        features: Tensor, mask: Tensor, in_key: Key, out_key: Key | None, manager: CoordinateManager
    ) -> Tensor:
        return _result(out_key, MinkowskiPruning()(_tensor(features, in_key, manager), mask))


class MinkowskiUnionFunction:
    @staticmethod
    def apply(in_keys: Sequence[Key], out_key: Key, manager: CoordinateManager, *features: Tensor) -> Tensor:
        return _result(
            out_key, MinkowskiUnion()(*[_tensor(own, key, manager) for own, key in zip(features, in_keys)])
        )


class MinkowskiInterpolationFunction:
    @staticmethod
    def apply(features: Tensor, samples: Tensor, key: Key, manager: CoordinateManager) -> tuple[Tensor, ...]:
        sampled = _tensor(features, key, manager).features_at_coordinates(samples)
        return sampled, *manager.interpolation_map_weight(key, samples)


def _scatter(
    rows: Tensor, cols: Tensor, vals: Tensor | None, count: int, mat: Tensor, pooling: str
) -> Tensor:
    """Combines `vals * mat[cols]` by `rows`."""
    terms = points.interpolate(mat, cols.int()[:, None])
    terms = terms if vals is None else terms * vals[:, None]
    return points.splat(terms, rows.int()[:, None], None, pooling, count)


def spmm(
    rows: Tensor,
    cols: Tensor,
    vals: Tensor,
    size: Sequence[int],
    mat: Tensor,
    is_sorted: bool = False,
    cuda_spmm_alg: int = 1,
) -> Tensor:
    """The product of a COO matrix and a dense one."""
    return _scatter(rows, cols, vals, size[0], mat, "sum")


class MinkowskiSPMMFunction:
    apply = staticmethod(spmm)


class MinkowskiSPMMAverageFunction:
    @staticmethod
    def apply(rows: Tensor, cols: Tensor, size: Sequence[int], mat: Tensor, cuda_spmm_alg: int = 1) -> Tensor:
        return _scatter(rows, cols, None, size[0], mat, "average")


class MinkowskiDirectMaxPoolingFunction:
    @staticmethod
    def apply(
        in_map: Tensor, out_map: Tensor, features: Tensor, rows: int, is_sorted: bool = False
    ) -> Tensor:
        return _scatter(out_map, in_map, None, rows, features, "max")
