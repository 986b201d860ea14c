"""Sets of sites and the routes between them, for fronts whose libraries share those through a manager.

Each method works eagerly and under a tracer. A level that a layer made remembers how, and finds its coords
only when they are asked for. So the levels that an optimised model leaves behind cost nothing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import index
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._native import Rulebook, Sites
from . import autograd, layers, operators
from .deferral import at_exit
from .operators import TracedRulebook, is_traced, ops

PerAxis = tuple[int, ...]

# The batch size of a lattice whose samples no layer counts.
ANY_BATCH = 2**31 - 1


class Window(NamedTuple):
    """Output cell `q` reads `q * stride - padding + tap * dilation`."""

    kernel: PerAxis
    stride: PerAxis
    padding: PerAxis
    dilation: PerAxis
    offsets: tuple[int, ...] = ()
    """The taps of one offset after another, if they are not a box. The kernel size is then 1."""

    def flat(self) -> list[int]:
        return [*self.kernel, *self.stride, *self.padding, *self.dilation, *self.offsets]

    def is_centred(self) -> bool:
        """Whether a submanifold layer can have it."""
        axes = zip(self.kernel, self.stride, self.padding, self.dilation)
        return not self.offsets and all(s == 1 and p == k // 2 * d for k, s, p, d in axes)


def tiling(size: PerAxis) -> Window:
    """The window in which each cell is read by exactly one output cell."""
    return Window(size, size, (0,) * len(size), (1,) * len(size))


def count_samples(coords: Tensor) -> int:
    """One more than the largest batch index. It waits for the device."""
    samples = coords[:, 0]
    if is_traced() or not len(samples):
        samples = torch.nn.functional.pad(samples, (0, 1))
    count: Any = samples.max().item() + 1
    if is_traced():
        torch._check(count > 0)
    elif count < 1:
        raise ValueError(f"the largest batch index is {count - 1}; they must count from zero")
    return count  # type: ignore[no-any-return]


# `index` makes a traced graph assume the present value.


def _gcd(first: PerAxis, second: PerAxis) -> PerAxis:
    return tuple([math.gcd(index(a), index(b)) for a, b in zip(first, second)])


def _quotient(first: PerAxis, second: PerAxis) -> PerAxis:
    return tuple([index(a) // index(b) for a, b in zip(first, second)])


def product(first: PerAxis, second: PerAxis) -> PerAxis:
    return tuple([index(a) * index(b) for a, b in zip(first, second)])


class Level:
    """One set of sites. `grid` is the batch size and then the spatial shape, or zeros for a lattice.

    Some libraries count positions in the input's cells on every level. Dividing those by `unit` gives the
    coords, whose neighbours then lie side by side, where they are found fastest.
    """

    def __init__(self, coords: Tensor | None, grid: list[int], unit: PerAxis | None = None) -> None:
        self.grid, self.unit = grid, unit or (1,) * (len(grid) - 1)
        # An extent may be symbolic. Not every version of Dynamo can trace `bool` of that, but all can branch.
        self._coords, self._is_lattice = coords, True if grid[1] == 0 else False  # noqa: SIM210
        # The operation that makes it, that one's window or device, and the levels that it reads.
        self._origin: tuple[str, Any, tuple[Level, ...]] | None = None
        self._sites: Sites | None = None
        self._traced: Tensor | None = None
        # Only eager calls use these two. Neither leads back here, so an unused level is freed at once.
        self._rulebooks: dict[Any, Rulebook] = {}
        self._refined: dict[PerAxis, Level] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(Level(self.stored_coords(), self.grid, self.unit))

    # The coords, in their three forms.

    def sites(self) -> Sites:
        if self._sites is None:
            if self._coords is not None:
                self._sites = Sites.of(self._coords, self.grid[1:], self.grid[0], None)
            else:
                self._sites = self._derive_eagerly()
                self._coords = self._sites.indices
        return self._sites

    def _derive_eagerly(self) -> Sites:
        if self._traced is not None:
            return Sites.of(self._traced, self.grid[1:], self.grid[0], None)
        assert self._origin is not None
        kind, window, parents = self._origin
        if kind == "samples":
            return Sites.of(_numbered(self.grid, window), self.grid[1:], self.grid[0], None)
        if kind == "union":
            return Sites.union(*[parent.sites() for parent in parents])
        if kind == "transposed":
            return Rulebook.transposed(parents[0].sites(), window, self.grid[1:]).output
        rulebook = Rulebook.strided(parents[0].sites(), window, kind == "trimmed")
        parents[0]._rulebooks[window, "strided", rulebook.output] = rulebook
        return rulebook.output

    def traced(self) -> Tensor:
        """The tensor by which operators know it."""
        if self._traced is None:
            self._trace(self._coords is None)
        return self._traced  # type: ignore[return-value]

    def _traced_grid(self) -> list[int]:
        """A tracer would take the zeros of a lattice for sizes that may vary."""
        return [self.grid[0], *[0] * len(self.unit)] if self._is_lattice else self.grid

    def _traced_sites(self) -> tuple[Tensor, list[int]]:
        return self.traced(), self._traced_grid()

    def retrace(self) -> Level:
        """Under a tracer, makes it of its parents again, so that a graph does not depend on earlier calls."""
        if self._traced is None and self._origin is not None and is_traced():
            self._trace(True)
        return self

    def _trace(self, derives: bool) -> None:
        if derives:
            assert self._origin is not None
            kind, window, parents = self._origin
            sources = [parent.traced() for parent in parents]
            if kind == "samples":
                self._traced = ops.sites(_numbered(self.grid, window), self._traced_grid(), 0)
            elif kind == "union":
                self._traced = ops.union(sources, self._traced_grid())
            else:
                self._traced = ops.resample(
                    sources[0], parents[0]._traced_grid(), self._traced_grid(), window.flat(), kind, 1
                )
        else:
            self._traced = ops.sites(self._coords, self._traced_grid(), 0)
        at_exit(self._forget_trace)

    def _forget_trace(self) -> None:
        self._traced = None

    def coords(self) -> Tensor:
        """Nothing may write to them."""
        return self.traced() if is_traced() else self.stored_coords()

    def stored_coords(self) -> Tensor:
        """The same, and always one tensor if it was given or has been found."""
        if self._coords is not None:
            return self._coords
        return self.traced() if is_traced() else self.sites().indices

    def positions(self) -> Tensor:
        """A new tensor of the coords times the unit."""
        return _scaled(self.coords(), self.unit)

    # Other levels.

    def _derived(
        self, kind: str, window: Any, parents: Sequence[Level], grid: list[int], unit: PerAxis
    ) -> Level:
        level = Level(None, grid, unit)
        level._origin = kind, window, tuple(parents)
        return level

    def resampled(self, kind: str, window: Window, shape: Sequence[int] | None = None) -> Level:
        """The cells that a `strided`, `trimmed` or `transposed` layer reaches, within `shape` in a grid."""
        return self._derived(
            kind, window, [self], self.grid if shape is None else [self.grid[0], *shape], self.unit
        )

    def distinct(self) -> Level:
        """The first row at each site of a lattice."""
        level = self.resampled("strided", tiling((1,) * len(self.unit)))
        if not is_traced():
            level.sites()
            level._origin = None
        return level

    def samples(self, device: torch.device) -> Level:
        """One row for each sample, at the origin."""
        return self._derived("samples", device, [], self.grid, (1,) * len(self.unit))

    def within(self, grid: list[int]) -> Level:
        """The same rows in another grid, or on a lattice."""
        return self if grid == self.grid else Level(self.coords(), grid, self.unit)

    def counted(self) -> Level:
        """The same rows with their true batch size."""
        if self.grid[0] == ANY_BATCH:
            return Level(self.coords(), [count_samples(self.coords()), *self.grid[1:]], self.unit)
        return self

    def refined(self, divisor: PerAxis) -> Level:
        """The same rows of a lattice, in a unit that divides `divisor`."""
        unit = _gcd(self.unit, divisor)
        if unit == self.unit:
            return self
        known = {} if is_traced() else self._refined
        if unit not in known:
            known[unit] = Level(_scaled(self.coords(), _quotient(self.unit, unit)), self.grid, unit)
        return known[unit]

    def floored(self, spacing: PerAxis) -> Level:
        """The positions rounded down to multiples of `spacing`."""
        fine = self.refined(spacing)
        return self._derived("strided", tiling(_quotient(spacing, fine.unit)), [fine], self.grid, spacing)

    # In the next three, the window's padding and dilation count positions, and its stride plays no part.

    def expanded(self, window: Window, spacing: PerAxis) -> Level:
        """The multiples of `spacing` that read any row."""
        fine = self.refined(_gcd(spacing, window.dilation))
        return self._derived("strided", _in_cells(window, fine.unit, spacing), [fine], self.grid, spacing)

    def generated(self, window: Window) -> Level:
        """The positions that any row would read."""
        unit = _gcd(self.unit, window.dilation)
        return self._derived("transposed", _in_cells(window, unit, self.unit), [self], self.grid, unit)

    def route(self, target: Level, window: Window, is_transposed: bool = False) -> Route:
        """Each position of `target` reads those around it. If transposed, each of these writes to those."""
        fine, coarse = (target, self) if is_transposed else (self, target)
        fine = fine.refined(_gcd(coarse.unit, window.dilation))
        window = _in_cells(window, fine.unit, coarse.unit)
        return Route(coarse, fine, window, True) if is_transposed else Route(fine, coarse, window)

    def onto(self, target: Level) -> Route:
        """Each row of `target` reads the first row at its own position."""
        ones = (1,) * len(self.unit)
        return self.route(target, Window(ones, ones, (0,) * len(ones), self.unit))

    def locate(self, queries: Level) -> Tensor:
        """For each row of `queries`, the first row at its position, or -1."""
        own, queries = self.refined(queries.unit), queries.refined(self.unit)
        if is_traced():
            return ops.locate(*own._traced_sites(), *queries._traced_sites())  # type: ignore[no-any-return]
        return own.sites().locate(queries.sites())

    # Operations on samples.

    def global_pool(self, features: Tensor, pooling: str) -> Tensor:
        if is_traced():
            return ops.global_pool(features, pooling, *self._traced_sites())  # type: ignore[no-any-return]
        return layers.GlobalPool(pooling, self.sites())(features)

    def broadcast(self, pooled: Tensor) -> Tensor:
        if is_traced():
            return ops.broadcast(pooled, *self._traced_sites())  # type: ignore[no-any-return]
        return layers.Broadcast(self.sites())(pooled)

    def group_norm(
        self, features: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int, epsilon: float
    ) -> Tensor:
        """Standardises each group of channels over each sample's rows."""
        if is_traced():
            return ops.group_norm(features, weight, bias, groups, epsilon, *self._traced_sites())  # type: ignore[no-any-return]
        return layers.group_norm(features, weight, bias, groups, epsilon, self.sites())

    def densify(self, features: Tensor) -> Tensor:
        """`[batch, *grid, channels]`."""
        if is_traced():
            return ops.densify(features, False, *self._traced_sites())  # type: ignore[no-any-return]
        return layers.Densify(False, self.sites())(features)


def union(parts: Sequence[Level]) -> Level:
    """The positions of any of some levels on a lattice, in the order of their first rows."""
    unit = parts[0].unit
    batch: Any = parts[0].grid[0]
    for part in parts[1:]:
        unit = _gcd(unit, part.unit)
        batch = batch if part.grid is parts[0].grid else torch.sym_max(batch, part.grid[0])
    grid = parts[0].grid if all(part.grid is parts[0].grid for part in parts) else [batch, *parts[0].grid[1:]]
    return parts[0]._derived("union", None, [part.refined(unit) for part in parts], grid, unit)


def _numbered(grid: list[int], device: torch.device) -> Tensor:
    samples = torch.arange(grid[0], dtype=torch.int32, device=device)
    return torch.nn.functional.pad(samples[:, None], (0, len(grid) - 1))


def _scaled(coords: Tensor, factors: PerAxis) -> Tensor:
    return coords.clone() if max(factors) == 1 else coords * coords.new_tensor([1, *factors])


def _in_cells(window: Window, fine: PerAxis, coarse: PerAxis) -> Window:
    """A window over positions, as one between levels that have these units."""
    padding, dilation = _quotient(window.padding, fine), _quotient(window.dilation, fine)
    return Window(window.kernel, _quotient(coarse, fine), padding, dilation, window.offsets)


class Route:
    """The rows that a layer joins. The window counts the levels' cells."""

    def __init__(self, source: Level, target: Level, window: Window, is_transposed: bool = False) -> None:
        self.source, self.target, self.window = source, target, window
        is_submanifold = source is target and window.is_centred()
        self.kind = "transposed" if is_transposed else "submanifold" if is_submanifold else "strided"
        self._rulebook: Rulebook | None = None

    def rulebook(self) -> Rulebook:
        """The finer level keeps it, for the other routes that join the same rows either way."""
        if self._rulebook is None:
            fine, coarse = (
                (self.target, self.source) if self.kind == "transposed" else (self.source, self.target)
            )
            key = self.window, self.kind, coarse.sites()
            self._rulebook = fine._rulebooks.get(key) or fine._rulebooks.setdefault(key, self._build())
        return self._rulebook

    def _build(self) -> Rulebook:
        if self.kind == "transposed":
            return Route(self.target, self.source, self.window).rulebook().inverse()
        if self.kind == "submanifold":
            return Rulebook.submanifold(self.source.sites(), self.window)
        return Rulebook.onto(self.source.sites(), self.target.sites(), self.window, False)

    def _traced(self) -> TracedRulebook:
        source, target = self.source, self.target
        return TracedRulebook(
            source.traced(),
            target.traced(),
            source._traced_grid(),
            target._traced_grid(),
            self.window.flat(),
            self.kind,
        )

    def convolve(
        self,
        features: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        groups: int = 1,
        layout: str = "outputs_first",
    ) -> Tensor:
        """`layout` is `outputs_first`, `offsets_first` or `column_major_offsets_first`."""
        if not is_traced():
            return autograd.convolve(
                self._rulebook or self.rulebook(), features, weight, bias, groups, None, layout
            )
        # A graph has one layout, so that `optimize` finds the weight as a constant.
        kernel = (weight.shape[0],) if self.window.offsets else self.window.kernel
        weight = autograd.outputs_first(weight, kernel, layout)
        return operators.convolve(self._traced(), False, features, weight, bias, groups)

    def pool(self, features: Tensor, pooling: str) -> Tensor:
        if is_traced():
            return ops.pool(features, pooling, *self._traced())  # type: ignore[no-any-return]
        return layers.Pool(pooling, self.rulebook())(features)

    def column_major_table(self) -> Tensor:
        """For each offset and output row, the input row or -1. In a box, the first axis varies fastest."""
        table, kernel = self.rulebook().table(), self.window.kernel
        if self.window.offsets:
            return table
        return torch.unflatten(table, 0, kernel).permute(*range(len(kernel))[::-1], -1).flatten(0, -2)
