"""Convolutions."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn

from .._torch.ahead import Enrolled, Layer
from .._torch.levels import Route
from ._kernel import KernelGenerator
from ._manager import Map
from ._settings import ConvolutionMode
from ._tensor import SparseTensor, on_map


class MinkowskiModuleBase(nn.Module):
    pass


class MinkowskiNetwork(nn.Module):
    """A network over `D` spatial axes."""

    def __init__(self, D: int) -> None:
        super().__init__()
        self.D = D


class Windowed(MinkowskiModuleBase):
    """A layer that has a kernel. A tensor, a key or coordinates may give `forward` the sites to write."""

    # This tells `optimize` which modules are worth a trace.
    _has_window = True
    _is_pooling = False

    def __init__(
        self,
        kernel_size: Any,
        stride: Any,
        dilation: Any,
        kernel_generator: KernelGenerator | None,
        is_transpose: bool,
        dimension: Any,
    ) -> None:
        super().__init__()
        self.kernel_generator = kernel_generator or KernelGenerator(
            kernel_size, stride, dilation, dimension=dimension
        )
        self.is_transpose, self.dimension = is_transpose, self.kernel_generator.dimension

    def _route(self, input: SparseTensor, onto: Any) -> tuple[Route, Map]:
        if not isinstance(input, SparseTensor):
            raise TypeError(f"{type(self).__name__} takes a SparseTensor, not a {type(input).__name__}")
        if isinstance(onto, SparseTensor):
            input._check_manager(onto)
            onto = onto.coordinate_map_key
        return input._manager._route(
            input._map, self.kernel_generator, self.is_transpose, self._is_pooling, onto
        )

    def extra_repr(self) -> str:
        kernel = self.kernel_generator
        return (
            f"kernel_size={kernel.kernel_size}, stride={kernel.kernel_stride}, "
            f"dilation={kernel.kernel_dilation}"
        )


class _Weighted(Windowed, Enrolled):
    kernel: Tensor
    bias: Tensor | None
    in_channels: int
    out_channels: int

    def _make_parameters(self, shape: tuple[int, ...], has_bias: bool) -> None:
        self.kernel = nn.Parameter(torch.empty(shape))
        self.register_parameter("bias", nn.Parameter(torch.empty(1, self.out_channels)) if has_bias else None)
        self.reset_parameters(self.is_transpose)

    def reset_parameters(self, is_transpose: bool = False) -> None:
        channels = self.out_channels if is_transpose else self.in_channels
        bound = 1 / math.sqrt(channels * self.kernel_generator.kernel_volume)
        for parameter in (self.kernel, self.bias):
            if parameter is not None:
                nn.init.uniform_(parameter, -bound, bound)

    def _expected_layer(self) -> Layer | None:
        if getattr(self, "use_mm", False):
            return None
        kernel = self.kernel_generator
        window = kernel._window((1,) * self.dimension, False)
        if self.is_transpose:
            kind = "transposed" if kernel.expand_coordinates else "inverse"
        else:
            kind = "submanifold" if kernel.requires_strided_coordinates else "strided"
        groups = 1 if isinstance(self, MinkowskiConvolutionBase) else self.in_channels
        has_bias = self._parameters.get("bias", True) is not None
        return Layer(kind, window, (self.in_channels, self.out_channels), groups, kernel._layout, has_bias)

    def _operands(self) -> tuple[Tensor, Tensor | None]:
        # Module's attribute look-up is slow. Parametrisations still need it.
        parameters: dict[str, Any] = self._parameters
        kernel = parameters["kernel"] if "kernel" in parameters else self.kernel
        bias = parameters["bias"] if "bias" in parameters else self.bias
        return kernel, None if bias is None else bias.view(-1)

    def extra_repr(self) -> str:
        return f"in={self.in_channels}, out={self.out_channels}, {super().extra_repr()}"


class MinkowskiConvolutionBase(_Weighted):
    """`kernel` is `[offsets, in, out]`, or `[in, out]` for one offset and no stride. `bias` is `[1, out]`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        is_transpose: bool = False,
        expand_coordinates: bool = False,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: Any = -1,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, is_transpose, dimension)
        self.in_channels, self.out_channels, self.convolution_mode = (
            in_channels,
            out_channels,
            convolution_mode,
        )
        generator = self.kernel_generator
        generator.expand_coordinates = expand_coordinates
        self.use_mm = (
            generator.kernel_volume == 1
            and generator.requires_strided_coordinates
            and not any(generator._offsets)
        )
        offsets = () if self.use_mm else (generator.kernel_volume,)
        self._make_parameters((*offsets, in_channels, out_channels), bias)

    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        kernel, bias = self._operands()
        if self.use_mm:
            return input._with(input._F.mm(kernel) if bias is None else torch.addmm(bias, input._F, kernel))
        route, map = self._route(input, coordinates)
        return on_map(
            route.convolve(input._F, kernel, bias, 1, self.kernel_generator._layout), map, input._manager
        )


class MinkowskiConvolution(MinkowskiConvolutionBase):
    """With a stride, it writes the input's sites rounded down to multiples of the new tensor stride."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        layer = in_channels, out_channels, kernel_size, stride, dilation, bias, kernel_generator
        super().__init__(*layer, False, expand_coordinates, convolution_mode, dimension)


class MinkowskiConvolutionTranspose(MinkowskiConvolutionBase):
    """It writes the manager's first map of the new tensor stride, or makes one if there is none."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        layer = in_channels, out_channels, kernel_size, stride, dilation, bias, kernel_generator
        super().__init__(*layer, True, expand_coordinates, convolution_mode, dimension)


class MinkowskiGenerativeConvolutionTranspose(MinkowskiConvolutionBase):
    """It makes every site that its kernel reaches."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        layer = in_channels, out_channels, kernel_size, stride, dilation, bias, kernel_generator
        super().__init__(*layer, True, True, convolution_mode, dimension)


class MinkowskiChannelwiseConvolution(_Weighted):
    """Convolves each channel by itself. `kernel` is `[offsets, channels]`."""

    def __init__(
        self,
        in_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        dimension: Any = -1,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, False, dimension)
        self.in_channels = self.out_channels = in_channels
        self._make_parameters((self.kernel_generator.kernel_volume, in_channels), bias)

    def forward(self, input: SparseTensor, coords: Any = None) -> SparseTensor:
        (kernel, bias), (route, map) = self._operands(), self._route(input, coords)
        features = route.convolve(
            input._F, kernel[:, None], bias, self.in_channels, self.kernel_generator._layout
        )
        return on_map(features, map, input._manager)


class MinkowskiDepthwiseConvolution(MinkowskiChannelwiseConvolution):
    """The same layer, under the name that ConvNeXt V2's fork of the library has."""

    def __init__(
        self,
        in_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        use_cuda_kernel: bool = True,
        dimension: Any = -1,
    ) -> None:
        super().__init__(in_channels, kernel_size, stride, dilation, bias, kernel_generator, dimension)
