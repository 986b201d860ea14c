"""The layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..._torch.adoption import normalize
from ..._torch.ahead import Enrolled, Layer
from .._release import Release
from ..tensor import SparseTensor
from ..utils import make_ntuple
from . import functional
from .functional._convolution import Geometry, convolve


class Conv3d(Enrolled):
    """`kernel` is `[offsets, in, out]`, or `[in, out]` for one offset and no stride.

    The arguments after `stride` are `padding`, `dilation`, `bias`, `transposed`, `generative` and `config`.
    Release 1.4 has no `padding` among them.
    """

    kernel: Tensor
    bias: Tensor | None
    # This tells `optimize` which modules are worth a trace.
    _has_window = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride = make_ntuple(kernel_size, 3), make_ntuple(stride, 3)
        if min(*self.kernel_size, *self.stride) < 1:
            raise ValueError(
                f"the kernel size is {kernel_size!r} and the stride {stride!r}; each must be at least 1"
            )
        self.kernel_volume = math.prod(self.kernel_size)
        self._set_up(*[0] * Release.is_old, *args, **kwargs)

    def _set_up(
        self,
        padding: Any = 0,
        dilation: Any = 1,
        bias: Any = False,
        transposed: Any = False,
        generative: Any = False,
        config: Any = None,
    ) -> None:
        if generative and not transposed:
            raise ValueError("only a transposed layer can be generative; pass transposed=True")
        axes = zip(self.kernel_size, self.stride, make_ntuple(padding, 3))
        self.padding = tuple(size // 2 if size % 2 and stride == 1 else own for size, stride, own in axes)
        self.dilation, self.transposed, self.generative, self._config = (
            dilation,
            transposed,
            generative,
            config,
        )
        is_matrix = self.kernel_volume == 1 and (Release.is_old or max(self.stride) == 1)
        offsets = () if is_matrix else (self.kernel_volume,)
        self.kernel = nn.Parameter(torch.empty(*offsets, self.in_channels, self.out_channels))
        self.register_parameter("bias", nn.Parameter(torch.empty(self.out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(
            (self.out_channels if self.transposed else self.in_channels) * self.kernel_volume
        )
        for parameter in (self.kernel, self.bias):
            if parameter is not None:
                nn.init.uniform_(parameter, -bound, bound)

    def _expected_layer(self) -> Layer | None:
        if self.kernel_volume == 1 and max(self.stride) == 1:
            return None
        kind = "submanifold" if max(self.stride) == 1 else "inverse" if self.transposed else "strided"
        return Layer(
            "transposed" if self.generative else kind,
            Geometry(self.kernel_size, self.stride, self.padding).centred(),
            (self.in_channels, self.out_channels),
            1,
            "column_major_offsets_first" if self.kernel_volume % 2 else "offsets_first",
            self._parameters.get("bias", True) is not None,
        )

    def forward(self, input: SparseTensor) -> SparseTensor:
        # Module's attribute look-up is slow. Parametrisations still need it.
        parameters: dict[str, Any] = self._parameters
        kernel = parameters["kernel"] if "kernel" in parameters else self.kernel
        bias = parameters["bias"] if "bias" in parameters else self.bias
        geometry = Geometry(self.kernel_size, self.stride, self.padding)
        return convolve(input, kernel, bias, geometry, self._config, self.transposed, self.generative)

    def extra_repr(self) -> str:
        flags = "".join(f", {name}=True" for name in ("transposed", "generative") if getattr(self, name))
        return (
            f"{self.in_channels}, {self.out_channels}, "
            f"kernel_size={self.kernel_size}, stride={self.stride}{flags}"
        )


class BatchNorm(nn.BatchNorm1d):
    def forward(self, input: Any) -> Any:
        output = normalize(self, input.feats)
        return input._with(super().forward(input.feats) if output is None else output)


class GroupNorm(nn.GroupNorm):
    """Standardises each group of channels over each sample's rows."""

    def forward(self, input: Any) -> Any:
        level = input._current_map().level.counted()
        return input._with(level.group_norm(input.feats, self.weight, self.bias, self.num_groups, self.eps))


class InstanceNorm(nn.InstanceNorm1d):
    """As in the library, torch's norm gets the features as they are, and so standardises each row."""

    def forward(self, input: Any) -> Any:
        return input._with(super().forward(input.feats))


class ReLU(nn.ReLU):
    def forward(self, input: Any) -> Any:
        return input._with(super().forward(input.feats))


class LeakyReLU(nn.LeakyReLU):
    def forward(self, input: Any) -> Any:
        return input._with(super().forward(input.feats))


class SiLU(nn.SiLU):
    def forward(self, input: Any) -> Any:
        return input._with(super().forward(input.feats))


class GlobalAvgPool(nn.Module):
    def forward(self, input: SparseTensor) -> Tensor:
        return functional.global_avg_pool(input)


class GlobalMaxPool(nn.Module):
    def forward(self, input: SparseTensor) -> Tensor:
        return functional.global_max_pool(input)


class SparseCrop(nn.Module):
    def __init__(
        self, coords_min: Sequence[int] | None = None, coords_max: Sequence[int] | None = None
    ) -> None:
        super().__init__()
        self.coords_min, self.coords_max = coords_min, coords_max

    def forward(self, input: SparseTensor) -> SparseTensor:
        return functional.spcrop(input, self.coords_min, self.coords_max)
