"""Other shapes of native values: slices and groups of channels, and reshaped dense results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .lowering import Call, is_rows, lowers
from .nodes import expression, shape_of
from .segment import Constant, Value, require

RESHAPES = "view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"
EVERY_ROW = slice(None)


@lowers("detach", "data", "alias")
def _same(call: Call, input: Any) -> Any:
    require(not isinstance(input, Constant))
    return input


# Slices of channels.


def picked_columns(name: str, width: int, *arguments: Any) -> list[int] | int:
    """The columns of a matrix that `getitem`, `slice`, `select` or `narrow` picks, with all their rows."""
    index: Any
    if name == "getitem":
        require(isinstance(arguments[0], tuple) and len(arguments[0]) == 2)
        rows, index = arguments[0]
        require(rows is Ellipsis or rows == EVERY_ROW)
    elif name == "slice" and arguments[0] == 0:
        # ATen spells `[:]` with the largest integer as its end.
        require(not arguments[1] and arguments[2] == 2**63 - 1 and arguments[3:] in ((), (1,)))
        index = EVERY_ROW
    else:
        axis, first, *rest = arguments
        require(axis in (1, -1))
        index = first if name == "select" else slice(first, *rest or [None])
        if name == "narrow":
            require(type(first) is int and first >= 0)
            index = slice(first, first + rest[0])
    if isinstance(index, slice):
        require(all(end is None or type(end) is int for end in (index.start, index.stop, index.step)))
        return [*range(width)[index]]
    require(all(type(each) is int for each in (index if isinstance(index, list) else [index])))
    return [each % width for each in index] if isinstance(index, list) else int(index % width)


@dataclass
class Channel:
    """A value of one channel, without that axis."""

    value: Value


def _slice(call: Call, input: Value, start: int, channels: int) -> Value:
    if channels == input.channels:
        return input
    return call.add({"slice": {"start": start, "channels": channels}}, input, channels=channels)


def _lower_slicing(name: str) -> None:
    @lowers(name)
    def slicing(call: Call, input: Value, *arguments: Any) -> Any:
        require(is_rows(input))
        columns = picked_columns(name, input.channels, *arguments)
        if isinstance(columns, int):
            return Channel(_slice(call, input, columns, 1))
        require(columns and columns == [*range(columns[0], columns[0] + len(columns))])
        return _slice(call, input, columns[0], len(columns))


for _name in ("getitem", "slice", "select", "narrow"):
    _lower_slicing(_name)


@lowers("getitem")
def _pick_channel_with_its_axis(call: Call, input: Value, index: Any) -> Value:
    require(is_rows(input) and isinstance(index, tuple) and index[2:] == (None,))
    column = picked_columns("getitem", input.channels, index[:2])
    require(isinstance(column, int))
    return _slice(call, input, column, 1)  # type: ignore[arg-type]


@lowers("split", "split_with_sizes", "chunk")
def _split(call: Call, input: Value, sizes: Any, dim: int = 0) -> list[Value]:
    require(is_rows(input) and dim in (1, -1))
    widths = [int(part.shape[1]) for part in call.result]
    require(all(widths))
    return [_slice(call, input, sum(widths[:at]), width) for at, width in enumerate(widths)]


@lowers("getitem")
def _member(call: Call, results: Any, index: int) -> Any:
    require(isinstance(results, list) and type(index) is int)
    return results[index]


@lowers(*RESHAPES)
def _drop_channel_axis(call: Call, input: Value, *_: Any, **__: Any) -> Channel:
    require(is_rows(input) and input.channels == 1 and call.result.ndim == 1)
    return Channel(input)


@lowers(*RESHAPES, "getitem")
def _restore_channel_axis(call: Call, input: Channel, *arguments: Any, **_: Any) -> Value:
    require(type(input) is Channel and only_adds_or_drops_axes(arguments))
    require(shape_of(call.result) == [*shape_of(call.operand), 1])
    return input.value


@lowers("sigmoid")
def _channel_sigmoid(call: Call, input: Channel) -> Channel:
    require(type(input) is Channel)
    return Channel(call.add("sigmoid", input.value))


def only_adds_or_drops_axes(arguments: Sequence[Any]) -> bool:
    """Whether a reshape's sizes, or an index, hold nothing that could reorder elements."""
    items = [item for each in arguments for item in (each if isinstance(each, tuple) else [each])]
    return all(item is None or item is Ellipsis or item == EVERY_ROW or _is_size(item) for item in items)


def _is_size(item: Any) -> bool:
    return isinstance(item, (int, torch.SymInt)) or (isinstance(item, list) and all(map(_is_size, item)))


# Sums and means over the channels, or over groups of them.


@dataclass
class Grouped:
    """A value viewed as `[rows, groups, channels of a group]`."""

    value: Value
    groups: int


@lowers("view", "reshape", "unflatten")
def _group(call: Call, input: Value, *_: Any) -> Grouped:
    shape = shape_of(call.result)
    require(is_rows(input) and len(shape) == 3 and shape[0] == shape_of(call.operand)[0])
    require(type(shape[1]) is int and call.result.dtype == input.dtype)
    return Grouped(input, shape[1])


def _lower_reduction(name: str) -> None:
    def reduced(call: Call, value: Value, groups: int) -> Value:
        size = value.channels // groups
        weight = Constant.full(1 if name == "sum" else 1 / size, groups, size)
        value = value.segment.cast(value, call.result.dtype)
        return value.segment.convolve(call.name, value, "linear", weight, None)

    @lowers(name)
    def of_groups(call: Call, input: Grouped, dim: Any) -> Value:
        require(type(input) is Grouped and _is_last_axis(dim, 3))
        return reduced(call, input.value, input.groups)

    @lowers(name)
    def of_channels(call: Call, input: Value, dim: Any, keepdim: bool = False) -> Value | Channel:
        require(is_rows(input) and _is_last_axis(dim, 2))
        return reduced(call, input, 1) if keepdim else Channel(reduced(call, input, 1))


def _is_last_axis(dim: Any, axes: int) -> bool:
    return ([*dim] if isinstance(dim, (list, tuple)) else [dim]) in ([-1], [axes - 1])


for _name in ("sum", "mean"):
    _lower_reduction(_name)


# Dense results.


def _with_axes(call: Call, input: Value, axes: list[list[int]]) -> Value:
    fields = {"channels_first": input.operation["dense"]["channels_first"], "axes": axes}
    return call.add({"dense": fields}, input.inputs[0], dense_axes=axes)


def _dense_axes(input: Any) -> list[list[int]]:
    require(type(input) is Value and input.dense_axes)
    return [*input.dense_axes]


@lowers("permute")
def _permute_dense(call: Call, input: Value, *dims: Any) -> Value:
    axes = _dense_axes(input)
    return _with_axes(call, input, [axes[at] for at in (dims if type(dims[0]) is int else dims[0])])


@lowers("transpose")
def _transpose_dense(call: Call, input: Value, dim0: int, dim1: int) -> Value:
    axes = _dense_axes(input)
    axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return _with_axes(call, input, axes)


@lowers("contiguous")
def _copy_dense(call: Call, input: Value) -> Value:
    return _with_axes(call, input, _dense_axes(input))


@lowers("view", "reshape", "flatten", "squeeze")
def _join_dense_axes(call: Call, input: Value, *_: Any, **__: Any) -> Value:
    """An axis of size one that could join either neighbour joins the one before it."""
    axes, before, after = _dense_axes(input), shape_of(call.operand), shape_of(call.result)
    require(call.result.dtype == input.dtype)
    joined, start = [], 0
    for place, size in enumerate(after):
        ends = range(len(before) - (len(after) - place - 1), start, -1)
        end = next((end for end in ends if expression(math.prod(before[start:end])) == size), 0)
        require(end)
        joined.append([axis for group in axes[start:end] for axis in group])
        start = end
    require(start == len(before))
    return _with_axes(call, input, joined)
