"""Norms that programs spell with several operations: over each sample's rows, or by their own arithmetic."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch

from .indexing import is_batch_column, row_index
from .lowering import Call, is_rows, lowers, number, optional
from .nodes import fake, shape_of
from .segment import Level, NotNative, Value, require
from .views import RESHAPES, only_adds_or_drops_axes

# torch's group and instance norms take one sample, as `[1, channels, rows]`.


@dataclass(frozen=True)
class SampleMask:
    """`indices[:, 0] == sample`."""

    level: Level
    sample: int


@dataclass(frozen=True)
class Rows:
    """A value's rows or one sample's, perhaps with axes of size one added, and with the channels first."""

    value: Value
    sample: int | None = None
    is_transposed: bool = False


@lowers("eq")
def _mask_sample(call: Call, input: Any, other: Any) -> SampleMask:
    require(is_batch_column(input) and type(other) is int)
    return SampleMask(input.level, other)


@lowers("getitem", "index")
def _pick_sample(call: Call, input: Value, index: Any) -> Rows:
    mask = row_index(index)
    require(is_rows(input) and type(mask) is SampleMask and mask.level is input.level)
    return Rows(input, mask.sample)


def _long_axes(tensor: Any) -> list[Any]:
    return [size for size in shape_of(tensor) if size != 1]


def _reoriented(call: Call, input: Any, may_transpose: bool) -> Rows | Value:
    rows = Rows(input) if is_rows(input) else input
    require(type(rows) is Rows and call.result.dtype == rows.value.dtype)
    before, after = _long_axes(call.operand), _long_axes(call.result)
    require(len(before) == 2 and before[0] != before[1])
    require(after == before or (may_transpose and after == before[::-1]))
    rows = replace(rows, is_transposed=rows.is_transposed ^ (after != before))
    return rows.value if call.result.ndim == 2 and rows == Rows(rows.value) else rows


@lowers("t", "T", "mT", "numpy_T", "permute", "transpose")
def _transpose(call: Call, input: Any, *_: Any) -> Any:
    return _reoriented(call, input, may_transpose=True)


@lowers(*RESHAPES, "getitem", "select", "contiguous")
def _add_or_drop_axes(call: Call, input: Any, *arguments: Any) -> Any:
    require(only_adds_or_drops_axes(arguments))
    return _reoriented(call, input, may_transpose=False)


@lowers("group_norm")
def _group_norm(
    call: Call,
    input: Any,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Rows:
    require(type(input) is Rows and input.is_transposed and type(num_groups) is int)
    value = input.value
    require(shape_of(call.operand)[:2] == [1, value.channels])
    # All the rows are one sample only in a batch of one.
    require(input.sample is not None or (not call.is_general and _is_one_sample(value)))
    affine = {"weight": optional(weight, value.channels), "bias": optional(bias, value.channels)}
    # One layer serves all the samples of a loop.
    key = value, num_groups, eps, call.result.dtype, *(each and each.node for each in (weight, bias))
    known = value.segment.group_norms
    if key not in known:
        operation = {"group_norm": {"groups": num_groups, **affine, "epsilon": number(eps)}}
        known[key] = call.add(operation, value.segment.cast(value, call.result.dtype))
    return replace(input, value=known[key])  # type: ignore[no-any-return]


@lowers("instance_norm")
def _instance_norm(
    call: Call,
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: Any = None,
    eps: float = 1e-5,
) -> Any:
    require(call.target is torch.nn.functional.instance_norm and type(input) is Rows)
    require(use_input_stats and running_mean is None and running_var is None)
    return _group_norm(call, input, input.value.channels, weight, bias, eps)


def _is_one_sample(value: Value) -> bool:
    """This adds a guard on the batch size, unless that depends on the data."""
    try:
        return bool(value.segment.grid and fake(value.segment.grid[0]) == 1)
    except RuntimeError:
        return False


@dataclass(frozen=True)
class _Filled:
    """A tensor that has a value's rows for some of the samples."""

    value: Value
    samples: frozenset[int]


def filled(before: Any, index: Any, new: Any, dtype: torch.dtype) -> _Filled | Value:
    """What a tensor holds after `tensor[index] = new`, where that writes one sample's rows."""
    mask = row_index(index)
    require(type(mask) is SampleMask and type(new) is Rows and new == Rows(new.value, mask.sample))
    value, batch = new.value, (mask.level.grid or [None])[0]
    require(mask.level is value.level and value.dtype == dtype and type(batch) is int)
    is_continued = type(before) is _Filled and before.value is value
    samples = frozenset([mask.sample, *(before.samples if is_continued else ())])
    return value if samples >= {*range(batch)} else _Filled(value, samples)


# `x / sqrt(mean(x * x) + epsilon)`, with a mean over each row's channels or over each sample's rows.


@dataclass(frozen=True)
class _Spread:
    """That root, or its reciprocal."""

    value: Value
    epsilon: float
    is_reciprocal: bool
    is_of_samples: bool
    is_pooled: bool
    """Whether it has yet to be broadcast from the samples to their rows."""


def _averaged(mean: Value) -> tuple[Value, bool]:
    """The value of which this one is a mean, and whether that is over samples."""
    if mean.kind == "broadcast":
        return _averaged(mean.inputs[0])
    if mean.kind == "global_pool" and mean.fields["pooling"] == "average":
        return mean.inputs[0], True
    if mean.kind != "convolution" or mean.fields["bias"] or mean.fields["geometry"] != "linear":
        raise NotNative
    [input], uniform = mean.inputs, mean.fields["weight"].uniform
    # A mean that has been repeated for every channel is still one.
    if input.channels == 1 and uniform == 1:
        return _averaged(input)
    require(mean.channels == 1 and uniform == 1 / input.channels)
    return input, False


def _uncentred(value: Value, is_of_samples: bool) -> Value | None:
    """The `x` for which a value is `x - mean(x)`."""
    if value.kind != "add" or value.fields["factor"] != -1:
        return None
    try:
        return value.inputs[0] if _averaged(value.inputs[1]) == (value.inputs[0], is_of_samples) else None
    except NotNative:
        return None


def _lower_root(name: str) -> None:
    @lowers(name)
    def root(call: Call, input: Value) -> _Spread:
        require(is_rows(input) and input.kind == "bias" and (input.fields["bias"].uniform or 0) > 0)
        squares, is_of_samples = _averaged(input.inputs[0])
        require(squares.kind == "multiply" and squares.inputs[0] is squares.inputs[1])
        is_pooled = input.level is input.segment.samples and is_of_samples
        return _Spread(
            squares.inputs[0], input.fields["bias"].uniform, name == "rsqrt", is_of_samples, is_pooled
        )


_lower_root("sqrt")
_lower_root("rsqrt")


@lowers("getitem", "index")
def _broadcast_spread(call: Call, input: Any, index: Any) -> _Spread:
    samples = row_index(index)
    require(type(input) is _Spread and input.is_pooled)
    require(is_batch_column(samples) and samples.level is input.value.level)
    return replace(input, is_pooled=False)  # type: ignore[no-any-return]


def _normalised(call: Call, value: Any, spread: Any, is_reciprocal: bool) -> Value:
    require(type(spread) is _Spread and spread.value is value and not spread.is_pooled)
    require(spread.is_reciprocal == is_reciprocal)
    uncentred, fields = _uncentred(value, spread.is_of_samples), {"epsilon": spread.epsilon}
    if spread.is_of_samples:
        return call.add({"group_norm": {"groups": value.channels, **fields}}, uncentred)
    return call.add({"layer_norm" if uncentred else "rms_norm": fields}, uncentred or value)


@lowers("mul", "multiply")
def _multiply_by_spread(call: Call, input: Any, other: Any) -> Value:
    value, spread = (other, input) if type(input) is _Spread else (input, other)
    return _normalised(call, value, spread, is_reciprocal=True)


@lowers("div", "truediv", "true_divide")
def _divide_by_spread(call: Call, input: Any, other: Any) -> Value:
    return _normalised(call, input, other, is_reciprocal=False)
