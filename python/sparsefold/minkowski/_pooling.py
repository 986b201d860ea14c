"""Pooling over windows and over samples, and broadcasting back."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._convolution import MinkowskiModuleBase, Windowed
from ._field import TensorField
from ._kernel import KernelGenerator
from ._settings import PoolingMode, pooling_of
from ._tensor import SparseTensor, on_map


class MinkowskiPoolingBase(Windowed):
    """Combines the rows that are present in each window. An empty window gives zeros."""

    _is_pooling = True
    pooling_mode = PoolingMode.LOCAL_AVG_POOLING

    def __init__(
        self,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, False, dimension)

    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        route, map = self._route(input, coordinates)
        return on_map(route.pool(input._F, pooling_of(self.pooling_mode)), map, input._manager)


class MinkowskiAvgPooling(MinkowskiPoolingBase):
    pass


class MinkowskiSumPooling(MinkowskiPoolingBase):
    pooling_mode = PoolingMode.LOCAL_SUM_POOLING


class MinkowskiMaxPooling(MinkowskiPoolingBase):
    pooling_mode = PoolingMode.LOCAL_MAX_POOLING


class MinkowskiPoolingTranspose(MinkowskiPoolingBase):
    """Each row of the finer map gets the sum of the rows whose windows hold it."""

    pooling_mode = PoolingMode.LOCAL_SUM_POOLING

    def __init__(
        self,
        kernel_size: Any,
        stride: Any,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, dimension)
        self.is_transpose = True
        self.kernel_generator.expand_coordinates |= expand_coordinates


class MinkowskiGlobalPooling(MinkowskiModuleBase):
    """One row for each sample, in the order of the batch, with a tensor stride of zero."""

    def __init__(self, mode: PoolingMode = PoolingMode.GLOBAL_AVG_POOLING_PYTORCH_INDEX) -> None:
        super().__init__()
        self.pooling_mode = PoolingMode(mode)

    def forward(self, input: SparseTensor | TensorField, coordinates: Any = None) -> SparseTensor:
        level = input._voxels() if isinstance(input, TensorField) else input._map.level
        pooled = level.global_pool(input._F, pooling_of(self.pooling_mode))
        return on_map(pooled, input._manager._origin(level, pooled.device), input._manager)


class MinkowskiGlobalAvgPooling(MinkowskiGlobalPooling):
    pass


class MinkowskiGlobalSumPooling(MinkowskiGlobalPooling):
    def __init__(self, mode: PoolingMode = PoolingMode.GLOBAL_SUM_POOLING_PYTORCH_INDEX) -> None:
        super().__init__(mode)


class MinkowskiGlobalMaxPooling(MinkowskiGlobalPooling):
    def __init__(self, mode: PoolingMode = PoolingMode.GLOBAL_MAX_POOLING_PYTORCH_INDEX) -> None:
        super().__init__(mode)


class MinkowskiBroadcast(MinkowskiModuleBase):
    """Gives each row its sample's row of a globally pooled tensor."""

    def forward(self, input: SparseTensor, input_glob: SparseTensor) -> SparseTensor:
        return input._with(self._combine(input._F, input._map.level.broadcast(input_glob._F)))

    def _combine(self, own: Tensor, pooled: Tensor) -> Tensor:
        return pooled


class MinkowskiBroadcastAddition(MinkowskiBroadcast):
    def _combine(self, own: Tensor, pooled: Tensor) -> Tensor:
        return own + pooled


class MinkowskiBroadcastMultiplication(MinkowskiBroadcast):
    def _combine(self, own: Tensor, pooled: Tensor) -> Tensor:
        return own * pooled


class MinkowskiBroadcastConcatenation(MinkowskiBroadcast):
    def _combine(self, own: Tensor, pooled: Tensor) -> Tensor:
        return torch.cat([own, pooled], 1)
