"""Convolution with its gradients, to any order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, float64, is_grad_enabled
from torch.autograd import Function

from .. import _native
from .._native import FoldedNorm, Rulebook
from . import in_torch
from .ahead import INFERENCE, TRAINING, compile_for
from .internals import constant_while_tracing, forward_ad, is_any_autocast_enabled, is_functorch_active

# A convolution's rulebook, features, weight, bias and groups.
Operands = tuple[Rulebook, Tensor, Tensor, "Tensor | None", int]
# Its rulebook, groups and weight layout.
Convolution = tuple[Rulebook, int, str]

OUTPUTS_FIRST = "outputs_first"
NATIVE_TYPES = torch.float32, torch.float16, torch.bfloat16


def bare_apply(function: type[Function]) -> Callable[..., Tensor]:
    """`function.apply` without its wrapper, which serves only `torch.func` and takes as long as a launch."""
    apply: Callable[..., Tensor] = super(Function, function).apply  # type: ignore[misc]
    return apply


@constant_while_tracing
def _with_autocast(device_type: str) -> str | None:
    """The type of device, unless autocast does not know it."""
    return device_type if torch.amp.is_autocast_available(device_type) else None


def autocast_features(features: Tensor) -> tuple[Tensor, bool]:
    """The features in the type that autocast asks for on their device, and whether it is on there."""
    device_type = (
        "cuda" if features.is_cuda else "cpu" if features.is_cpu else _with_autocast(features.device.type)
    )
    if device_type is None or not torch.is_autocast_enabled(device_type):
        return features, False
    dtype = torch.get_autocast_dtype(device_type)
    if features.dtype != dtype and features.dtype in NATIVE_TYPES:
        features = features.to(dtype)
    return features, True


def outputs_first(weight: Tensor, kernel: Sequence[int], layout: str) -> Tensor:
    """A view of a weight as `[output channels, *kernel, input channels of a group]`."""
    if layout == OUTPUTS_FIRST:
        return weight
    axes = [*range(len(kernel))]
    if layout == "column_major_offsets_first":
        kernel, axes = kernel[::-1], axes[::-1]
    return weight.reshape(*kernel, *weight.shape[1:]).permute(-1, *axes, -2)


def convolve(
    rulebook: Rulebook,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
    norm: FoldedNorm | None = None,
    layout: str = OUTPUTS_FIRST,
) -> Tensor:
    """A folded `norm` takes no gradient."""
    if getattr(features, "dtype", None) is float64:
        return in_torch.convolve(
            rulebook, features, outputs_first(weight, rulebook.kernel, layout), bias, groups
        )
    autocast = is_any_autocast_enabled()
    if autocast:
        features, autocast = autocast_features(features)
    backward = is_grad_enabled() and (
        weight.requires_grad or features.requires_grad or (bias is not None and bias.requires_grad)
    )
    if TRAINING if backward else INFERENCE:
        compile_for(TRAINING if backward else INFERENCE, rulebook, features, autocast)
    # The Function refuses forward-mode tangents, which the bare call would silently drop.
    if backward or forward_ad._current_level >= 0:
        apply = _Convolution.apply if is_functorch_active() else _apply_convolution
        return apply(features, weight, bias, (rulebook, groups, layout), autocast)
    return _native.convolve((rulebook, groups, layout), features, weight, bias, autocast, norm)[0]


# A convolution and its two gradients are the three partial derivatives of one trilinear form in the features,
# the weight and the upstream gradient. So the gradients of each are the other two.


class _Convolution(Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        layer: Convolution,
        autocast: bool,
    ) -> Tensor:
        needs = ctx.needs_input_grad
        output, narrowed = _native.convolve(layer, features, weight, bias, autocast, None)
        # Keeping autocast's copy of the weight saves the backward pass a launch.
        weights = (weight, narrowed) if needs[0] else (None, None)
        ctx.save_for_backward(features if needs[1] else None, *weights)
        ctx.layer = layer, weight.dtype
        return output

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (features, weight, narrowed), (layer, dtype) = ctx.saved_tensors, ctx.layer
        bias = ctx.needs_input_grad[2]
        if is_grad_enabled():
            gradients = (
                None if weight is None else _InputGradient.apply(upstream, weight, layer),
                None if features is None else _WeightGradient.apply(upstream, features, layer),
                upstream.sum(0) if bias else None,
            )
        else:
            gradients = _native.convolve_backward(layer, upstream, features, narrowed, bias, dtype)
        return (*gradients, None, None)


_apply_convolution = bare_apply(_Convolution)


class _InputGradient(Function):
    @staticmethod
    def forward(ctx: Any, upstream: Tensor, weight: Tensor, layer: Convolution) -> Tensor | None:
        ctx.save_for_backward(upstream, weight)
        ctx.layer = layer
        return _native.convolve_backward(layer, upstream, None, weight, False, weight.dtype)[0]

    @staticmethod
    def backward(ctx: Any, features: Tensor) -> tuple[Tensor | None, ...]:
        (upstream, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _Convolution.apply(features, weight, None, ctx.layer, True) if needs[0] else None,
            _WeightGradient.apply(upstream, features, ctx.layer) if needs[1] else None,
            None,
        )


class _WeightGradient(Function):
    @staticmethod
    def forward(ctx: Any, upstream: Tensor, features: Tensor, layer: Convolution) -> Tensor | None:
        ctx.save_for_backward(upstream, features)
        ctx.layer = layer
        return _native.convolve_backward(layer, upstream, features, None, False, features.dtype)[1]

    @staticmethod
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor | None, ...]:
        (upstream, features), needs = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _Convolution.apply(features, weight, None, ctx.layer, True) if needs[0] else None,
            _InputGradient.apply(upstream, weight, ctx.layer) if needs[1] else None,
            None,
        )
