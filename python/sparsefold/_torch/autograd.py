"""The native operations with their gradients, to any order."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import Function

from .. import _native
from .._native import FoldedNorm, Pooling, Rulebook, Sites
from .internals import forward_ad, is_any_autocast_enabled, is_functorch_active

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
    autocast = is_any_autocast_enabled()
    if autocast:
        features, autocast = autocast_features(features)
    backward = is_grad_enabled() and (
        weight.requires_grad or features.requires_grad or (bias is not None and bias.requires_grad)
    )
    # The Function refuses forward-mode tangents, which the bare call would silently drop.
    if backward or forward_ad._current_level >= 0:
        apply = _Convolution.apply if is_functorch_active() else _apply_convolution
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


class Layer:
    """An operation without weights, on given sites. A call records its gradient."""

    def forward(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def gradient(self, features: Tensor, output: Tensor | None, upstream: Tensor) -> Tensor:
        raise NotImplementedError

    def __call__(self, features: Tensor) -> Tensor:
        # A linear layer's gradient depends on the shape of its input alone, so the input need not be kept.
        shape = features.shape
        return _linear(
            features, self.forward, lambda values: self.gradient(values.new_empty(shape), values, values)
        )


class Densify(Layer):
    def __init__(self, channels_first: bool, sites: Sites) -> None:
        self.channels_first, self.sites = channels_first, sites

    def forward(self, features: Tensor) -> Tensor:
        return self.sites.densify(self.channels_first, features)

    def gradient(self, features: Tensor, output: Tensor | None, upstream: Tensor) -> Tensor:
        return self.sites.densify_gradient(self.channels_first, upstream)


_POOLINGS = {"max": Pooling.Max, "max_from_zero": Pooling.MaxFromZero, "average": Pooling.Average}


class _Pooling(Layer):
    pooling: str

    def at_maxima(self, features: Tensor, pooled: Tensor, values: Tensor) -> Tensor:
        """For each maximum, the sum of `values` over the rows that share its gradient."""
        raise NotImplementedError

    def __call__(self, features: Tensor) -> Tensor:
        return super().__call__(features) if self.pooling == "average" else _Maximum.apply(features, self)


class Pool(_Pooling):
    """Pools the windows of a rulebook. `pooling` is `max`, `max_from_zero` or `average`."""

    def __init__(self, pooling: str, rulebook: Rulebook) -> None:
        self.pooling, self.rulebook = pooling, rulebook

    def forward(self, features: Tensor) -> Tensor:
        return _native.pool(_POOLINGS[self.pooling], self.rulebook, features)

    def gradient(self, features: Tensor, output: Tensor | None, upstream: Tensor) -> Tensor:
        assert output is not None
        return _native.pool_gradient(_POOLINGS[self.pooling], self.rulebook, (features, output, upstream))

    def at_maxima(self, features: Tensor, pooled: Tensor, values: Tensor) -> Tensor:
        total = torch.zeros_like(pooled)
        for sources in self.rulebook.table() if len(features) else ():
            credited = (sources >= 0)[:, None] & (features[sources] == pooled)
            total += values[sources].where(credited, 0)
        return total


class GlobalPool(_Pooling):
    """Pools whole samples."""

    def __init__(self, pooling: str, sites: Sites) -> None:
        self.pooling, self.sites = pooling, sites

    def forward(self, features: Tensor) -> Tensor:
        return _native.global_pool(_POOLINGS[self.pooling], self.sites, features)

    def gradient(self, features: Tensor, output: Tensor | None, upstream: Tensor) -> Tensor:
        assert output is not None
        return _native.global_pool_gradient(_POOLINGS[self.pooling], self.sites, (features, output, upstream))

    def at_maxima(self, features: Tensor, pooled: Tensor, values: Tensor) -> Tensor:
        credited = self.gradient(features, pooled, torch.ones_like(pooled)) != 0
        samples = self.sites.coords()[:, 0].clamp(0, len(pooled) - 1)
        return torch.zeros_like(pooled).index_add_(0, samples, values.where(credited, 0))


class _Maximum(Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, layer: _Pooling) -> Tensor:
        pooled = layer.forward(features)
        ctx.save_for_backward(features, pooled)
        ctx.layer = layer
        return pooled

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # Once the maxima are chosen, pooling is linear.
        layer, chosen = ctx.layer, [tensor.detach() for tensor in ctx.saved_tensors]
        return _linear(upstream, partial(layer.gradient, *chosen), partial(layer.at_maxima, *chosen)), None
