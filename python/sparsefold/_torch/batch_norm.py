"""Batch norm, a residual and a ReLU as one operation, for training."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.autograd.graph import increment_version

from .. import _native
from .._native import Rulebook
from .ahead import TRAINING, compile_for
from .autograd import OUTPUTS_FIRST, Convolution, _Convolution, autocast_features, bare_apply

Tracked = tuple[Tensor, Tensor, "Tensor | None", float]
# The running statistics, epsilon, and whether a ReLU follows.
Layer = tuple["Tracked | None", float, bool]


class _BatchNorm(Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        residual: Tensor | None,
        layer: Layer,
    ) -> Tensor:
        output, statistics = _native.batch_norm(features, weight, bias, residual, *layer)
        ctx.epsilon, ctx.relu = layer[1:]
        # Without a residual, the gradient can tell for itself what passed the ReLU.
        kept = output if ctx.relu and residual is not None else None
        ctx.save_for_backward(features, weight, bias, statistics, kept)
        return output

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, bias, statistics, output = ctx.saved_tensors
        if torch.is_grad_enabled():
            inputs = [features, weight, bias]
            gradients, passed = _differentiable_gradients(ctx, upstream, inputs, output, lambda same: same)
            gradients.append(None if output is None else passed)
        else:
            dtype = None if weight is None else weight.dtype
            gradients = _native.batch_norm_backward(upstream, features, statistics, output, dtype, ctx.relu)
        if output is None and ctx.needs_input_grad[3]:
            gradients[3] = upstream
        return (*gradients, None)


def _differentiable_gradients(
    ctx: Any, upstream: Tensor, inputs: list[Any], output: Tensor | None, before: Callable[..., Tensor]
) -> tuple[list[Tensor | None], Tensor]:
    """For a gradient of a gradient, by torch's operations: those of the inputs, and of what the ReLU reads.

    The last two inputs are the norm's weight and bias, and `before` makes its features of the others.
    """
    # The gradient of a view leaves out the earlier uses of a shared parameter.
    inputs = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
    *others, weight, bias = inputs
    normalized = nn.functional.batch_norm(before(*others), None, None, weight, bias, True, eps=ctx.epsilon)
    if ctx.relu:
        upstream = upstream.masked_fill((normalized if output is None else output) <= 0, 0)
    needs = ctx.needs_input_grad[: len(inputs)]
    wanted = [tensor for tensor, needed in zip(inputs, needs) if needed]
    found = iter(torch.autograd.grad(normalized, wanted, upstream, create_graph=True) if wanted else ())
    return [next(found) if needed else None for needed in needs], upstream


class _ConvolutionAndNorm(Function):
    """Each node of torch's graph costs the host as much as several launches, so these two share one."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        scale: Tensor | None,
        shift: Tensor | None,
        convolution: tuple[Convolution, bool],
        layer: Layer,
    ) -> Tensor:
        ctx.convolution = convolution
        sums, narrowed = _native.convolve(convolution[0], features, weight, bias, convolution[1], None)
        output, statistics = _native.batch_norm(sums, scale, shift, None, *layer)
        ctx.epsilon, ctx.relu = layer[1:]
        ctx.save_for_backward(features, weight, bias, scale, shift, narrowed, sums, statistics)
        return output

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, narrowed, sums, statistics = ctx.saved_tensors
        (features, weight, _, scale, _), needs = inputs, ctx.needs_input_grad
        if torch.is_grad_enabled():
            gradients, _ = _differentiable_gradients(
                ctx, upstream, inputs, None, lambda *operands: _Convolution.apply(*operands, *ctx.convolution)
            )
            return (*gradients, None, None)
        dtype = None if scale is None else scale.dtype
        of_sums, of_scale, of_shift, _ = _native.batch_norm_backward(
            upstream, sums, statistics, None, dtype, ctx.relu
        )
        assert of_sums is not None
        factors = features if needs[1] else None, narrowed if needs[0] else None
        of_operands = _native.convolve_backward(ctx.convolution[0], of_sums, *factors, needs[2], weight.dtype)
        return (*of_operands, of_scale, of_shift, None, None)


_apply_norm, _apply_convolution_and_norm = bare_apply(_BatchNorm), bare_apply(_ConvolutionAndNorm)


def _prepare(norm: Any, dtype: torch.dtype, relu: bool) -> tuple[Tensor | None, Tensor | None, Layer] | None:
    """A norm's weight, bias and settings for training on features of `dtype`, if it can be fused."""
    # Module's attribute look-up is slow. A parametrisation takes its tensor out of these dictionaries.
    parameters, buffers, momentum = norm._parameters, norm._buffers, norm.momentum
    if momentum is None or norm.eps <= 0 or "weight" not in parameters or "bias" not in parameters:
        return None
    weight, bias, mean = parameters["weight"], parameters["bias"], buffers.get("running_mean")
    if (weight is None) != (bias is None):
        return None
    tracked = None
    if norm.track_running_stats:
        variance = buffers.get("running_var")
        if mean is None or variance is None or not (mean.is_contiguous() and variance.is_contiguous()):
            return None
        tracked = mean, variance, buffers.get("num_batches_tracked"), momentum
    types = {tensor.dtype for tensor in (weight, bias, *(tracked or ())[:2]) if tensor is not None}
    if not (types <= {torch.float32} or types == {dtype}):
        return None
    if tracked and tracked[2] is not None:
        increment_version(tracked[2])
    return weight, bias, (tracked, norm.eps, relu)


def train_natively(norm: Any, features: Tensor, residual: Any, relu: bool) -> Tensor | None:
    """`relu(norm(features) + residual)` for a norm in training mode, or None for what only torch computes."""
    dtype, shape = features.dtype, features.shape
    if residual is not None and (type(residual), residual.dtype, residual.shape) != (Tensor, dtype, shape):
        return None
    if shape[0] < 2 or not (prepared := _prepare(norm, dtype, relu)):
        return None
    weight, bias, layer = prepared
    return _apply_norm(features, weight, bias, residual, layer)


def convolve_and_train(
    rulebook: Rulebook,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
    norm: Any,
    relu: bool,
) -> Tensor | None:
    """A convolution and then `train_natively`, or None for what only torch computes."""
    # torch's norm runs where the features lie, which spares staged ones another trip.
    if not (features.is_cuda or features.is_cpu):
        return None
    features, autocast = autocast_features(features)
    if rulebook.output.rows < 2 or not (prepared := _prepare(norm, features.dtype, relu)):
        return None
    if TRAINING and torch.is_grad_enabled():
        compile_for(TRAINING, rulebook, features, autocast)
    scale, shift, layer = prepared
    convolution = (rulebook, groups, OUTPUTS_FIRST), autocast
    return _apply_convolution_and_norm(features, weight, bias, scale, shift, convolution, layer)
