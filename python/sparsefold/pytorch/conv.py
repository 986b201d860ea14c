"""The convolutions, by kind and number of axes. Their arguments are spconv's, in its order."""

from __future__ import annotations

from collections.abc import Hashable

from .._enums import ConvAlgo
from ._convolution import SparseConvolution
from .core import PerAxis

__all__ = [
    "SparseConv1d",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTranspose1d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvTranspose4d",
    "SparseConvolution",
    "SparseInverseConv1d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseInverseConv4d",
    "SubMConv1d",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
]


class _Resampling(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        head = (self.ndim, in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias)
        super().__init__(
            *head,
            transposed=self.transposed,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            record_voxel_count=record_voxel_count,
            name=name,
        )


class _Transposed(_Resampling):
    transposed = True


class _Submanifold(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        head = (self.ndim, in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias)
        super().__init__(*head, subm=True, indice_key=indice_key, algo=algo, fp32_accum=fp32_accum, name=name)


class _Inverse(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        indice_key: Hashable,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        *,
        groups: int = 1,
    ) -> None:
        head = (self.ndim, in_channels, out_channels, kernel_size, 1, 0, 1, groups, bias)
        super().__init__(
            *head, inverse=True, indice_key=indice_key, algo=algo, fp32_accum=fp32_accum, name=name
        )


class SparseConv1d(_Resampling):
    """1-D convolution that writes every cell whose window holds an active one."""

    ndim = 1


class SparseConv2d(_Resampling):
    """2-D convolution that writes every cell whose window holds an active one."""

    ndim = 2


class SparseConv3d(_Resampling):
    """3-D convolution that writes every cell whose window holds an active one."""

    ndim = 3


class SparseConv4d(_Resampling):
    """4-D convolution that writes every cell whose window holds an active one."""

    ndim = 4


class SparseConvTranspose1d(_Transposed):
    """1-D transposed convolution. As in spconv, the output's size leaves out dilation."""

    ndim = 1


class SparseConvTranspose2d(_Transposed):
    """2-D transposed convolution. As in spconv, the output's size leaves out dilation."""

    ndim = 2


class SparseConvTranspose3d(_Transposed):
    """3-D transposed convolution. As in spconv, the output's size leaves out dilation."""

    ndim = 3


class SparseConvTranspose4d(_Transposed):
    """4-D transposed convolution. As in spconv, the output's size leaves out dilation."""

    ndim = 4


class SubMConv1d(_Submanifold):
    """1-D submanifold convolution, which keeps its input's rows. It ignores stride and padding."""

    ndim = 1


class SubMConv2d(_Submanifold):
    """2-D submanifold convolution, which keeps its input's rows. It ignores stride and padding."""

    ndim = 2


class SubMConv3d(_Submanifold):
    """3-D submanifold convolution, which keeps its input's rows. It ignores stride and padding."""

    ndim = 3


class SubMConv4d(_Submanifold):
    """4-D submanifold convolution, which keeps its input's rows. It ignores stride and padding."""

    ndim = 4


class SparseInverseConv1d(_Inverse):
    """1-D convolution back onto the rows that the layer with the same `indice_key` read."""

    ndim = 1


class SparseInverseConv2d(_Inverse):
    """2-D convolution back onto the rows that the layer with the same `indice_key` read."""

    ndim = 2


class SparseInverseConv3d(_Inverse):
    """3-D convolution back onto the rows that the layer with the same `indice_key` read."""

    ndim = 3


class SparseInverseConv4d(_Inverse):
    """4-D convolution back onto the rows that the layer with the same `indice_key` read."""

    ndim = 4


DEFAULT_SPARSE_CONV_TYPES = {globals()[name] for name in __all__} - {SparseConvolution}
