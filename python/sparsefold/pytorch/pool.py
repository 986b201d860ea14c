"""Pooling over windows and over whole samples."""

from __future__ import annotations

from collections.abc import Hashable

from torch import Tensor

from .._enums import ConvAlgo
from .._torch import autograd
from .._torch.operators import is_traced, ops
from . import _rulebooks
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

    def _forward(self, pooling: str, input: SparseConvTensor) -> SparseConvTensor:
        if not isinstance(input, SparseConvTensor):
            return trace_or_refuse(self, input)
        output = input.shadow_copy()
        if is_traced():
            output._features = ops.pool(input._features, pooling, *_rulebooks.traced_resampling(self, output))
        else:
            output._features = autograd.Pool(pooling, _rulebooks.resampling(self, output))(input._features)
        if self.record_voxel_count:
            self._count_voxels(output.indices.shape[0])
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

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return self._forward("max_from_zero" if self.from_zero else "max", input)


class SparseAvgPool(_Pool):
    """The mean of the active values in each window."""

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return self._forward("average", input)


class _GlobalPool(SparseModule):
    is_mean: bool

    def forward(self, input: SparseConvTensor) -> Tensor:
        if not isinstance(input, SparseConvTensor):
            return trace_or_refuse(self, input)
        pooling = "average" if self.is_mean else "max"
        if is_traced():
            pooled: Tensor = ops.global_pool(input._features, pooling, *input._traced_sites())
            return pooled
        return autograd.GlobalPool(pooling, input._current_sites())(input._features)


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
