"""Moved, stacked and merged sites, as the model file's `move`, `stack` and `union` layers.

A program gives the new grid as numbers. A layer works it out from its input's grid, as `factor * old + term`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from .segment import Level, NotNative, Value, Write, is_lattice, require

if TYPE_CHECKING:
    from .indexing import Column, Columns


class _Extent(NamedTuple):
    factor: int
    term: int


# A part with this extent leaves the grid to the others.
_ONE_CELL = _Extent(0, 1)


class Moves:
    """How a level is made of its parts. It raises `NotNative` unless layers can do that."""

    def __init__(self, level: Level) -> None:
        assert level.grid is not None
        self.level, self.shape, self.parts = level, level.grid[1:], level.parts
        require(
            not any(
                is_lattice(each.grid) for each in (level, *(part.level for part in self.parts)) if each.grid
            )
        )
        for part in self.parts:
            batch, *axes = part.columns
            require(part.level.grid and part.level.grid[0] == level.grid[0] and batch == (0, 1, 0))
            require(axes and all(column.source and abs(column.scale) < 2**15 for column in axes))
            require(all(abs(column.shift) < 2**30 for column in axes))
        self.order = [*range(len(self.parts))]
        # Whether a last move must set the grid.
        self.sets_grid = False
        self.extents = self._merged_extents() if level.is_merged else self._stacked_extents()

    def _exact(self, part: Columns, axis: int) -> _Extent | None:
        """The rule, if any, that makes the new grid's extent of a part's."""
        column, rules = part.columns[1 + axis], []
        assert part.level.grid is not None
        for factor in (abs(column.scale), 1, 0):
            term = self.shape[axis] - factor * part.level.grid[column.source]
            if isinstance(term, int) or term.is_Integer:
                rules.append(_Extent(factor, int(term)))
        return min(rules, key=lambda rule: abs(rule.term), default=None)

    def _stacked_extents(self) -> list[list[_Extent]]:
        """Rows may lie outside a stack's grid, so it is enough that one part gives each axis its extent."""
        extents = [[_ONE_CELL] * len(self.shape) for _ in self.parts]
        for axis in range(len(self.shape)):
            rules = {at: rule for at, part in enumerate(self.parts) if (rule := self._exact(part, axis))}
            require(rules)
            leader = min(rules, key=lambda at: abs(rules[at].term))
            extents[leader][axis] = rules[leader]
        return extents

    def _merged_extents(self) -> list[list[_Extent]]:
        """A union drops the rows outside its grid, which `unique` keeps. So each grid must hold its rows."""
        for part in self.parts:
            require(_is_within_grid(part.level))
            require(all(column.scale > 0 and column.shift >= 0 for column in part.columns))
        extents = [[*map(_tightest, part.columns[1:])] for part in self.parts]
        for at, part in enumerate(self.parts):
            rules = [self._exact(part, axis) for axis in range(len(self.shape))]
            if all(rule and _holds(rule, tightest) for rule, tightest in zip(rules, extents[at])):
                extents[at] = [*filter(None, rules)]
                self.order.insert(0, self.order.pop(at))
                return extents
        if not all(type(extent) is int for extent in self.shape):
            raise NotNative
        self.sets_grid = True
        return extents

    def write(self, write: Write, inputs: list[int]) -> int:
        """Writes the layers for features on the parts, and returns the number of their result."""
        moved = [
            write(_move(self.parts[at].columns[1:], self.extents[at]), [inputs[at]]) for at in self.order
        ]
        if not self.level.is_merged:
            return write("stack", moved) if len(moved) > 1 else moved[0]
        merged = write({"union": {"within_first": not self.sets_grid}}, moved)
        if not self.sets_grid:
            return merged
        unmoved = [(1 + axis, 1, 0) for axis in range(len(self.shape))]
        return write(_move(unmoved, [_Extent(0, extent) for extent in self.shape]), [merged])


def _move(columns: Any, extents: list[_Extent]) -> Any:
    axes = [
        {"from": source - 1, "scale": scale, "shift": shift, "extent": extent}
        for (source, scale, shift), extent in zip(columns, extents)
    ]
    return {"move": {"axes": axes}}


def _tightest(column: Column) -> _Extent:
    """The extent that just holds every cell of the old grid."""
    return _Extent(column.scale, 1 - column.scale + column.shift)


def _holds(rule: _Extent, other: _Extent) -> bool:
    """Whether one rule gives at least as many cells as another, for any old grid."""
    return rule.factor >= other.factor and rule.factor + rule.term >= other.factor + other.term


def _unpruned(level: Level) -> Level:
    while level.is_pruned and level.parent:
        level = level.parent
    return level


def _is_within_grid(level: Level) -> bool:
    """Whether a level's rows are known to lie in its grid, provided that the segment's own do."""
    level = _unpruned(level)
    return not level.parts or (level.is_merged and not Moves(level).sets_grid)


def assumes_rows_within_grid(layer: Value) -> bool:
    """Whether a layer is right only while all the rows of the segment's input lie within the grid."""
    if layer.kind != "group_norm" and not (
        callable(layer.operation) and layer.level and layer.level.is_merged
    ):
        return False
    return any(not _unpruned(input.level).geometry for input in layer.inputs if input.level)
