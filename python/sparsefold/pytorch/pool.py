"""Pooling over windows and over whole samples."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial

from torch import Tensor

from .._enums import ConvAlgo
from .._native import Pooling
from .._torch import autograd
from .._torch.eager import outside_graph
from . import _rulebooks
from ._fx import trace_or_refuse
from ._layer import WindowedLayer
from ._recorders import RECORDERS, current_recorder
from .core import PerAxis, SparseConvTensor
from .modules import SparseModule

# By their names in a model's file.
_POOLINGS = {"max": Pooling.Max, "max_from_zero": Pooling.MaxFromZero, "average": Pooling.Average}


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
        output, pool = input.shadow_copy(), partial(self._pool, _POOLINGS[pooling])
        recorder = current_recorder() if RECORDERS else None
        output._features = recorder.pool(self, pooling, output, pool) if recorder else pool(output)
        return output

    def _pool(self, pooling: Pooling, tensor: SparseConvTensor) -> Tensor:
        """Turns a copy of the input into the output, and returns its features."""
        rulebook = _rulebooks.resampling(self, tensor)
        if self.record_voxel_count:
            self._count_voxels(rulebook.output.rows)
        return autograd.pool(pooling, rulebook, tensor._features)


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
        return self._forward("max_from_zero" if self.from_zero else "max", input)


class SparseAvgPool(_Pool):
    """The mean of the active values in each window."""

    @outside_graph
    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return self._forward("average", input)


class _GlobalPool(SparseModule):
    is_mean: bool

    @outside_graph
    def forward(self, input: SparseConvTensor) -> Tensor:
        if not isinstance(input, SparseConvTensor):
            return trace_or_refuse(self, input)
        pooling = "average" if self.is_mean else "max"
        if RECORDERS and (recorder := current_recorder()):
            return recorder.global_pool(self, pooling, input, partial(_GlobalPool.forward, self))
        return autograd.pool(_POOLINGS[pooling], input._current_sites(), input._features)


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
