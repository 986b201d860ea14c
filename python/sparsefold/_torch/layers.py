"""The native operations other than convolution and batch norm, with their gradients."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from .._native import Operation, Rulebook, Sites
from . import in_torch
from .autograd import NATIVE_TYPES

LinearMap = Callable[[Tensor], Tensor]


@lru_cache(maxsize=256)
def operation(name: str, **parameters: Any) -> Operation:
    return Operation(json.dumps({name: parameters or None}))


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
    """An operation on features that has no weights to learn. A call records its gradient, to any order."""

    operation: Operation
    geometry: Rulebook | Sites | None = None
    others: tuple[Tensor | None, ...] = ()
    """The tensors that it reads after the features."""
    pooling = "sum"

    def forward(self, features: Tensor) -> Tensor:
        return self.operation.run([features, *self.others], self.geometry)[0]  # type: ignore[no-any-return]

    def gradient(self, features: Tensor, output: Tensor | None, upstream: Tensor) -> Tensor:
        return self.operation.gradients([features, *self.others], self.geometry, [output], upstream)[0]  # type: ignore[no-any-return]

    def in_torch(self, features: Tensor) -> Tensor:
        """The result for a type that no kernel has."""
        raise NotImplementedError

    def at_maxima(self, features: Tensor, pooled: Tensor, values: Tensor) -> Tensor:
        """For each maximum, the sum of `values` over the rows that share its gradient."""
        raise NotImplementedError

    def takes(self, dtype: torch.dtype) -> bool:
        """Whether the kernels get features of this type, if only to refuse them."""
        return dtype is not torch.float64

    def __call__(self, features: Tensor) -> Tensor:
        if not isinstance(features, Tensor):
            raise TypeError(f"the input is a {type(features).__name__}; it must be a torch tensor")
        if not self.takes(features.dtype):
            return self.in_torch(features)
        if self.pooling.startswith("max"):
            return _Maximum.apply(features, self)  # type: ignore[no-any-return]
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

    def takes(self, dtype: torch.dtype) -> bool:
        return dtype in NATIVE_TYPES

    def in_torch(self, features: Tensor) -> Tensor:
        return in_torch.densify(self.sites, features, self.channels_first)


class Pool(Layer):
    """Pools the windows of a rulebook. `pooling` is `max`, `max_from_zero`, `average` or `sum`."""

    geometry: Rulebook

    def __init__(self, pooling: str, rulebook: Rulebook) -> None:
        self.operation, self.pooling, self.geometry = operation("pool", pooling=pooling), pooling, rulebook

    def in_torch(self, features: Tensor) -> Tensor:
        return in_torch.pool(self.geometry, features, self.pooling)

    def at_maxima(self, features: Tensor, pooled: Tensor, values: Tensor) -> Tensor:
        total = torch.zeros_like(pooled)
        for sources in self.geometry.table() if len(features) else ():
            credited = (sources >= 0)[:, None] & (features[sources] == pooled)
            total += values[sources].where(credited, 0)
        return total


class GlobalPool(Layer):
    """Pools whole samples."""

    geometry: Sites

    def __init__(self, pooling: str, sites: Sites) -> None:
        self.operation, self.pooling, self.geometry = (
            operation("global_pool", pooling=pooling),
            pooling,
            sites,
        )

    def in_torch(self, features: Tensor) -> Tensor:
        return in_torch.reduce(features, self.geometry.coords()[:, 0], self.geometry.batch, self.pooling)

    def at_maxima(self, features: Tensor, pooled: Tensor, values: Tensor) -> Tensor:
        credited = self.gradient(features, pooled, torch.ones_like(pooled)) != 0
        return GlobalPool("sum", self.geometry).forward(values.where(credited, 0))


class Broadcast(Layer):
    """Gives each row its sample's."""

    geometry: Sites

    def __init__(self, sites: Sites) -> None:
        self.operation, self.geometry = operation("broadcast"), sites

    def in_torch(self, features: Tensor) -> Tensor:
        return in_torch.gather(features, self.geometry.coords()[:, 0])


class Interpolate(Layer):
    """See `points`."""

    def __init__(self, rows: Tensor, weights: Tensor | None) -> None:
        self.operation, self.rows, self.weights = operation("interpolate"), rows, weights
        self.others = rows, weights

    def takes(self, dtype: torch.dtype) -> bool:
        return dtype in NATIVE_TYPES

    def in_torch(self, features: Tensor) -> Tensor:
        terms = in_torch.gather(features, self.rows)
        return (
            terms.sum(1, dtype=terms.dtype)
            if self.weights is None
            else (terms * self.weights[:, :, None]).sum(1)
        )


class Splat(Layer):
    """See `points`. Only a splat that has one corner for each point has second gradients of its maxima."""

    _tallies: Tensor | None = None

    def __init__(self, rows: Tensor, weights: Tensor | None, pooling: str, voxels: int) -> None:
        self.operation = operation("splat", pooling=pooling, voxels=voxels)
        self.rows, self.weights, self.pooling, self.voxels = rows, weights, pooling, voxels
        self.others = rows, weights

    def forward(self, features: Tensor) -> Tensor:
        output, self._tallies = self.operation.run([features, *self.others], None)
        return output  # type: ignore[no-any-return]

    def gradient(self, features: Tensor, output: Tensor | None, upstream: Tensor) -> Tensor:
        if self._tallies is None and self.pooling != "sum":
            self.forward(features)
        return self.operation.gradients([features, *self.others], None, [output, self._tallies], upstream)[0]  # type: ignore[no-any-return]

    def takes(self, dtype: torch.dtype) -> bool:
        return dtype in NATIVE_TYPES

    def in_torch(self, features: Tensor) -> Tensor:
        terms = features[:, None].expand(-1, self.rows.shape[1], -1)
        terms = terms if self.weights is None else terms * self.weights[:, :, None]
        return in_torch.reduce(terms.flatten(0, 1), self.rows.flatten(), self.voxels, self.pooling)

    def at_maxima(self, features: Tensor, pooled: Tensor, values: Tensor) -> Tensor:
        if self.rows.shape[1] != 1:
            raise NotImplementedError("a maximum over several corners of each point has no second gradient")
        shares = self.gradient(features, pooled, torch.ones_like(pooled))
        return Splat(self.rows, None, "sum", self.voxels).forward(values * shares)


class _Maximum(Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, layer: Layer) -> Tensor:
        pooled = layer.forward(features)
        ctx.save_for_backward(features, pooled)
        ctx.layer = layer
        return pooled

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # Once the maxima are chosen, pooling is linear.
        layer, chosen = ctx.layer, [tensor.detach() for tensor in ctx.saved_tensors]
        return _linear(upstream, partial(layer.gradient, *chosen), partial(layer.at_maxima, *chosen)), None


def corners(points: Tensor) -> tuple[Tensor, Tensor]:
    """See `points`."""
    weights, coords = operation("corners").run([points], None)
    return weights, coords


class GroupNorm(Function):
    """Its arguments are the features, weight and bias, the groups, epsilon and the sites."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        groups: int,
        epsilon: float,
        sites: Sites,
    ) -> Tensor:
        ctx.save_for_backward(features, weight, bias)
        ctx.operation, ctx.sites = operation("group_norm", groups=groups, epsilon=epsilon), sites
        return ctx.operation.run([features, weight, bias], sites)[0]  # type: ignore[no-any-return]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return (*ctx.operation.gradients(ctx.saved_tensors, ctx.sites, [], upstream), None, None, None)


def group_norm(features: Tensor, *rest: Any) -> Tensor:
    return (in_torch.group_norm if features.dtype is torch.float64 else GroupNorm.apply)(features, *rest)
