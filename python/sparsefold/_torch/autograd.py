"""The native operations with their gradients, to any order."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _is_any_autocast_enabled
from torch.autograd import Function, forward_ad

from .. import _native
from .._native import FoldedNorm, Pooling, Rulebook, Sites

LinearMap = Callable[[Tensor], Tensor]
# A convolution's rulebook, features, weight, bias and groups.
Operands = tuple[Rulebook, Tensor, Tensor, "Tensor | None", int]


def bare_apply(function: type[Function]) -> Callable[..., Tensor]:
    """`function.apply` without its wrapper, which serves only `torch.func` and takes as long as a launch."""
    apply: Callable[..., Tensor] = super(Function, function).apply  # type: ignore[misc]
    return apply


def autocast_features(features: Tensor) -> tuple[Tensor, bool]:
    """The features in the type that autocast asks for on their device, and whether it is on there."""
    device_type = "cuda" if features.is_cuda else "cpu"
    if not torch.is_autocast_enabled(device_type):
        return features, False
    dtype = torch.get_autocast_dtype(device_type)
    if features.dtype != dtype and features.is_floating_point():
        features = features.to(dtype)
    return features, True


def convolve(
    rulebook: Rulebook,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
    norm: FoldedNorm | None = None,
) -> Tensor:
    """A folded `norm` takes no gradient."""
    autocast = _is_any_autocast_enabled()
    if autocast:
        features, autocast = autocast_features(features)
    backward = is_grad_enabled() and (
        weight.requires_grad or features.requires_grad or (bias is not None and bias.requires_grad)
    )
    # The Function refuses forward-mode tangents, which the bare call would silently drop.
    if backward or forward_ad._current_level >= 0:
        apply = _Convolution.apply if _are_functorch_transforms_active() else _apply_convolution
        return apply(features, weight, bias, rulebook, groups, autocast)
    return _native.convolve(rulebook, features, weight, bias, groups, autocast, norm)[0]


# A convolution and its two gradients are the three partial derivatives of one trilinear form in the features,
# the weight and the upstream gradient. So the gradients of each are the other two.


class _Convolution(Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        rulebook: Rulebook,
        groups: int,
        autocast: bool,
    ) -> Tensor:
        needs = ctx.needs_input_grad
        output, narrowed = _native.convolve(rulebook, features, weight, bias, groups, autocast, None)
        # Keeping autocast's copy of the weight saves the backward pass a launch.
        weights = (weight, narrowed) if needs[0] else (None, None)
        ctx.save_for_backward(features if needs[1] else None, *weights)
        ctx.layer = rulebook, groups, weight.dtype
        return output

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (features, weight, narrowed), (rulebook, groups, dtype) = ctx.saved_tensors, ctx.layer
        bias = ctx.needs_input_grad[2]
        if is_grad_enabled():
            gradients = (
                None if weight is None else _InputGradient.apply(upstream, weight, rulebook, groups),
                None if features is None else _WeightGradient.apply(upstream, features, rulebook, groups),
                upstream.sum(0) if bias else None,
            )
        else:
            gradients = _native.convolve_backward(rulebook, upstream, features, narrowed, bias, groups, dtype)
        return (*gradients, None, None, None)


_apply_convolution = bare_apply(_Convolution)


class _InputGradient(Function):
    @staticmethod
    def forward(ctx: Any, upstream: Tensor, weight: Tensor, rulebook: Rulebook, groups: int) -> Tensor | None:
        ctx.save_for_backward(upstream, weight)
        ctx.layer = rulebook, groups
        return _native.convolve_backward(rulebook, upstream, None, weight, False, groups, weight.dtype)[0]

    @staticmethod
    def backward(ctx: Any, features: Tensor) -> tuple[Tensor | None, ...]:
        (upstream, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _Convolution.apply(features, weight, None, *ctx.layer, True) if needs[0] else None,
            _WeightGradient.apply(upstream, features, *ctx.layer) if needs[1] else None,
            None,
            None,
        )


class _WeightGradient(Function):
    @staticmethod
    def forward(
        ctx: Any, upstream: Tensor, features: Tensor, rulebook: Rulebook, groups: int
    ) -> Tensor | None:
        ctx.save_for_backward(upstream, features)
        ctx.layer = rulebook, groups
        return _native.convolve_backward(rulebook, upstream, features, None, False, groups, features.dtype)[1]

    @staticmethod
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor | None, ...]:
        (upstream, features), needs = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _Convolution.apply(features, weight, None, *ctx.layer, True) if needs[0] else None,
            _InputGradient.apply(upstream, weight, *ctx.layer) if needs[1] else None,
            None,
            None,
        )


class _Linear(Function):
    """A linear map, whose gradient is its adjoint."""

    @staticmethod
    def forward(ctx: Any, operand: Tensor, apply: LinearMap, adjoint: LinearMap) -> Tensor:
        ctx.maps = adjoint, apply
        return apply(operand)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return _linear(upstream, *ctx.maps), None, None


def _linear(operand: Tensor, apply: LinearMap, adjoint: LinearMap) -> Tensor:
    output: Tensor = _Linear.apply(operand, apply, adjoint)
    return output


def densify(sites: Sites, channels_first: bool, features: Tensor) -> Tensor:
    return _linear(
        features, partial(sites.densify, channels_first), partial(sites.densify_gradient, channels_first)
    )


class _Windows:
    """The groups of rows that a rulebook pools."""

    def __init__(self, pooling: Pooling, rulebook: Rulebook) -> None:
        self.rulebook = rulebook
        self.pool = partial(_native.pool, pooling, rulebook)
        self.gradient = partial(_native.pool_gradient, pooling, rulebook)

    def at_maxima(self, features: Tensor, pooled: Tensor, values: Tensor) -> Tensor:
        """For each maximum, the sum of `values` over the rows that share its gradient."""
        total = torch.zeros_like(pooled)
        for sources in self.rulebook.table() if len(features) else ():
            credited = (sources >= 0)[:, None] & (features[sources] == pooled)
            total += values[sources].where(credited, 0)
        return total


class _Samples:
    """The groups of rows that global pooling combines."""

    def __init__(self, pooling: Pooling, sites: Sites) -> None:
        self.sites = sites
        self.pool = partial(_native.global_pool, pooling, sites)
        self.gradient = partial(_native.global_pool_gradient, pooling, sites)

    def at_maxima(self, features: Tensor, pooled: Tensor, values: Tensor) -> Tensor:
        """For each maximum, `values` at the row that gets its gradient."""
        credited = self.gradient((features, pooled, torch.ones_like(pooled))) != 0
        samples = self.sites.coords()[:, 0].clamp(0, len(pooled) - 1)
        return torch.zeros_like(pooled).index_add_(0, samples, values.where(credited, 0))


class _Maximum(Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, groups: _Windows | _Samples) -> Tensor:
        pooled = groups.pool(features)
        ctx.save_for_backward(features, pooled)
        ctx.groups = groups
        return pooled

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # Once the maxima are chosen, pooling is linear.
        groups, chosen = ctx.groups, [tensor.detach() for tensor in ctx.saved_tensors]
        adjoint = partial(groups.at_maxima, *chosen)
        return _linear(upstream, lambda values: groups.gradient((*chosen, values)), adjoint), None


def pool(pooling: Pooling, over: Rulebook | Sites, features: Tensor) -> Tensor:
    """Pools the windows of a rulebook, or the whole samples of some sites."""
    groups = _Windows(pooling, over) if isinstance(over, Rulebook) else _Samples(pooling, over)
    if pooling != Pooling.Average:
        output: Tensor = _Maximum.apply(features, groups)
        return output
    # An average's gradient depends on the shape of its input alone, so the input need not be kept.
    shape = features.shape
    return _linear(
        features, groups.pool, lambda values: groups.gradient((values.new_empty(shape), values, values))
    )
