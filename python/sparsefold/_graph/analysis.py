"""Works out which tensors of a graph the native side can compute.

The walk keeps, for each node, a *form*: what its tensor holds, in native terms. A tensor with no form is
PyTorch's, and may become the input of a segment. The graph is not functional, so two rules handle writes:

- A write in place to a native value that has no views is lowered like any other operation, and later nodes
  are pointed at its result.
- Any other write stays in the graph, and erases the form of every tensor in that memory. Two kinds are
  followed even so: moves of coords, as in `indices[:, 1:] *= 2`, and a loop that fills in each sample's rows.

In training, the writes of batch norms to the model's own buffers are no writes in that sense. See `tracking`.
"""

from __future__ import annotations

import contextlib
import inspect
import json
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from .._torch.operators import split_window
from . import indexing, norms
from .indexing import Columns, parts_of
from .lowering import LOWERINGS, Call, is_rows
from .moves import Moves
from .nodes import (
    MAY_DO_NOTHING,
    expression,
    fake,
    has_effect,
    is_call,
    name_of,
    note_idle_dropout,
    returns_its_operand,
    run_node,
    shape_of,
    storages,
    written,
)
from .segment import FLOATS, Constant, Level, NotNative, Segment, Value, is_lattice, require
from .tracking import Tracking
from .views import picked_columns

SPARSE_LAYERS = {
    f"sparsefold::{name}"
    for name in ("convolve", "pool", "global_pool", "densify", "broadcast", "group_norm")
}
MAKE_SITES = {f"sparsefold::{name}" for name in ("sites", "resample", "union")}
_IN_PLACE_OPERATORS = {f"i{name}": name for name in ("add", "sub", "mul", "truediv")}
# The native layers for these have their values, but at a kink or everywhere they lack torch's gradient.
_OTHER_GRADIENTS = {"detach", "data", "abs", "hardtanh", "relu6", "softmax"}


class Analysis:
    """The forms of a graph's nodes. It drops the nodes that do nothing, and those that repeat a set of sites.

    `weights` has the path in the model of each input that is one of its tensors, and `literals` the value of
    each that the program spells out. With `is_training`, only what has torch's gradient too is native.
    """

    def __init__(
        self,
        graph: Graph,
        weights: dict[Node, str],
        literals: dict[Node, Tensor],
        is_general: bool = False,
        is_training: bool = False,
    ) -> None:
        self.is_training = is_training
        self.tracking = Tracking.of(graph, weights) if is_training else Tracking()
        self.graph, self.weights, self.literals, self.is_general = graph, weights, literals, is_general
        self.order = {node: place for place, node in enumerate(graph.nodes)}
        self.segments: list[Segment] = []
        # The form of each node's result when it is made.
        self.forms: dict[Node, Any] = {}
        # The writes that stay in the graph, with the memory that each changes.
        self.writes: dict[Node, set[Any]] = {}
        # The nodes whose results lie in each memory. The first owns it.
        self.aliases: dict[Any, list[Node]] = defaultdict(list)
        # The level of each node of coords.
        self.levels: dict[Node, Level] = {}

        self._current: dict[Node, Any] = {}
        self._members: dict[Any, Node] = {}
        self._inputs: dict[Node, Value] = {}
        self._constants: dict[Node, frozenset[Node]] = {}
        for node in graph.nodes:
            note_idle_dropout(node)
        self._ever_written = {memory for node in graph.nodes if is_call(node) for memory in written(node)}
        self._copies = [node for node in graph.nodes if _copies_if_it_must(node)]
        for node in [*graph.nodes]:
            self._visit(node)

    def owner(self, node: Node) -> Node:
        """The node whose result this one is a view of, or itself."""
        return (
            self.aliases[min(storages(node), key=id)][0]
            if isinstance(fake(node), Tensor) and storages(node)
            else node
        )

    def cause(self, segment: Segment) -> Node:
        """The operation because of which a segment does not continue an earlier one."""
        features, coords = segment.features, segment.level and segment.level.coords
        if type(self.forms.get(features)) is Value and coords and is_call(coords):
            return self.origin(coords.args[0])  # type: ignore[arg-type]
        return self.origin(features)

    def origin(self, node: Node) -> Node:
        """The write that last changed a tensor, or else the first operation towards it that is not native."""
        while True:
            if writes := [write for write, changed in self.writes.items() if changed & storages(node)]:
                return writes[-1]
            earlier = next(filter(self._is_torchs, node.all_input_nodes), None)
            if earlier is None:
                return node
            node = earlier

    def _is_torchs(self, node: Node) -> bool:
        """Whether PyTorch computes a node's tensor from the input, or writes to it."""
        if not isinstance(fake(node), Tensor) or node in self._constants:
            return False
        return (is_call(node) and node not in self.forms) or any(
            storages(node) & each for each in self.writes.values()
        )

    def writes_to_a_needless_copy(self) -> bool:
        """Whether the graph writes to a copy that torch does not make of a single row."""
        return any(
            not isinstance(shape_of(fake(node))[0], int) and storages(node) & self._ever_written
            for node in self._copies
        )

    def _visit(self, node: Node) -> None:
        name = name_of(node) if is_call(node) else ""
        if name == "_assert_tensor_metadata" or (
            name in MAY_DO_NOTHING and returns_its_operand(node) and not has_effect(node)
        ):
            self._replace(node, node.args[0])
        elif _is_member(node) and (first := self._members.setdefault(node.args, node)) is not node:
            self._replace(node, first)
        elif name in MAKE_SITES:
            level = getattr(self, f"_{name.partition('::')[2]}")(*node.args)
            if level.coords is not None:
                self._replace(node, level.coords)
            else:
                level.coords, level.rows, self.levels[node] = node, shape_of(fake(node))[0], level
                self._note(node, Columns.of(level, len(level.grid or ())))
        elif name and node not in self.tracking.norms and (changed := written(node)):
            self._visit_write(node, name, changed)
        elif self._is_constant(node):
            own = {node} & self.weights.keys()
            self._constants[node] = frozenset(
                own.union(*map(self._constants.__getitem__, node.all_input_nodes))
            )
            self._note(node, None)
        else:
            self._note(node, self._lower(node, name) if name else None)

    def _replace(self, node: Node, equal: Any) -> None:
        node.replace_all_uses_with(equal)
        self.graph.erase_node(node)

    def _note(self, node: Node, form: Any) -> None:
        for memory in storages(node):
            # A tuple hands its memory over to the member that is taken from it.
            if _is_member(node) and self.aliases[memory] == [node.args[0]]:
                self.aliases[memory].clear()
            self.aliases[memory].append(node)
        if type(form) is Columns and self.owner(node) is node:
            form = form.copy()
        if form is not None:
            self.forms[node] = self._current[node] = form

    # Constants.

    def _is_constant(self, node: Node) -> bool:
        result = fake(node)
        if not isinstance(result, Tensor) or storages(node) & self._ever_written:
            return False
        if not all(type(size) is int for size in shape_of(result)):
            return False
        if not is_call(node):
            return node in self.weights or node in self.literals
        name = name_of(node)
        is_pure = not (has_effect(node) or "empty" in name or "::" in name)
        return is_pure and all(input in self._constants for input in node.all_input_nodes)

    def evaluate(self, node: Node, inputs: dict[Node, Any]) -> Any:
        """The value of a constant node, given the graph's inputs."""
        if not is_call(node):
            return self.literals[node] if node in self.literals else inputs[node]
        return run_node(node, lambda input: self.evaluate(input, inputs))

    def _constant(self, node: Node) -> Constant:
        sources = self._constants[node]
        compute = (lambda evaluate: evaluate(node)) if sources else (lambda _: self.evaluate(node, {}))
        return Constant(shape_of(fake(node)), compute, sources, node, elements=node)

    def _layer_name(self, node: Node, default: str) -> str:
        """The path of the module whose weights a node reads."""
        sources = [source for input in node.all_input_nodes for source in self._constants.get(input, ())]
        path = min((self.weights[source] for source in sources), default="")
        return (
            path.partition(".parametrizations.")[0]
            if ".parametrizations." in path
            else path.rpartition(".")[0] or default
        )

    # Operations.

    def form(self, node: Node) -> Any:
        """What a node's tensor holds at this point of the walk."""
        form = self._current.get(node)
        is_lost = any(type(part) is Value and part.segment.is_abandoned for part in parts_of(form))
        return None if is_lost else form

    def _operand(self, node: Node) -> Any:
        """What a lowering gets in place of a node."""
        if node in self._constants:
            return self._constant(node)
        result = fake(node)
        if self.tracking.is_private(node):
            return Constant(
                shape_of(result), lambda evaluate: evaluate(node), frozenset([node]), node, elements=node
            )
        if not isinstance(result, Tensor):
            form, size = self.form(node), expression(result) if isinstance(result, torch.SymInt) else None
            return form or (size if type(size) is int else result if size is not None else node)
        return self.form(node) or self._inputs.get(node) or self._begin(node) or node

    def _begin(self, node: Node) -> Value | None:
        """Makes a tensor the input of a new segment, if it can be one."""
        features = fake(node)
        if features.ndim != 2 or features.dtype not in FLOATS or features.layout != torch.strided:
            return None
        channels = expression(features.shape[1])
        if type(channels) is not int:
            return None
        self._inputs[node] = Segment(node, channels, features.dtype).input
        return self._inputs[node]

    def _lower(self, node: Node, name: str) -> Any:
        """The form of a call's result, if it has one."""
        if name in SPARSE_LAYERS:
            with contextlib.suppress(NotNative):
                return getattr(self, f"_{name.partition('::')[2]}")(node, *node.args)
        result, operand = fake(node), fake(node.args[0]) if node.args else None
        if name not in LOWERINGS or "out" in node.kwargs or not isinstance(result, (Tensor, list, tuple)):
            return None
        if self.is_training and name in _OTHER_GRADIENTS:
            return None
        if isinstance(result, Tensor) and isinstance(operand, Tensor) and result.device != operand.device:
            return None
        call = Call(
            self._layer_name(node, name),
            node.target,
            result,
            operand,
            self.is_general,
            self.segments,
            self.is_training,
        )
        args, kwargs = _plain(map_arg((node.args, node.kwargs), self._operand))
        for lowering in LOWERINGS[name]:
            try:
                inspect.signature(lowering).bind(call, *args, **kwargs)
            except TypeError:
                continue
            with contextlib.suppress(NotNative):
                form = lowering(call, *args, **kwargs)
                if is_rows(form):
                    require(call.result.dtype == form.dtype and shape_of(call.result)[1:] == [form.channels])
                return form
        return None

    def _visit_write(self, node: Node, name: str, changed: set[Any]) -> None:
        name, target = (
            _IN_PLACE_OPERATORS.get(name, name.removesuffix("_")),
            node.args[0] if node.args else None,
        )
        if not (isinstance(target, Node) and isinstance(fake(target), Tensor)):
            return self._keep_write(node, changed)
        owner, is_plain, returns_it = (
            self.owner(target),
            changed == storages(target),
            returns_its_operand(node),
        )
        is_sole = is_plain and self.aliases[min(changed, key=id)] == [target]
        form = after = None
        with contextlib.suppress(NotNative):
            if is_plain and type(self.form(owner)) is Columns:
                after = self._moved_in_place(node, name, target, owner)
            elif is_plain and name in ("setitem", "index_put"):
                after = self._filled(node, target, owner)
            elif is_sole and returns_it and self.form(target) is not None:
                form = self._lower(node, name)
        if returns_it:
            target.replace_all_uses_with(node, lambda user: self.order[user] > self.order[node])
        if form is not None:
            self.aliases[min(changed, key=id)] = []
            return self._note(node, form)

        before = self.form(target)
        self._keep_write(node, changed)
        if after is not None:
            self._current[owner] = after
            if returns_it:
                self._current[node] = after.picked_like(before) if type(after) is Columns else after
        return None

    def _keep_write(self, node: Node, changed: set[Any]) -> None:
        """Leaves a write in the graph, and forgets what its memory held."""
        self.writes[node] = changed
        # Two of the graph's inputs may share memory, though they did not when it was traced.
        if any(not is_call(self.aliases[memory][0]) for memory in changed):
            changed = changed | storages(*(each for each in self.graph.nodes if each.op == "placeholder"))
        for alias in (alias for memory in changed for alias in self.aliases.get(memory, ())):
            self._current.pop(alias, None)
            if (input := self._inputs.pop(alias, None)) and input.level is None:
                input.segment.is_abandoned = True
        self._note(node, None)

    def _filled(self, node: Node, target: Node, owner: Node) -> Any:
        """What a tensor holds after `tensor[mask] = rows`."""
        require(len(node.args) == 3 and not node.kwargs)
        require(
            shape_of(fake(target)) == shape_of(fake(owner)) and (target is owner or target in self.writes)
        )
        index, new = _plain(map_arg(node.args[1:], self._operand))
        form = norms.filled(self.form(owner), index, new, fake(owner).dtype)
        require(shape_of(fake(owner))[1:] == [new.value.channels] and fake(node.args[2]).ndim == 2)
        return form

    def _moved_in_place(self, node: Node, name: str, target: Node, owner: Any) -> Columns:
        """The columns of a tensor of indices after a write to some of them."""
        whole, part = self.form(owner), self.form(target)
        require(type(part) is Columns)
        if name == "setitem":
            picked = picked_columns("getitem", len(part.places), _plain(node.args[1]))
            places = [part.places[at] for at in ([picked] if isinstance(picked, int) else picked)]
            new = map_arg(node.args[2], self._operand)
        else:
            places = part.places
            new = map_arg(node.args[1], self._operand) if name == "copy" else self._lower(node, name)
        columns: Columns = whole.overwritten(places, new)
        return columns

    # Sites.

    def _sites(self, indices: Any, grid: Any, min_rows: Any) -> Level:
        form, grid = self.form(indices), [*map(expression, grid)]
        if type(form) is Columns and form.are_coords():
            level = form.level
            if level.grid is None:
                level.grid = grid
                try:
                    Moves(level)
                except NotNative:
                    level.grid, form = None, None
            if level.grid == grid:
                return level
        if not all(type(part) is Columns for part in parts_of(form)):
            level = Level(grid)
            self._current[indices] = Columns.of(level, len(grid))
            return level
        parts = parts_of(form)
        key = str(grid), *((part.level, part.columns) for part in parts)
        first: Level = parts[0].level
        return first.children.setdefault(key, Level(grid, parts=parts))

    def _level(self, coords: Node, grid: Any) -> Level:
        # Coords that come from outside the graph are those of a key.
        return self.levels.setdefault(coords, Level([*map(expression, grid)], coords=coords))

    def _resample(
        self, source: Any, grid: Any, target_grid: Any, window: Any, kind: Any, min_rows: Any
    ) -> Level:
        parent, extents = self._level(source, grid), [*map(expression, target_grid)]
        fields = _window(window, grid)
        geometry: Any = {kind: {"window": fields}}
        if is_lattice(extents):
            geometry = _on_lattice(kind, fields)
        elif kind == "transposed":
            axes = zip(extents[1:], map(expression, grid[1:]), *fields.values())
            growth = [new - ((n - 1) * s - 2 * p + d * (k - 1) + 1) for new, n, k, s, p, d in axes]
            is_fixed = all(type(each) is int or each.is_Integer for each in growth)
            geometry[kind]["growth"] = [*map(int if is_fixed else str, growth)]
            return parent.children.setdefault(
                json.dumps(geometry), Level(extents, parent, geometry if is_fixed else None)
            )
        return parent.children.setdefault(json.dumps(geometry), Level(extents, parent, geometry))

    def _union(self, parts: Any, grid: Any) -> Level:
        levels = [self._level(part, grid) for part in parts]
        return levels[0].children.setdefault(
            ("union", *levels), Level([*map(expression, grid)], united=levels)
        )

    def features_on(self, features: Node, level: Level) -> Value | None:
        """A tensor as a value on a level, if a segment that has sites already makes it."""
        form: Any = self.form(features) or self._inputs.get(features)
        if is_rows(form) and form.level is level:
            return form  # type: ignore[no-any-return]
        # A stack has no gradient.
        if level.parts and not level.is_merged and not (self.is_training and len(level.parts) > 1):
            with contextlib.suppress(NotNative):
                return indexing.moved("move", form, level)
        return None

    def _enter(self, node: Node, features: Node, coords: Node, grid: Any) -> Value:
        """The value that a sparse layer reads. If no segment has it on these sites, one starts here."""
        level = self._level(coords, grid)
        if value := self.features_on(features, level):
            return value
        value = self.form(features) or self._inputs.get(features)
        if not (value and is_rows(value) and value.level is None):
            with contextlib.suppress(RuntimeError):
                # This adds a guard on the channels of a graph's input, and fails if they depend on the data.
                int(fake(features).shape[1])
            value = self._begin(features)
        if value is None:
            raise NotNative
        segment = value.segment
        segment.level, segment.start, segment.grid = level, node, [*grid]
        self.segments.append(segment)
        return value

    # Sparse layers. Their arguments are the operators'.

    def _resampled(self, source: Node, target: Node) -> Level:
        level = self.levels.get(target)
        if level is None or level.geometry is None or level.parent is not self.levels.get(source):
            raise NotNative
        return level

    def _route(self, node: Node, features: Node, *rulebook: Any) -> tuple[Any, Level, list[Value]]:
        """A layer's geometry and output level, and its input followed by any value whose sites it writes."""
        source, target, grid, _, window, kind = rulebook
        fields, level, parent = _window(window, grid), self.levels.get(target), self._level(source, grid)
        if level is None:
            raise NotNative
        if level.parent is parent and (geometry := _making(level, kind, fields)):
            return geometry, level, [self._enter(node, features, source, grid)]
        # Only the segment that has been on other sites can go there.
        input = (
            self._enter(node, features, source, grid)
            if level is parent
            else self.features_on(features, parent)
        )
        if input is None:
            raise NotNative
        growth = {"growth": [0] * (len(grid) - 1)} if kind == "transposed" else {}
        geometry = {"transposed" if growth else "strided": {"window": fields, **growth}}
        return geometry, level, [input, input if level is parent else _on(input.segment, level)]

    def _are_fixed(self, *parameters: Node | None) -> bool:
        return all(each in self._constants for each in filter(None, parameters))

    def _convolve(
        self,
        node: Node,
        features: Node,
        weight: Node,
        bias: Node | None,
        groups: int,
        inverse: bool,
        *rulebook: Any,
    ) -> Value:
        source, target, grid, _, window, kind = rulebook
        dtypes = {fake(each).dtype for each in filter(None, (features, weight, bias))}
        require(self._are_fixed(weight, bias) and len(dtypes) == 1)
        geometry: Any
        onto: list[Value] = []
        if kind == "submanifold":
            fields = _window(window, grid)
            geometry = {kind: {"kernel": fields["kernel"], "dilation": fields["dilation"]}}
            input = self._enter(node, features, source, grid)
            level = input.level
        elif inverse:
            below = self._resampled(source, target)
            found = self.features_on(features, below)
            # The way back is known only to the segment that came down.
            if found is None or found.segment.level is below:
                raise NotNative
            input, geometry, level = found, "inverse", below.parent
        else:
            geometry, level, (input, *onto) = self._route(node, features, *rulebook)
        name, constant_bias = self._layer_name(node, "convolution"), self._constant(bias) if bias else None
        return input.segment.convolve(
            name, input, geometry, self._constant(weight), constant_bias, *onto, own_level=level
        )

    def _pool(self, node: Node, features: Node, pooling: str, *rulebook: Any) -> Value:
        # Where rows repeat a site, a submanifold layer reads the row itself. No lattice has such rows.
        require(rulebook[-1] == "strided" or is_lattice([*map(expression, rulebook[2])]))
        geometry, level, inputs = self._route(node, features, *rulebook)
        [(kind, fields)] = geometry.items()
        operation = {
            "pooling": pooling,
            "window": fields["window"],
            "sites": fields.get("sites"),
            "transposed": kind == "transposed",
        }
        return inputs[0].segment.add("pool", {"pool": operation}, *inputs, own_level=level)

    def _broadcast(self, node: Node, pooled: Node, coords: Node, grid: Any) -> Value:
        value, level = self.form(pooled), self._level(coords, grid)
        require(is_rows(value) and value.level is value.segment.samples)
        return value.segment.add("broadcast", "broadcast", value, _on(value.segment, level), own_level=level)  # type: ignore[no-any-return]

    def _group_norm(
        self,
        node: Node,
        features: Node,
        weight: Node | None,
        bias: Node | None,
        groups: int,
        epsilon: float,
        *sites: Any,
    ) -> Value:
        require(self._are_fixed(weight, bias))
        input = self._enter(node, features, *sites)
        affine = {role: each and self._constant(each) for role, each in (("weight", weight), ("bias", bias))}
        operation = {"group_norm": {"groups": groups, **affine, "epsilon": epsilon}}
        return input.segment.add(self._layer_name(node, "group_norm"), operation, input)

    def _global_pool(self, node: Node, features: Node, pooling: str, coords: Node, grid: Any) -> Value:
        input = self._enter(node, features, coords, grid)
        operation = {"global_pool": {"pooling": pooling}}
        return input.segment.add("global_pool", operation, input, own_level=input.segment.samples)

    def _densify(self, node: Node, features: Node, channels_first: bool, coords: Node, grid: Any) -> Value:
        input, axes = self._enter(node, features, coords, grid), [[axis] for axis in range(len(grid) + 1)]
        return input.segment.add(
            "dense", {"dense": {"channels_first": channels_first}}, input, dense_axes=axes
        )


def _copies_if_it_must(node: Node) -> bool:
    is_such = is_call(node) and name_of(node) in ("contiguous", "reshape", "flatten") and fake(node).ndim > 0
    return is_such and storages(node) != storages(*node.args[:1])


def _is_member(node: Node) -> bool:
    """Whether a node takes one of the results of an operation that has several."""
    is_item = is_call(node) and name_of(node) == "getitem"
    return is_item and isinstance(fake(node.args[0]), (list, tuple)) and type(node.args[1]) is int


def _window(window: Any, grid: Any) -> dict[str, list[Any]]:
    # The window of a key that came with the input is symbolic, and this adds a guard on it.
    kernel, *others, taps = split_window([int(fake(size)) for size in window], grid)
    offsets = [taps[at : at + len(kernel)] for at in range(0, len(taps), len(kernel))]
    shape: dict[str, list[Any]] = {"offsets": offsets} if offsets else {"kernel": kernel}
    return {**shape, **dict(zip(("stride", "padding", "dilation"), others))}


def _on_lattice(kind: str, window: dict[str, list[Any]]) -> Any:
    """The geometry of a layer that writes what it reaches. By default a strided one floors."""
    axes = len(window["stride"])
    if kind == "transposed":
        return {kind: {"window": window, "growth": [0] * axes}}
    tiling = {
        "kernel": window["stride"],
        "stride": window["stride"],
        "padding": [0] * axes,
        "dilation": [1] * axes,
    }
    sites = "trimmed" if kind == "trimmed" else None if window == tiling else "reached"
    return {"strided": {"window": window, "sites": sites}}


def _making(level: Level, kind: str, window: dict[str, list[Any]]) -> Any:
    """The geometry by which a layer with this window makes a level of its parent, if it does."""
    made = (level.geometry or {}).get(kind)
    if made is None or made["window"] == window:
        return made and level.geometry
    is_floored = kind == "strided" and is_lattice(level.grid) and made["sites"] is None
    return {kind: {"window": window}} if is_floored and made["window"]["stride"] == window["stride"] else None


def _on(segment: Segment, level: Level) -> Value:
    """One of a segment's values on a level. For a union that has none yet, it adds a narrow one."""
    if found := segment.last_on(level):
        return found
    require(level.united)
    parts = [_on(segment, part) for part in level.united]
    first = {"slice": {"start": 0, "channels": 1}}
    parts = [segment.cast(segment.add("slice", first, part, channels=1), parts[0].dtype) for part in parts]
    return segment.add("union", {"union": {"within_first": False}}, *parts, own_level=level)


def _plain(thing: Any) -> Any:
    """Arguments with ordinary lists and dictionaries in place of FX's immutable ones."""
    if isinstance(thing, dict):
        return {key: _plain(item) for key, item in thing.items()}
    if isinstance(thing, list):
        return [*map(_plain, thing)]
    return tuple(map(_plain, thing)) if type(thing) is tuple else thing
