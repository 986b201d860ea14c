"""The sparse layers as torch operators, which tracers and dispatch modes see. Eager calls never come here.

An operator takes only tensors and numbers, so a graph names a set of sites by its *coords*: a private copy of
the indices, which nothing writes to. Every operator is a pure function of its arguments. The tables that it
builds are cached on the coords' tensor object, and are built again if a compiler substitutes another.

A *grid* is the batch size and then the spatial shape, which is all zeros for a lattice. A *window* is the
kernel size, stride, padding and dilation of every axis, and then the taps of any listed offsets, in one list.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _native
from .._native import Rulebook, Sites
from . import autograd, in_torch, layers
from .ahead import TRACED, compile_for
from .internals import disable_compiler, dispatch_modes, flop_formulas

ops = torch.ops.sparsefold


def is_traced() -> bool:
    """Whether a tracer or a dispatch mode needs to see the layers as operators."""
    return is_dynamo_compiling() or dispatch_modes() > 0


class TracedRulebook(NamedTuple):
    """The arguments by which an operator knows a rulebook."""

    source: Tensor
    target: Tensor
    grid: list[int]
    target_grid: list[int]
    window: list[int]
    kind: str
    """`submanifold`, `strided` or `transposed`."""


_RULEBOOK = "Tensor source, Tensor target, SymInt[] grid, SymInt[] target_grid, int[] window, str kind"
_SITES = "Tensor coords, SymInt[] grid"


# The cache. All the coords that descend from one set of sites share one list of rulebooks.


def attach(coords: Tensor, sites: Sites, rulebooks: list[Rulebook]) -> Tensor:
    """Tells coords which sites they stand for."""
    vars(coords).update(_sites=sites, _rulebooks=rulebooks)
    return coords


def attached(coords: Tensor, grid: Sequence[int]) -> tuple[Sites, list[Rulebook]]:
    """The sites that coords stand for, and the rulebooks that have been built around them."""
    cache = vars(coords)
    if "_sites" not in cache:
        # Sites that referred to `coords` itself would make a cycle that no collector sees.
        attach(coords, Sites.of(coords.detach(), grid[1:], grid[0], None), [])
    return cache["_sites"], cache["_rulebooks"]


def split_window(window: Sequence[int], grid: Sequence[Any]) -> list[list[int]]:
    """The kernel size, stride, padding, dilation and listed taps."""
    axes = len(grid) - 1
    return [*([*window[at : at + axes]] for at in range(0, 4 * axes, axes)), [*window[4 * axes :]]]


def rulebook_of(
    source: Tensor,
    target: Tensor | None,
    grid: Sequence[int],
    target_grid: Sequence[int],
    window: Sequence[int],
    kind: str,
) -> Rulebook:
    """The rulebook that a `TracedRulebook` stands for. Without a target, it finds the output sites."""
    (input, rulebooks), geometry, shape = attached(source, grid), split_window(window, grid), target_grid[1:]
    output = input if kind == "submanifold" else None if target is None else attached(target, target_grid)[0]
    for known in rulebooks:
        if known.matches(input, output, geometry, kind, shape):
            return known
    if kind == "submanifold":
        rulebook = Rulebook.submanifold(input, geometry)
    elif output is not None:
        rulebook = Rulebook.onto(input, output, geometry, kind == "transposed")
    elif kind != "transposed":
        rulebook = Rulebook.strided(input, geometry, kind == "trimmed")
    else:
        rulebook = Rulebook.transposed(input, geometry, shape)
    rulebooks.append(rulebook)
    return rulebook


# Definitions.

Kernel = Callable[..., Any]


def operator(name: str, schema: str, fake: Kernel) -> Callable[[Kernel], Kernel]:
    """Defines `torch.ops.sparsefold.<name>`. `fake` gives the result's shape."""
    # A rulebook's memory outlives the operator that builds it, which Inductor's CUDA graphs do not allow.
    tags = [torch.Tag.cudagraph_unsafe] if hasattr(torch.Tag, "cudagraph_unsafe") else []

    def define(kernel: Kernel) -> Kernel:
        torch.library.define(f"sparsefold::{name}", schema, tags=tags)
        torch.library.impl(f"sparsefold::{name}", "default", disable_compiler(kernel))
        torch.library.register_fake(f"sparsefold::{name}", fake)
        return kernel

    return define


def _differentiate(name: str, operands: int, gradients: Kernel, eager: Kernel, keeps_output: bool) -> None:
    """Registers the gradients of an operator's first arguments.

    `gradients(needs, upstream, output, *arguments)` calls operators. No tracer takes a gradient of a
    gradient, so for those `eager(*arguments)` repeats the forward pass by the eager route.
    """

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        tensors = [input if isinstance(input, Tensor) else None for input in inputs]
        ctx.others = [None if isinstance(input, Tensor) else input for input in inputs]
        ctx.save_for_backward(output if keeps_output else None, *tensors)

    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (output, *tensors), needs = ctx.saved_tensors, ctx.needs_input_grad[:operands]
        inputs = [other if tensor is None else tensor for tensor, other in zip(tensors, ctx.others)]
        if torch.is_grad_enabled():
            # The gradient of a view leaves out the earlier uses of a shared parameter.
            inputs[:operands] = [x.view_as(x) if needed else x for x, needed in zip(inputs, needs)]
            wanted = [input for input, needed in zip(inputs, needs) if needed]
            each = iter(torch.autograd.grad(eager(*inputs), wanted, upstream, create_graph=True))
            found = [next(each) if needed else None for needed in needs]
        else:
            found = gradients(needs, upstream, output, *inputs)
        return (*found, *[None] * (len(inputs) - operands))

    torch.library.register_autograd(f"sparsefold::{name}", backward, setup_context=save)


# Sites. torch's batch norm branches on whether there are rows, and in training on whether there are two. So a
# row count that depends on the data is declared to be at least `min_rows`, which the graph then asserts.


def _fake_sites(indices: Tensor, grid: list[int], min_rows: int) -> Tensor:
    from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

    if free_unbacked_symbols(rows := indices.shape[0]):
        torch._check(rows >= min_rows)
    # A tracer may take the number of columns for a variable, and the grid fixes it.
    return indices.new_empty(rows, len(grid))


@operator("sites", "(Tensor indices, SymInt[] grid, int min_rows) -> Tensor", _fake_sites)
def _sites(indices: Tensor, grid: list[int], min_rows: int) -> Tensor:
    """The coords of some indices."""
    return indices.clone(memory_format=torch.contiguous_format)


def _fake_resample(source: Tensor, grid: list[int], *arguments: Any) -> Tensor:
    rows: Any = source.shape[0]
    if not (isinstance(rows, int) and rows == 0):
        rows = torch.library.get_ctx().new_dynamic_size(min=arguments[-1])
    return source.new_empty(rows, len(grid))


@operator("resample", f"({_RULEBOOK.replace('Tensor target, ', '')}, int min_rows) -> Tensor", _fake_resample)
def _resample(source: Tensor, grid: list[int], *arguments: Any) -> Tensor:
    """The coords that a `strided`, `trimmed` or `transposed` layer reaches."""
    sites = rulebook_of(source, None, grid, *arguments[:-1]).output
    return attach(sites.coords(), sites, attached(source, grid)[1])


def _fake_union(parts: list[Tensor], grid: list[int]) -> Tensor:
    return parts[0].new_empty(torch.library.get_ctx().new_dynamic_size(min=1), len(grid))


@operator("union", "(Tensor[] parts, SymInt[] grid) -> Tensor", _fake_union)
def _union(parts: list[Tensor], grid: list[int]) -> Tensor:
    """The coords that any of the parts has."""
    sites = Sites.union(*(attached(part, grid)[0] for part in parts))
    return attach(sites.coords(), sites, attached(parts[0], grid)[1])


@operator(
    "locate",
    f"({_SITES}, Tensor queries, SymInt[] query_grid) -> Tensor",
    lambda coords, grid, queries, query_grid: queries.new_empty(queries.shape[0]),
)
def _locate(coords: Tensor, grid: list[int], queries: Tensor, query_grid: list[int]) -> Tensor:
    return attached(coords, grid)[0].locate(attached(queries, query_grid)[0])


def _fake_corners(points: Tensor) -> tuple[Tensor, Tensor]:
    (rows, width), count = points.shape, 2 ** (int(points.shape[1]) - 1)
    return points.new_empty(rows, count), points.new_empty(rows * count, width, dtype=torch.int32)


operator("corners", "(Tensor points) -> (Tensor, Tensor)", _fake_corners)(layers.corners)


# Convolution.

_LAYER = f"int groups, bool inverse, {_RULEBOOK}"


def _directed(inverse: bool, *traced: Any) -> Rulebook:
    rulebook = rulebook_of(*traced)
    return rulebook.inverse() if inverse else rulebook


def _layer(groups: int, *route: Any) -> autograd.Convolution:
    return _directed(*route), groups, autograd.OUTPUTS_FIRST


def _fake_convolve(
    features: Tensor, weight: Tensor, bias: Any, groups: int, inverse: bool, *traced: Any
) -> Tensor:
    read, written = (traced[1], traced[0]) if inverse else traced[:2]
    channels = weight.shape[-1] * groups
    torch._check_value(
        features.shape[1] == channels,
        lambda: f"the input has {features.shape[1]} channels; it needs {channels}",
    )
    torch._check_value(features.shape[0] == read.shape[0], lambda: "the features and indices differ in rows")
    return features.new_empty(written.shape[0], weight.shape[0])


@operator("convolve", f"(Tensor features, Tensor weight, Tensor? bias, {_LAYER}) -> Tensor", _fake_convolve)
def _convolve(features: Tensor, weight: Tensor, bias: Tensor | None, groups: int, *layer: Any) -> Tensor:
    """`weight` is `[output channels, *kernel, input channels of a group]`."""
    convolution = _layer(groups, *layer)
    if TRACED:
        # Any autocast has been applied already, and the other layers will have this type too.
        compile_for(TRACED, convolution[0], features, True)
    return _native.convolve(convolution, features, weight, bias, False, None)[0]


def _fake_input_gradient(
    upstream: Tensor, weight: Tensor, groups: int, inverse: bool, *traced: Any
) -> Tensor:
    return upstream.new_empty(traced[1 if inverse else 0].shape[0], weight.shape[-1] * groups)


@operator(
    "convolve_input_gradient", f"(Tensor upstream, Tensor weight, {_LAYER}) -> Tensor", _fake_input_gradient
)
def _input_gradient(upstream: Tensor, weight: Tensor, groups: int, *layer: Any) -> Tensor | None:
    return _native.convolve_backward(_layer(groups, *layer), upstream, None, weight, False, weight.dtype)[0]


def _fake_weight_gradient(
    upstream: Tensor, features: Tensor, groups: int, inverse: bool, *traced: Any
) -> Tensor:
    rulebook = TracedRulebook(*traced)
    kernel, *_, taps = split_window(rulebook.window, rulebook.grid)
    kernel = [len(taps) // len(kernel)] if taps else kernel
    return upstream.new_empty(upstream.shape[1], *kernel, features.shape[1] // groups)


@operator(
    "convolve_weight_gradient",
    f"(Tensor upstream, Tensor features, {_LAYER}) -> Tensor",
    _fake_weight_gradient,
)
def _weight_gradient(upstream: Tensor, features: Tensor, groups: int, *layer: Any) -> Tensor | None:
    return _native.convolve_backward(_layer(groups, *layer), upstream, features, None, False, features.dtype)[
        1
    ]


_differentiate(
    "convolve",
    3,
    lambda needs, upstream, _, features, weight, bias, *layer: (
        ops.convolve_input_gradient(upstream, weight, *layer) if needs[0] else None,
        ops.convolve_weight_gradient(upstream, features, *layer) if needs[1] else None,
        upstream.sum(0) if needs[2] else None,
    ),
    lambda features, weight, bias, groups, *layer: autograd.convolve(
        _directed(*layer), features, weight, bias, groups
    ),
    keeps_output=False,
)


def convolve(
    rulebook: TracedRulebook,
    inverse: bool,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
) -> Tensor:
    """The operator, under autocast's rules."""
    features, autocast = autograd.autocast_features(features)
    if autocast:
        weight, bias = weight.to(features.dtype), None if bias is None else bias.to(features.dtype)
    if not is_dynamo_compiling():
        for formulas in flop_formulas():
            formulas.update(_FLOPS)
    output: Tensor = ops.convolve(features, weight, bias, groups, inverse, *rulebook)
    return output


def _flops(products_per_pair: int, traced: Sequence[Any]) -> int:
    """Two for each product. Pairs of rows that do not exist cost nothing, and fake tensors have none."""
    if type(traced[0]) is not Tensor:
        return 0
    return 2 * products_per_pair * int((rulebook_of(*traced).table() >= 0).sum())


_FLOPS = {
    ops.convolve: lambda _, weight, *rest, out_val: _flops(len(weight) * weight.shape[-1], rest[3:]),
    ops.convolve_input_gradient: lambda _, weight, *rest, out_val: _flops(
        len(weight) * weight.shape[-1], rest[2:]
    ),
    ops.convolve_weight_gradient: lambda *all, out_val: _flops(len(out_val) * out_val.shape[-1], all[4:]),
}


# The layers without weights.


def _define_layer(name: str, parameters: str, shape: Kernel, layer: Callable[..., layers.Layer]) -> None:
    """Defines an operator on features, and its gradient. `layer` makes the eager layer of the parameters."""

    @operator(
        name,
        f"(Tensor features, {parameters}) -> Tensor",
        lambda features, *rest: features.new_empty(shape(features.shape[1], *rest)),
    )
    def forward(features: Tensor, *rest: Any) -> Tensor:
        return layer(*rest).forward(features)

    @operator(
        f"{name}_gradient",
        f"(Tensor upstream, Tensor? output, Tensor features, {parameters}) -> Tensor",
        lambda upstream, output, features, *_: features.new_empty(features.shape),
    )
    def gradient(upstream: Tensor, output: Tensor | None, features: Tensor, *rest: Any) -> Tensor:
        return layer(*rest).gradient(features, output, upstream)

    of_features = getattr(ops, f"{name}_gradient")
    _differentiate(
        name,
        1,
        lambda needs, *arguments: [of_features(*arguments)],
        lambda features, *rest: layer(*rest)(features),
        keeps_output=name != "densify",
    )


_define_layer(
    "pool",
    f"str pooling, {_RULEBOOK}",
    lambda channels, pooling, source, target, *_: [target.shape[0], channels],
    lambda pooling, *traced: layers.Pool(pooling, rulebook_of(*traced)),
)
_define_layer(
    "global_pool",
    f"str pooling, {_SITES}",
    lambda channels, pooling, coords, grid: [grid[0], channels],
    lambda pooling, coords, grid: layers.GlobalPool(pooling, attached(coords, grid)[0]),
)
_define_layer(
    "densify",
    f"bool channels_first, {_SITES}",
    lambda channels, first, coords, grid: [grid[0], channels, *grid[1:]] if first else [*grid, channels],
    lambda first, coords, grid: layers.Densify(first, attached(coords, grid)[0]),
)
_define_layer(
    "broadcast",
    _SITES,
    lambda channels, coords, grid: [coords.shape[0], channels],
    lambda coords, grid: layers.Broadcast(attached(coords, grid)[0]),
)
_define_layer(
    "interpolate",
    "Tensor rows, Tensor? weights",
    lambda channels, rows, _: [rows.shape[0], channels],
    layers.Interpolate,
)
_define_layer(
    "splat",
    "Tensor rows, Tensor? weights, str pooling, SymInt voxels",
    lambda channels, rows, weights, pooling, voxels: [voxels, channels],
    layers.Splat,
)


# Group norm.

_NORM = f"Tensor features, Tensor? weight, Tensor? bias, int groups, float epsilon, {_SITES}"


@operator("group_norm", f"({_NORM}) -> Tensor", lambda features, *_: features.new_empty(features.shape))
def _group_norm(*arguments: Any) -> Any:
    *tensors, groups, epsilon, coords, grid = arguments
    norm = layers.operation("group_norm", groups=groups, epsilon=epsilon)
    return norm.run(tensors, attached(coords, grid)[0])[0]


@operator(
    "group_norm_gradients",
    f"(Tensor upstream, {_NORM}) -> Tensor[]",
    lambda upstream, *given: [each.new_empty(each.shape) for each in given[:3] if each is not None],
)
def _group_norm_gradients(upstream: Tensor, *arguments: Any) -> list[Tensor]:
    """Those of the features, and of any weight and bias."""
    *tensors, groups, epsilon, coords, grid = arguments
    norm = layers.operation("group_norm", groups=groups, epsilon=epsilon)
    return [
        each for each in norm.gradients(tensors, attached(coords, grid)[0], [], upstream) if each is not None
    ]


def _gradients_of_group_norm(needs: Any, upstream: Tensor, output: None, *arguments: Any) -> list[Any]:
    found = iter(ops.group_norm_gradients(upstream, *arguments))
    return [None if given is None else next(found) for given in arguments[:3]]


_differentiate(
    "group_norm",
    3,
    _gradients_of_group_norm,
    lambda *arguments: in_torch.group_norm(*arguments[:5], attached(*arguments[5:])[0]),  # type: ignore[call-arg]
    keeps_output=False,
)
