"""Submanifold convolution as operators that torch.compile can put in a graph. Eager calls never come here.

Operators take only tensors, so a graph carries a copy of the indices in place of a rulebook. The rulebook
hangs on that tensor object, lives as long as it does, and is built again if the compiler makes another.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .. import _native
from .._native import Rulebook, Sites
from .._torch.autograd import autocast_features
from ._rulebooks import IndiceData, check_reuse, record

if TYPE_CHECKING:
    from .conv import SparseConvolution
    from .core import SparseConvTensor

_LAYER = "Tensor coords, SymInt[] grid, int[] kernel, int[] dilation, int groups"
_operators = torch.ops.sparsefold


def _operator(name: str, schema: str, fake: Callable[..., Tensor]) -> Callable[[Callable[..., Any]], None]:
    # A rulebook's memory outlives the operator that builds it, which Inductor's CUDA graphs do not allow.
    tags = [torch.Tag.cudagraph_unsafe] if hasattr(torch.Tag, "cudagraph_unsafe") else []

    def register(kernel: Callable[..., Any]) -> None:
        torch.library.define(f"sparsefold::{name}", schema, tags=tags)
        torch.library.impl(f"sparsefold::{name}", "default", kernel)
        torch.library.register_fake(f"sparsefold::{name}", fake)

    return register


def _rulebook(coords: Tensor, grid: list[int], kernel: list[int], dilation: list[int]) -> Rulebook:
    # The compiler may merge the copies that layers with different windows made.
    known: dict[tuple[int, ...], Rulebook] = vars(coords).setdefault("_rulebooks", {})
    key = (*grid, *kernel, *dilation)
    if key not in known:
        # Sites that referred to `coords` itself would make a cycle that no collector sees.
        sites = Sites.of(coords.detach(), grid[1:], grid[0], None)
        known[key] = Rulebook.submanifold(sites, (kernel, [1], [0], dilation))
    return known[key]


@_operator("coords", "(Tensor indices) -> Tensor", lambda indices: indices.new_empty(indices.shape))
def _coords(indices: Tensor) -> Tensor:
    return indices.clone(memory_format=torch.contiguous_format)


@_operator(
    "submanifold",
    f"(Tensor features, Tensor weight, Tensor? bias, {_LAYER}) -> Tensor",
    lambda features, weight, *_: features.new_empty(features.shape[0], weight.shape[0]),
)
def _submanifold(features: Tensor, weight: Tensor, bias: Tensor | None, *layer: Any) -> Tensor:
    return _native.convolve(_rulebook(*layer[:-1]), features, weight, bias, layer[-1], False, None)[0]


@_operator(
    "submanifold_input_gradient",
    f"(Tensor upstream, Tensor weight, {_LAYER}) -> Tensor",
    lambda upstream, weight, *layer: upstream.new_empty(upstream.shape[0], weight.shape[-1] * layer[-1]),
)
def _input_gradient(upstream: Tensor, weight: Tensor, *layer: Any) -> Tensor | None:
    rulebook = _rulebook(*layer[:-1])
    return _native.convolve_backward(rulebook, upstream, None, weight, False, layer[-1], weight.dtype)[0]


@_operator(
    "submanifold_weight_gradient",
    f"(Tensor upstream, Tensor features, {_LAYER}) -> Tensor",
    lambda upstream, features, coords, grid, kernel, dilation, groups: upstream.new_empty(
        upstream.shape[1], *kernel, features.shape[1] // groups
    ),
)
def _weight_gradient(upstream: Tensor, features: Tensor, *layer: Any) -> Tensor | None:
    rulebook = _rulebook(*layer[:-1])
    return _native.convolve_backward(rulebook, upstream, features, None, False, layer[-1], features.dtype)[1]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, weight, _, coords, *ctx.layer = inputs
    ctx.save_for_backward(features, weight, coords)


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    (features, weight, coords), needs = ctx.saved_tensors, ctx.needs_input_grad
    return (
        _operators.submanifold_input_gradient(upstream, weight, coords, *ctx.layer) if needs[0] else None,
        _operators.submanifold_weight_gradient(upstream, features, coords, *ctx.layer) if needs[1] else None,
        upstream.sum(0) if len(needs) > 2 and needs[2] else None,
        *[None] * 5,
    )


torch.library.register_autograd("sparsefold::submanifold", _backward, setup_context=_save)


def submanifold(layer: SparseConvolution, tensor: SparseConvTensor, keyed: bool) -> Tensor:
    """The layer's features. Like `_rulebooks.submanifold`, it turns `tensor` into the output."""
    entry = tensor.indice_dict.get(layer.indice_key) if keyed else None
    if entry is not None:
        check_reuse(layer, entry, tensor)
        tensor.indices = entry.indices
    if entry is None or entry._coords is None:
        entry = IndiceData(layer, tensor)
        entry._coords = _operators.coords(tensor.indices)
        if keyed:
            record(layer, entry, tensor)
    (features, autocast), weight, bias = autocast_features(tensor._features), layer.weight, layer.bias
    if autocast:
        weight, bias = weight.to(features.dtype), None if bias is None else bias.to(features.dtype)
    grid = [tensor.batch_size, *tensor.spatial_shape]
    output: Tensor = _operators.submanifold(
        features, weight, bias, entry._coords, grid, layer.kernel_size, layer.dilation, layer.groups
    )
    return output
