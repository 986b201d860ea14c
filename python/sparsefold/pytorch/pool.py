"""Pooling over windows and over whole samples."""

from __future__ import annotations

from collections.abc import Hashable

from torch import Tensor

from .._enums import ConvAlgo
from .._torch import layers
from .._torch.eager import outside_graph
from .._torch.operators import is_traced, ops
from . import _rulebooks
from ._fx import trace_or_refuse
from ._layer import WindowedLayer
from .core import PerAxis, SparseConvTensor
from .modules import SparseModule


class _Pool(WindowedLayer):
    def __init__(
        self,
        ndim: int,
        kernel_size: PerAxis = 3,
        stride: PerAxis | None = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        indice_key: Hashable = None,
        subm: bool = False,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = (kernel_size, kernel_size if stride is None else stride, padding, dilation)
        super().__init__(ndim, *window, indice_key, algo, record_voxel_count and not subm, name)
        self.subm = subm

    def _forward(
        self, pooling: str, input: SparseConvTensor, onto: SparseConvTensor | None
    ) -> SparseConvTensor:
        if not isinstance(input, SparseConvTensor):
            return trace_or_refuse(self, input, onto=onto)
        if onto is not None:
            return self._pool_onto(pooling, input, onto)
        output = input.shadow_copy()
        if is_traced():
            traced = (
                _rulebooks.traced_submanifold(self, output, True)
                if self.subm
                else _rulebooks.traced_resampling(self, output)
            )
            output._features = ops.pool(input._features, pooling, *traced)
        else:
            rulebook = (
                _rulebooks.submanifold(self, output, True)
                if self.subm
                else _rulebooks.resampling(self, output)
            )
            output._features = layers.Pool(pooling, rulebook)(input._features)
        if self.record_voxel_count and not self.subm:
            self._count_voxels(output.indices.shape[0])
        return output

    @outside_graph
    def _pool_onto(self, pooling: str, input: SparseConvTensor, target: SparseConvTensor) -> SparseConvTensor:
        output = input.shadow_copy()
        output._features = layers.Pool(pooling, _rulebooks.onto(self, output, target))(input._features)
        return output


class SparseMaxPool(_Pool):
    """The largest active value in each window, or zero if that is larger, as in spconv.

    `from_zero=False` gives the true maximum. Every input that equals the result gets its gradient in full.
    With `subm` the windows are centred on the input's rows. With `onto` the result has that tensor's sites.
    """

    from_zero = True

    def forward(self, input: SparseConvTensor, *, onto: SparseConvTensor | None = None) -> SparseConvTensor:
        return self._forward("max_from_zero" if self.from_zero else "max", input, onto)


class SparseAvgPool(_Pool):
    """The mean of the active values in each window. `subm` and `onto` are as for `SparseMaxPool`."""

    def forward(self, input: SparseConvTensor, *, onto: SparseConvTensor | None = None) -> SparseConvTensor:
        return self._forward("average", input, onto)


class _WithAxes(_Pool):
    """The arguments of the classes whose names say their number of axes."""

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
        window = kernel_size, stride, padding, dilation
        super().__init__(self.ndim, *window, indice_key, False, algo, record_voxel_count, name)


class _MaxWithAxes(_WithAxes, SparseMaxPool):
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


class SparseGlobalMaxOrAvgPool(SparseModule):
    """Either of the two below."""

    def __init__(self, is_mean: bool, name: str | None = None) -> None:
        super().__init__(name)
        self.is_mean = is_mean

    def forward(self, input: SparseConvTensor) -> Tensor:
        if not isinstance(input, SparseConvTensor):
            return trace_or_refuse(self, input)
        pooling = "average" if self.is_mean else "max"
        if is_traced():
            pooled: Tensor = ops.global_pool(input._features, pooling, *input._traced_sites())
            return pooled
        return layers.GlobalPool(pooling, input._current_sites())(input._features)


class SparseGlobalMaxPool(SparseGlobalMaxOrAvgPool):
    """The true maximum of each sample's rows, as a dense `[batch, channels]`. An empty sample gives zeros."""

    is_mean = False

    def __init__(self, name: str | None = None) -> None:
        super().__init__(False, name)


class SparseGlobalAvgPool(SparseGlobalMaxOrAvgPool):
    """The mean of each sample's rows, as a dense `[batch, channels]`. An empty sample gives zeros."""

    is_mean = True

    def __init__(self, name: str | None = None) -> None:
        super().__init__(True, name)


class SparseMaxPool1d(_MaxWithAxes):
    ndim = 1


class SparseMaxPool2d(_MaxWithAxes):
    ndim = 2


class SparseMaxPool3d(_MaxWithAxes):
    ndim = 3


class SparseMaxPool4d(_MaxWithAxes):
    ndim = 4


class SparseAvgPool1d(_WithAxes, SparseAvgPool):
    ndim = 1


class SparseAvgPool2d(_WithAxes, SparseAvgPool):
    ndim = 2


class SparseAvgPool3d(_WithAxes, SparseAvgPool):
    ndim = 3


class SparseAvgPool4d(_WithAxes, SparseAvgPool):
    ndim = 4


ALL_POOL_LAYERS = {
    *(SparseMaxPool, SparseMaxPool1d, SparseMaxPool2d, SparseMaxPool3d, SparseMaxPool4d),
    *(SparseAvgPool, SparseAvgPool1d, SparseAvgPool2d, SparseAvgPool3d, SparseAvgPool4d),
}
