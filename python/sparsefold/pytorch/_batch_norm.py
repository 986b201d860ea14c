"""Batch norm, a residual and a ReLU as one operation, for training."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function, forward_ad
from torch.autograd.graph import increment_version
from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy
from torch.nn.modules import module as torch_module

from .. import _native
from ._fusion import GLOBAL_HOOKS, is_native, is_plain
from ._fx import trace_or_refuse
from .core import SparseConvTensor

_ALL_GLOBAL_HOOKS = (
    *GLOBAL_HOOKS,
    torch_module._global_backward_hooks,
    torch_module._global_backward_pre_hooks,
)

Tracked = tuple[Tensor, Tensor, "Tensor | None", float]


class _BatchNorm(Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        residual: Tensor | None,
        layer: tuple[Tracked | None, float, bool],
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
            gradients = _differentiable_gradients(ctx, upstream, [features, weight, bias], output)
        else:
            dtype = None if weight is None else weight.dtype
            gradients = _native.batch_norm_backward(upstream, features, statistics, output, dtype, ctx.relu)
        if output is None and ctx.needs_input_grad[3]:
            gradients[3] = upstream
        return (*gradients, None)


def _differentiable_gradients(
    ctx: Any, upstream: Tensor, inputs: list[Any], output: Tensor | None
) -> list[Tensor | None]:
    """The same gradients by torch's operations, for a gradient of a gradient."""
    features, weight, bias = inputs
    normalized = nn.functional.batch_norm(features, None, None, weight, bias, training=True, eps=ctx.epsilon)
    if ctx.relu:
        upstream = upstream.masked_fill((normalized if output is None else output) <= 0, 0)
    needs = ctx.needs_input_grad[:3]
    wanted = [tensor for tensor, needed in zip(inputs, needs) if needed]
    found = iter(torch.autograd.grad(normalized, wanted, upstream, create_graph=True) if wanted else ())
    return [*(next(found) if needed else None for needed in needs), None if output is None else upstream]


def _is_traced() -> bool:
    """Whether a compiler, transform or mode needs to see torch's own operations."""
    return bool(
        is_dynamo_compiling()
        or forward_ad._current_level >= 0
        or torch._C._len_torch_function_stack()
        or torch._C._are_functorch_transforms_active()
    )


def train_fused(norm: Any, features: Any, residual: Any, relu: bool) -> Tensor | None:
    """`relu(norm(features) + residual)` for a norm in training mode, or None for what only torch computes."""
    if not norm.training or _is_traced() or not is_native(features) or len(features) < 2:
        return None
    dtype, shape, momentum = features.dtype, features.shape, norm.momentum
    if residual is not None and (type(residual), residual.dtype, residual.shape) != (Tensor, dtype, shape):
        return None
    # Module's attribute look-up is slow. A parametrisation takes its tensor out of these dictionaries.
    parameters, buffers = norm._parameters, norm._buffers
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
    output: Tensor = _BatchNorm.apply(features, weight, bias, residual, (tracked, norm.eps, relu))
    if tracked and tracked[2] is not None:
        increment_version(tracked[2])
    return output


def _is_unhooked(module: nn.Module) -> bool:
    return is_plain(module) and not (module._backward_hooks or module._backward_pre_hooks)


def train_in_sequence(modules: Sequence[Any], at: int, features: Tensor) -> tuple[Tensor, int] | None:
    """The result of the norm at that place and of any ReLU after it, and the place after those.

    It is None if they must be called themselves.
    """
    if is_dynamo_compiling() or not _is_unhooked(modules[at]) or any(_ALL_GLOBAL_HOOKS):
        return None
    relu = at + 1 < len(modules) and type(modules[at + 1]) is nn.ReLU and _is_unhooked(modules[at + 1])
    output = train_fused(modules[at], features, None, relu)
    return None if output is None else (output, at + 1 + relu)


class FusedBatchNorm(nn.BatchNorm1d):
    """`relu(batch_norm(input) + residual)`, which in training is one operation forward and one back.

    It takes features or sparse tensors, and has the arguments and state of `nn.BatchNorm1d`.
    """

    def __init__(self, *args: Any, relu: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.relu = relu

    def forward(self, input: Any, residual: Any = None) -> Any:
        if isinstance(input, Proxy):
            return trace_or_refuse(self, input, residual)
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(self.forward(input.features, residual))
        if isinstance(residual, SparseConvTensor):
            residual = residual.features
        output = train_fused(self, input, residual, self.relu)
        if output is not None:
            return output
        output = super().forward(input)
        output = output if residual is None else output + residual
        return torch.relu(output) if self.relu else output

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, relu={self.relu}"
