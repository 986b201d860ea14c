"""Pooling over windows and over whole samples."""

from __future__ import annotations

from collections.abc import Hashable

from torch import Tensor

from .._enums import ConvAlgo
from .._native import Pooling
from . import _autograd, _rulebooks
from ._eager import outside_graph
from ._fx import trace_or_refuse
from ._layer import WindowedLayer
from .core import PerAxis, SparseConvTensor
from .modules import SparseModule


class _Pool(WindowedLayer):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = (kernel_size, kernel_size if stride is None else stride, padding, dilation)
        super().__init__(self.ndim, *window, indice_key, algo, record_voxel_count, name)

    def _pool(self, pooling: Pooling, input: SparseConvTensor) -> SparseConvTensor:
        if not isinstance(input, SparseConvTensor):
            return trace_or_refuse(self, input)
        output = input.shadow_copy()
        rulebook = _rulebooks.resampling(self, output)
        if self.record_voxel_count:
            self._count_voxels(rulebook.output.rows)
        output._features = _autograd.pool(pooling, rulebook, input._features)
        return output


class SparseMaxPool(_Pool):
    """The largest active value in each window, or zero if that is larger, as in spconv.

    `from_zero=False` gives the true maximum. Every input that equals the result gets its gradient in full.
    """

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
        *,
        from_zero: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, indice_key, algo, record_voxel_count, name)
        self.from_zero = from_zero

    @outside_graph
    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return self._pool(Pooling.MaxFromZero if self.from_zero else Pooling.Max, input)


class SparseAvgPool(_Pool):
    """The mean of the active values in each window."""

    @outside_graph
    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return self._pool(Pooling.Average, input)


class _GlobalPool(SparseModule):
    is_mean: bool

    @outside_graph
    def forward(self, input: SparseConvTensor) -> Tensor:
        if not isinstance(input, SparseConvTensor):
            return trace_or_refuse(self, input)
        pooling = Pooling.Average if self.is_mean else Pooling.Max
        return _autograd.pool(pooling, input._current_sites(), input._features)


class SparseGlobalMaxPool(_GlobalPool):
    """The true maximum of each sample's rows, as a dense `[batch, channels]`. An empty sample gives zeros."""

    is_mean = False


class SparseGlobalAvgPool(_GlobalPool):
    """The mean of each sample's rows, as a dense `[batch, channels]`. An empty sample gives zeros."""

    is_mean = True


class SparseMaxPool1d(SparseMaxPool):
    ndim = 1


class SparseMaxPool2d(SparseMaxPool):
    ndim = 2


class SparseMaxPool3d(SparseMaxPool):
    ndim = 3


class SparseMaxPool4d(SparseMaxPool):
    ndim = 4


class SparseAvgPool1d(SparseAvgPool):
    ndim = 1


class SparseAvgPool2d(SparseAvgPool):
    ndim = 2


class SparseAvgPool3d(SparseAvgPool):
    ndim = 3


class SparseAvgPool4d(SparseAvgPool):
    ndim = 4
