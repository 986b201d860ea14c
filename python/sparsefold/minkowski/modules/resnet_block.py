"""The two blocks of a ResNet. `downsample`, if it is given, makes the shortcut."""

from __future__ import annotations

from torch import nn

from .._convolution import MinkowskiConvolution
from .._normalization import MinkowskiBatchNorm
from .._rowwise import MinkowskiReLU
from .._tensor import SparseTensor


class _Residual(nn.Module):
    relu: nn.Module
    downsample: nn.Module | None

    def _branch(self, x: SparseTensor) -> SparseTensor:
        raise NotImplementedError

    def forward(self, x: SparseTensor) -> SparseTensor:
        output = self._branch(x)
        output += x if self.downsample is None else self.downsample(x)
        return self.relu(output)  # type: ignore[no-any-return]


class BasicBlock(_Residual):
    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        dilation: int = 1,
        downsample: nn.Module | None = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        self.conv1 = MinkowskiConvolution(inplanes, planes, 3, stride, dilation, dimension=dimension)
        self.norm1 = MinkowskiBatchNorm(planes, momentum=bn_momentum)
        self.conv2 = MinkowskiConvolution(planes, planes, 3, 1, dilation, dimension=dimension)
        self.norm2 = MinkowskiBatchNorm(planes, momentum=bn_momentum)
        self.relu, self.downsample = MinkowskiReLU(inplace=True), downsample

    def _branch(self, x: SparseTensor) -> SparseTensor:
        return self.norm2(self.conv2(self.relu(self.norm1(self.conv1(x)))))  # type: ignore[no-any-return]


class Bottleneck(_Residual):
    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        dilation: int = 1,
        downsample: nn.Module | None = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        self.conv1 = MinkowskiConvolution(inplanes, planes, 1, dimension=dimension)
        self.norm1 = MinkowskiBatchNorm(planes, momentum=bn_momentum)
        self.conv2 = MinkowskiConvolution(planes, planes, 3, stride, dilation, dimension=dimension)
        self.norm2 = MinkowskiBatchNorm(planes, momentum=bn_momentum)
        self.conv3 = MinkowskiConvolution(planes, planes * self.expansion, 1, dimension=dimension)
        self.norm3 = MinkowskiBatchNorm(planes * self.expansion, momentum=bn_momentum)
        self.relu, self.downsample = MinkowskiReLU(inplace=True), downsample

    def _branch(self, x: SparseTensor) -> SparseTensor:
        x = self.relu(self.norm1(self.conv1(x)))
        x = self.relu(self.norm2(self.conv2(x)))
        return self.norm3(self.conv3(x))  # type: ignore[no-any-return]
