"""Residual blocks with squeeze and excitation."""

from __future__ import annotations

from torch import nn

from .._pooling import MinkowskiBroadcastMultiplication, MinkowskiGlobalPooling
from .._rowwise import MinkowskiLinear, MinkowskiReLU, MinkowskiSigmoid
from .._tensor import SparseTensor
from .resnet_block import BasicBlock, Bottleneck


class SELayer(nn.Module):
    """Scales each channel by a gate that is computed from its sample's mean."""

    def __init__(self, channel: int, reduction: int = 16, D: int = -1) -> None:
        super().__init__()
        narrow = channel // reduction
        self.fc = nn.Sequential(
            MinkowskiLinear(channel, narrow),
            MinkowskiReLU(inplace=True),
            MinkowskiLinear(narrow, channel),
            MinkowskiSigmoid(),
        )
        self.pooling, self.broadcast_mul = MinkowskiGlobalPooling(), MinkowskiBroadcastMultiplication()

    def forward(self, x: SparseTensor) -> SparseTensor:
        return self.broadcast_mul(x, self.fc(self.pooling(x)))  # type: ignore[no-any-return]


class SEBasicBlock(BasicBlock):
    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        dilation: int = 1,
        downsample: nn.Module | None = None,
        reduction: int = 16,
        D: int = -1,
    ) -> None:
        super().__init__(inplanes, planes, stride, dilation, downsample, dimension=D)
        self.se = SELayer(planes, reduction)

    def _branch(self, x: SparseTensor) -> SparseTensor:
        return self.se(super()._branch(x))  # type: ignore[no-any-return]


class SEBottleneck(Bottleneck):
    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        dilation: int = 1,
        downsample: nn.Module | None = None,
        D: int = 3,
        reduction: int = 16,
    ) -> None:
        super().__init__(inplanes, planes, stride, dilation, downsample, dimension=D)
        self.se = SELayer(planes * self.expansion, reduction)

    def _branch(self, x: SparseTensor) -> SparseTensor:
        return self.se(super()._branch(x))  # type: ignore[no-any-return]
