"""The convolution of which every kind is a special case."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from .. import _native, constants
from .._enums import Activation, ConvAlgo
from .._torch import autograd, operators
from .._torch.ahead import Enrolled, Layer
from .._torch.eager import outside_graph
from .._torch.internals import dispatch_modes
from . import _rulebooks
from ._fx import trace_or_refuse
from ._layer import WindowedLayer, per_axis
from ._layouts import convert_weight
from .core import PerAxis, SparseConvTensor
from .ops import get_deconv_output_size


class SparseConvolution(WindowedLayer, Enrolled):
    """Sparse convolution in one to four dimensions.

    `weight` is `[out_channels, *kernel_size, in_channels // groups]` for every kind. An ungrouped layer with
    one tap and no stride reads that memory as `[in_channels, out_channels]`, as spconv's checkpoints expect.
    `algo`, `fp32_accum` and `large_kernel_fast_algo` have no effect: sums are always kept in float32.
    """

    weight: Tensor
    bias: Tensor | None
    # spconv's quantised subclasses read these, and its older pickles lack the last two.
    scale, zero_point = 1.0, 0
    act_alpha: float = 0
    act_beta: float = 0

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis = 3,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: PerAxis = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        act_type: Activation = Activation.None_,
        act_alpha: float = 0,
        act_beta: float = 0,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        counts = record_voxel_count and not subm and not inverse
        super().__init__(ndim, kernel_size, stride, padding, dilation, indice_key, algo, counts, name, device)
        if min(in_channels, out_channels, groups) < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"in_channels is {in_channels} and out_channels {out_channels}; both must be positive "
                f"multiples of groups, which is {groups}"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.subm, self.transposed, self.inverse = subm, transposed, inverse
        self.output_padding = per_axis(ndim, output_padding, "output_padding", 0)
        self.conv1x1 = max(self.kernel_size) == 1 and (subm or max(self.stride) == 1)
        if self.conv1x1 and not subm and any(self.padding):
            raise ValueError(f"padding is {padding!r}; with kernel size 1 and stride 1 it must be 0")
        self.fp32_accum = fp32_accum
        self.act_type, self.act_alpha, self.act_beta = Activation(act_type), act_alpha, act_beta

        self.weight_shape = [out_channels, *self.kernel_size, in_channels // groups]
        self.weight = nn.Parameter(torch.empty(self.weight_shape, device=device, dtype=dtype))
        self.register_parameter(
            "bias", nn.Parameter(torch.empty(out_channels, device=device, dtype=dtype)) if bias else None
        )
        self.reset_parameters()
        # mmdetection3d replaces _load_from_state_dict on the base class, and still runs the hooks.
        self._register_load_state_dict_pre_hook(_convert_saved_weight, with_module=True)

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(math.prod(self.weight_shape[1:]))
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    def is_inverseable(self) -> bool:
        return self.indice_key is not None and not self.subm

    def forward(
        self,
        input: SparseConvTensor,
        add_input: SparseConvTensor | None = None,
        *,
        onto: SparseConvTensor | None = None,
    ) -> SparseConvTensor:
        """Convolves `input`, adds the features of `add_input`, and applies `act_type`.

        With `onto` the result has that tensor's sites, in their order.
        """
        if not isinstance(input, SparseConvTensor):
            return trace_or_refuse(self, input, add_input, onto=onto)
        weight, bias = self._weight_and_bias()
        if onto is not None:
            output = self._convolve_onto(input, weight, bias, onto)
            return _finished(output, add_input, self.act_type, self.act_alpha)
        return self._conv_forward(
            self.training, input, weight, bias, add_input, act_type=self.act_type, act_alpha=self.act_alpha
        )

    def _conv_forward(
        self,
        training: bool,
        input: SparseConvTensor,
        weight: Tensor,
        bias: Tensor | None,
        add_input: SparseConvTensor | None = None,
        channel_scale: Tensor | None = None,
        output_scale: float | None = None,
        name: str | None = None,
        sparse_unique_name: str = "",
        act_type: Activation = Activation.None_,
        act_alpha: float = 0,
        act_beta: float = 0,
    ) -> SparseConvTensor:
        """The layer with another weight and bias. Subclasses for quantisation-aware training call this."""
        if channel_scale is not None or output_scale is not None:
            raise ValueError("channel_scale and output_scale serve quantised tensors; use optimize(int8=...)")
        output = input.replace_feature(input._features)
        if self.conv1x1 and self.groups == 1:
            output._features = self._multiply(output, weight, bias)
        elif is_dynamo_compiling() or dispatch_modes():
            output._features = self._convolve_traced(output, weight, bias)
        else:
            output._features = autograd.convolve(
                self._rulebook(output), input._features, weight, bias, self.groups
            )
        if add_input is None and act_type is _NO_ACTIVATION:
            return output
        return _finished(output, add_input, act_type, act_alpha)

    @outside_graph
    def _convolve_onto(
        self, input: SparseConvTensor, weight: Tensor, bias: Tensor | None, target: SparseConvTensor
    ) -> SparseConvTensor:
        if self.inverse:
            raise ValueError("an inverse layer writes its key's sites; for others, use a transposed layer")
        if self.conv1x1 and self.groups == 1:
            weight = weight.reshape(self.in_channels, self.out_channels).t().reshape(weight.shape)
        output = input.shadow_copy()
        rulebook = _rulebooks.onto(self, output, target)
        output._features = autograd.convolve(rulebook, input._features, weight, bias, self.groups)
        return output

    def workspace_size(self, input: SparseConvTensor, gradients: bool = False) -> int:
        """The most bytes of scratch memory that the product with `input` takes, whichever plan it gets.

        With `gradients`, that covers the two backward passes too. No plan is chosen and none is compiled.
        """
        if self.conv1x1 and self.groups == 1:
            return 0
        rulebook = self._rulebook(input.replace_feature(input._features))
        weight = self.weight.detach().to(input._features.dtype).contiguous()
        return _native.workspace_size(rulebook, weight, self.groups, gradients)

    def _expected_layer(self) -> Layer | None:
        if self.conv1x1 and self.groups == 1:
            return None
        kind = "inverse" if self.inverse else "transposed" if self.transposed else "strided"
        return Layer(
            "submanifold" if self.subm or self.conv1x1 else kind,
            (self.kernel_size, self.stride, self.padding, self.dilation),
            (self.in_channels, self.out_channels),
            self.groups,
            autograd.OUTPUTS_FIRST,
            self._parameters.get("bias", True) is not None,
            self.indice_key,
        )

    def _is_fusible(self) -> bool:
        """Whether a call is one native convolution and nothing else."""
        kind = type(self)
        is_usual = (kind.forward, kind._conv_forward, kind.__call__, kind._call_impl) == _USUAL_METHODS
        is_usual = is_usual and self.act_type is _NO_ACTIVATION
        return is_usual and _native.is_plain(self) and not (self.conv1x1 and self.groups == 1)

    # The next four methods take a copy of the input, and turn it into the output but for its features.

    def _rulebook(self, tensor: SparseConvTensor) -> _native.Rulebook:
        if self.subm or self.conv1x1:
            # One tap leaves the rows alone, and may share its key with a larger kernel.
            return _rulebooks.submanifold(self, tensor, not self.conv1x1)
        if self.inverse:
            return _rulebooks.inverse(self, tensor)
        rulebook = _rulebooks.resampling(self, tensor, self._grown(tensor) if self.transposed else None)
        if self.record_voxel_count:
            self._count_voxels(rulebook.output.rows)
        return rulebook

    def _operands(self, tensor: SparseConvTensor) -> autograd.Operands:
        return self._rulebook(tensor), tensor._features, *self._weight_and_bias(), self.groups

    def _convolve_traced(self, tensor: SparseConvTensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        inverse = False
        if self.subm or self.conv1x1:
            rulebook = _rulebooks.traced_submanifold(self, tensor, not self.conv1x1)
        elif self.inverse:
            rulebook, inverse = _rulebooks.traced_inverse(self, tensor), True
        else:
            rulebook = _rulebooks.traced_resampling(
                self, tensor, self._grown(tensor) if self.transposed else None
            )
            if self.record_voxel_count:
                self._count_voxels(rulebook.target.shape[0])
        return operators.convolve(rulebook, inverse, tensor._features, weight, bias, self.groups)

    def _multiply(self, tensor: SparseConvTensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        features = tensor._features
        if features.ndim != 2 or features.shape[1] != self.in_channels:
            raise ValueError(
                f"the input has shape {list(features.shape)}; it needs {self.in_channels} channels"
            )
        if self.transposed:
            tensor.spatial_shape = self._grown(tensor)
        matrix = weight.reshape(self.in_channels, self.out_channels)
        return torch.mm(features, matrix) if bias is None else torch.addmm(bias, features, matrix)

    def _grown(self, input: SparseConvTensor) -> list[int]:
        return get_deconv_output_size(
            input.spatial_shape,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.output_padding,
        )

    def _weight_and_bias(self) -> tuple[Tensor, Tensor | None]:
        # Module's attribute look-up is a fifth of this layer's host time. Parametrisations still need it.
        parameters: dict[str, Any] = self._parameters
        weight = parameters["weight"] if "weight" in parameters else self.weight
        return weight, parameters["bias"] if "bias" in parameters else self.bias

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # A layer that spconv pickled has cumm's enumeration, or none.
        self.act_type = Activation(getattr(state.get("act_type"), "value", 0))

    def _load_weight_different_layout(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        """The hook for checkpoints that a layer has if spconv pickled it."""
        _convert_saved_weight(self, state_dict, prefix)

    def extra_repr(self) -> str:
        groups = f", groups={self.groups}" if self.groups != 1 else ""
        bias = ", bias=False" if self.bias is None else ""
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}{groups}{bias}"


_USUAL_METHODS = (
    SparseConvolution.forward,
    SparseConvolution._conv_forward,
    nn.Module.__call__,
    nn.Module._call_impl,
)
_NO_ACTIVATION = Activation.None_


def _finished(
    output: SparseConvTensor, addend: SparseConvTensor | None, activation: Activation, alpha: float
) -> SparseConvTensor:
    features = output._features if addend is None else output._features + addend._features
    if activation is Activation.LeakyReLU:
        features = nn.functional.leaky_relu(features, alpha)
    elif activation is not _NO_ACTIVATION:
        features = {Activation.ReLU: torch.relu, Activation.Sigmoid: torch.sigmoid}[activation](features)
    output._features = features
    return output


def _convert_saved_weight(layer: SparseConvolution, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    key = prefix + "weight"
    if constants.SAVED_WEIGHT_LAYOUT and key in state_dict:
        state_dict[key] = convert_weight(layer, key, state_dict[key], constants.SAVED_WEIGHT_LAYOUT, "KRSC")
