"""The torch operations on indices, and on sets of rows, that the native side has.

Programs move, stack, merge and select rows with several operations on their indices and several on their
features. Each form here is what is known of a tensor part of the way through.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from .lowering import Call, is_rows, lowers, number
from .moves import Moves
from .nodes import shape_of
from .segment import Constant, Level, NotNative, Segment, Value, Write, require
from .views import EVERY_ROW, Channel, picked_columns


class Column(NamedTuple):
    """`coords[:, source] * scale + shift`."""

    source: int
    scale: int = 1
    shift: int = 0


@dataclass(frozen=True)
class Columns:
    """Integers with one row for each site of a level."""

    level: Level
    columns: tuple[Column, ...]
    places: tuple[int, ...]
    """Where each column lies in the tensor that this one was picked from."""
    is_vector: bool = False

    @staticmethod
    def of(level: Level, width: int) -> Columns:
        return Columns(level, tuple(map(Column, range(width))), tuple(range(width)))

    def copy(self, columns: Sequence[Column] | None = None) -> Columns:
        columns = self.columns if columns is None else tuple(columns)
        return Columns(self.level, columns, tuple(range(len(columns))), self.is_vector)

    def are_coords(self) -> bool:
        """Whether these are the level's coords, unchanged."""
        width = len(self.level.grid or self.level.parts[0].columns)
        return not self.is_vector and self.columns == Columns.of(self.level, width).columns

    def picked_like(self, part: Columns) -> Columns:
        """These columns at the places from which another tensor's were picked."""
        return replace(part, columns=tuple(self.columns[at] for at in part.places))

    def overwritten(self, places: Sequence[int], new: Any) -> Columns:
        require(type(new) is Columns and new.level is self.level and len(new.columns) == len(places))
        changes = dict(zip(places, new.columns))
        return replace(self, columns=tuple(changes.get(at, old) for at, old in enumerate(self.columns)))


@dataclass
class Stack:
    """The rows of several `Value`s, or of several `Columns`, one after another."""

    parts: list[Any]


def parts_of(operand: Any) -> list[Any]:
    return operand.parts if type(operand) is Stack else [operand]


def is_batch_column(operand: Any) -> bool:
    return type(operand) is Columns and operand.is_vector and operand.columns == (Column(0),)


def _is_index(operand: Any) -> bool:
    return all(type(part) is Columns for part in parts_of(operand))


def _each(call: Call, operand: Any, change: Any) -> Any:
    require(_is_index(operand) and call.result.dtype in (torch.int32, torch.int64))
    return Stack([*map(change, operand.parts)]) if type(operand) is Stack else change(operand)


def literal(operand: Any) -> Any:
    """Integers that the program spells out, which a tracer may have made a tensor."""
    if not isinstance(operand, Constant):
        return operand
    require(not operand.sources and math.prod(operand.shape) <= 8)
    return operand.compute(None).tolist()  # type: ignore[arg-type]


# Moving and scaling coords.


@lowers("int", "long", "to", "_to_copy", "type", "clone", "contiguous")
def _copy(call: Call, input: Any, *_: Any, **__: Any) -> Any:
    return _each(call, input, Columns.copy)


@lowers("float", "to", "_to_copy", "type")
def _as_features(call: Call, input: Columns, *_: Any, **__: Any) -> Value:
    # Only a file has no torch to do this.
    require(call.is_general and type(input) is Columns and not input.is_vector)
    require(call.result.dtype == torch.float32)
    return _as_floats(call, input)


def _as_floats(call: Call, input: Columns) -> Value:
    require(input.level.grid)
    rows, width = _rows_on(call, input.level), len(input.level.grid or ())
    coords = call.add({"coords": {"dtype": "f32"}}, rows, channels=width, dtype=torch.float32)
    sources, scales, shifts = zip(*input.columns)
    parts = [call.add({"slice": {"start": source, "channels": 1}}, coords, channels=1) for source in sources]
    value = parts[0] if len(parts) == 1 else call.add("concatenate", *parts, channels=len(parts))
    value = call.add({"scale": {"weight": _vector(scales)}}, value)
    return call.add({"bias": {"bias": _vector(shifts)}}, value)


def _vector(numbers: Sequence[int]) -> Constant:
    return Constant([len(numbers)], lambda _: torch.tensor(numbers, device="cpu"))


def _rows_on(call: Call, level: Level) -> Value:
    found = next(filter(None, (segment.last_on(level) for segment in reversed(call.segments))), None)
    if found is None:
        raise NotNative
    return found


def _pick(call: Call, input: Any, name: str, *arguments: Any) -> Any:
    def pick(part: Columns) -> Columns:
        require(not part.is_vector)
        picked = picked_columns(name, len(part.columns), *arguments)
        chosen = [picked] if isinstance(picked, int) else picked
        columns, places = tuple(part.columns[at] for at in chosen), tuple(part.places[at] for at in chosen)
        return Columns(part.level, columns, places, isinstance(picked, int))

    return _each(call, input, pick)


def _lower_picking(name: str) -> None:
    lowers(name)(lambda call, input, *arguments: _pick(call, input, name, *arguments))


for _name in ("getitem", "slice", "select", "narrow"):
    _lower_picking(_name)


@lowers("index")
def _pick_listed(call: Call, input: Any, indices: Sequence[Any]) -> Any:
    require(len(indices) == 2 and indices[0] is None)
    return _pick(call, input, "getitem", (EVERY_ROW, literal(indices[1])))


def _affine(call: Call, input: Any, other: Any, change: Any) -> Any:
    numbers = literal(other)

    def apply(part: Columns) -> Columns:
        each = numbers if isinstance(numbers, list) else [numbers] * len(part.columns)
        require(len(each) == len(part.columns) and all(type(item) is int for item in each))
        require(shape_of(call.result)[1:] == [len(each)] * (not part.is_vector))
        return part.copy([*map(change, part.columns, each)])

    return _each(call, input, apply)


@lowers("mul")
def _scale(call: Call, input: Any, other: Any) -> Any:
    input, other = (input, other) if _is_index(input) else (other, input)
    return _affine(call, input, other, lambda old, by: Column(old.source, old.scale * by, old.shift * by))


def _lower_shift(name: str, combine: Any) -> None:
    def shift(old: Column, by: int) -> Column:
        return old._replace(shift=combine(old.shift, by))

    lowers(name)(lambda call, input, other: _affine(call, input, other, shift))


_lower_shift("add", operator.add)
_lower_shift("sub", operator.sub)


@lowers("cat", "concat", "concatenate")
def _concatenate(call: Call, tensors: Sequence[Any], dim: int = 0, axis: int = 0) -> Any:
    parts = [part for tensor in tensors for part in parts_of(tensor)]
    if (dim or axis) in (0, -2):
        are_features = all(is_rows(part) and part.dtype == call.result.dtype for part in parts)
        require(are_features or all(type(part) is Columns and not part.is_vector for part in parts))
        return Stack(parts)
    require(all(type(part) is Columns and part.level is tensors[0].level for part in tensors))
    return parts[0].copy([column for part in parts for column in part.columns])


def moved(name: str, features: Any, level: Level) -> Value:
    """Features on the levels of a level's parts, as a value on that level."""
    values = parts_of(features)
    require(len(values) == len(level.parts) and all(map(is_rows, values)))
    segment: Segment = values[0].segment
    for value, part in zip(values, level.parts):
        require(value.segment is segment and value.level is part.level)
    # Merged rows have no grid until a layer reads them, and `Analysis` checks it then.
    if not level.is_merged:
        Moves(level)

    def write_layers(write: Write, inputs: list[int]) -> int:
        return Moves(level).write(write, inputs)

    return segment.add(name, write_layers, *values, own_level=level)


# Merging rows that share a site: `unique`, then `index_add_` into zeros.


@dataclass
class Inverse:
    """For each row of a merged level's parts, its row in that level."""

    level: Level


@dataclass
class Zeros:
    pass


@lowers("unique")
def _unique(
    call: Call,
    input: Any,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: Any = None,
) -> list[Any]:
    require(dim == 0 and sorted and return_inverse and _is_index(input))
    level = Level(None, parts=parts_of(input), is_merged=True, rows=shape_of(call.result[0])[0])
    require(not level.parts[0].is_vector)
    return [Columns.of(level, len(level.parts[0].columns)), Inverse(level), None]


@lowers("unique_dim")
def _unique_rows(call: Call, input: Any, dim: int, *flags: bool, **named: bool) -> Any:
    return _unique(call, input, *flags, **named, dim=dim)


@lowers("zeros", "new_zeros")
def _zeros(call: Call, *_: Any, **__: Any) -> Zeros:
    return Zeros()


@lowers("index_add")
def _sum_merged(call: Call, input: Any, dim: int, index: Any, source: Any) -> Value:
    require(type(input) is Zeros and dim == 0 and type(index) is Inverse)
    require(shape_of(call.result)[0] == index.level.rows)
    return moved(call.name, source, index.level)


# Selecting rows by a mask.


@dataclass
class Mask:
    """The rows whose score is above a threshold."""

    score: Value
    threshold: float
    is_vector: bool

    def level(self) -> Level:
        parent = self.score.level
        require(parent and parent.grid and self.is_vector)
        assert parent is not None
        return parent.children.setdefault(
            (self.score, self.threshold), Level(parent.grid, parent, is_pruned=True)
        )


def _lower_comparison(name: str) -> None:
    @lowers(name)
    def compare(call: Call, input: Any, other: Any) -> Mask:
        score = input.value if type(input) is Channel else input
        if type(input) is Columns:
            # Near such a number, float32 holds every integer.
            require(len(input.columns) == 1 and input.columns[0][1:] == (1, 0) and abs(number(other)) < 2**23)
            score = _as_floats(call, input)
        require(is_rows(score) and score.channels == 1)
        # torch rounds the number to the tensor's type.
        threshold = np.float32(torch.tensor(number(other), dtype=score.dtype, device="cpu").item())
        require(np.isfinite(threshold))
        if name in ("lt", "le"):
            score, threshold = call.add({"scale": {"weight": Constant.full(-1, 1)}}, score), -threshold
        if name in ("ge", "le"):
            # A device may flush the float next to zero.
            threshold = min(
                np.nextafter(threshold, np.float32(-np.inf)), threshold - np.finfo(np.float32).tiny
            )
        return Mask(score, float(threshold), call.result.ndim == 1)


for _name in ("gt", "ge", "lt", "le"):
    _lower_comparison(_name)


@lowers("squeeze", "view", "reshape", "flatten")
def _flatten_mask(call: Call, input: Mask, *_: Any, **__: Any) -> Mask:
    require(type(input) is Mask and call.result.ndim == 1)
    return replace(input, is_vector=True)


def row_index(index: Any) -> Any:
    """What picks the rows in `tensor[index]`, where that keeps every column."""
    if isinstance(index, (tuple, list)):
        require(len(index) in (1, 2) and all(rest == EVERY_ROW for rest in index[1:]))
        return index[0]
    return index


@lowers("getitem", "index")
def _select(call: Call, input: Any, index: Any) -> Any:
    mask = row_index(index)
    require(type(mask) is Mask and (is_rows(input) or type(input) is Columns))
    require(input.level is mask.score.level)
    if type(input) is Columns:
        return replace(input.copy(), level=mask.level())
    return call.add({"prune": {"threshold": mask.threshold}}, input, mask.score, own_level=mask.level())


# Giving each row its sample's pooled row.


@lowers("getitem", "index")
def _broadcast(call: Call, pooled: Value, index: Any) -> Value:
    samples = row_index(index)
    require(is_rows(pooled) and pooled.level is pooled.segment.samples)
    require(is_batch_column(samples))
    rows = _rows_on(call, samples.level)
    require(rows.segment is pooled.segment)
    return pooled.segment.add(call.name, "broadcast", pooled, rows, own_level=samples.level)


@lowers("index_select")
def _broadcast_selected(call: Call, pooled: Value, dim: int, index: Any) -> Any:
    require(dim == 0)
    return _broadcast(call, pooled, index)
