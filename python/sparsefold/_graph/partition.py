"""Rewrites a graph as native segments, with the other operations between them.

One pass from the outputs back to the inputs finds the nodes that are needed. A needed node is *served* by a
segment if that can make its tensor, and otherwise stays in PyTorch and needs its own inputs.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from .analysis import MAKE_SITES, SPARSE_LAYERS, Analysis
from .grids import GridArithmetic, is_on_host
from .indexing import Columns
from .nodes import (
    ASSERTIONS,
    Refusal,
    describe,
    expression,
    fake,
    has_effect,
    holds_from,
    is_call,
    name_of,
    storages,
    tensors_in,
)
from .segment import Level, Segment, Value

_DEFER = "sparsefold::defer"
_ALWAYS = object()


class Partition:
    """The segments of a graph, and the graph that calls them.

    `forward(call, inputs)` gives the original's results. It runs segment `n` as
    `call.run_segment(n, features, coords, grid)`, which returns each output's features and indices. After the
    last segment, and before it does anything that cannot be undone, it invokes `call.commit()`.
    """

    def __init__(self, module: GraphModule, analysis: Analysis, shares_rulebooks: bool) -> None:
        self.analysis = analysis
        self.nodes: list[Node] = [*analysis.graph.nodes]
        self.shares_rulebooks = shares_rulebooks
        # The graph was traced on the assumption that every level has rows. A norm in training needs two.
        self.least_rows = 2 if analysis.is_training or analysis.writes_to_a_needless_copy() else 1
        # The norms that must run in PyTorch, because no segment would move their running statistics.
        self._stranded: set[Node] = set()
        self._choose()
        if not shares_rulebooks and (
            self.splits() or any(self._has_outside_sites(each) for each in self.outputs)
        ):
            self.shares_rulebooks = True
            self._choose()
        if not self.outputs:
            raise Refusal(
                "none of its sparse layers needs a rulebook and has fixed weights of the features' type"
            )
        self.segments = [segment for segment in analysis.segments if segment in self.outputs]
        self.commit = self._first_irreversible()
        self._arithmetic = GridArithmetic(
            [node for node in self.nodes if node in self.in_torch], self.deferred
        )
        self._late_coords = self._coords_that_can_wait()
        self.copies_coords_late = False
        self.forward: Callable[..., Any] = GraphModule(module, self._rewrite()).forward

    @staticmethod
    def _has_outside_sites(segment: Segment) -> bool:
        return not (segment.level and segment.level.coords and is_call(segment.level.coords))

    # Choosing.

    def _choose(self) -> None:
        # A segment reports an empty level itself. Other assertions that there are rows must stay.
        least = self.least_rows
        assertions = {node: rows for node in self.nodes if (rows := _asserts_rows(node, least)) is not None}
        self._demand(set(assertions))
        built = {layer.level for each, outputs in self.outputs.items() for layer in each.needed(outputs)}
        known = {_ALWAYS, *(level.rows for level in built if level)}
        self._demand({node for node, symbol in assertions.items() if symbol in known})
        native = {layer for each, outputs in self.outputs.items() for layer in each.needed(outputs)}
        norms, forms = self.analysis.tracking.norms, self.analysis.forms
        if stranded := {
            node for node in norms if node not in self.in_torch and forms.get(node) not in native
        }:
            self._stranded |= stranded
            self._choose()

    def _demand(self, dropped: set[Node]) -> None:
        analysis = self.analysis
        self.in_torch: set[Node] = set()
        self.deferred: set[Node] = set()
        # For each served node, a value with its features or, if it is one of integers, its indices.
        self.served: dict[Node, Value] = {}
        self.outputs: dict[Segment, list[Value]] = {}
        first_use: dict[Node, int] = {}
        wanted_later: set[Node] = set()
        read: set[Any] = set()
        starts = {segment.start: segment for segment in analysis.segments}
        written = set().union(*analysis.writes.values())

        def need(place: int, *nodes: Any) -> None:
            for node in nodes:
                if isinstance(node, Node):
                    first_use[node] = min(place, first_use.get(node, place))
                    read.update(storages(node))

        for node in reversed(self.nodes):
            place, name = analysis.order[node], name_of(node) if is_call(node) else ""
            if name == _DEFER or (
                node in wanted_later and node not in first_use and self._can_wait(node, written)
            ):
                self.deferred.add(node)
                wanted_later.update(node.all_input_nodes)
            else:
                if node in wanted_later:
                    need(len(analysis.order), node)
                if node in first_use and (value := self._server(node, first_use[node])):
                    self.served[node] = value
                    outputs = self.outputs.setdefault(value.segment, [])
                    outputs += [] if value in outputs else [value]
                elif node in first_use or (node not in dropped and self._must_run(node, read)):
                    self.in_torch.add(node)
                    need(place, *node.all_input_nodes)
            if (segment := starts.get(node)) and segment in self.outputs:
                need(place, *segment.operands())

    def _can_wait(self, node: Node, written: set[Any]) -> bool:
        """Whether a node of a rulebook can be computed later, from coords that nothing changes."""
        name = name_of(node) if is_call(node) else ""
        is_copy = name == "clone" and node.args[0] in self.analysis.levels and not storages(node) & written
        return is_copy or name == "sparsefold::resample"

    def _must_run(self, node: Node, read: set[Any]) -> bool:
        if not is_call(node):
            return node.op == "output"
        if node in self._stranded:
            return True
        if changed := self.analysis.writes.get(node):
            return bool(changed & read) or self._is_irreversible(node)
        name = name_of(node)
        is_foreign = "::" in name and not name.startswith("sparsefold::")
        return name in ASSERTIONS or name == "_set_grad_enabled" or is_foreign or has_effect(node)

    def _is_irreversible(self, node: Node) -> bool:
        changed = self.analysis.writes.get(node, ())
        return has_effect(node) or any(not is_call(self.analysis.aliases[memory][0]) for memory in changed)

    def _server(self, node: Node, first_use: int) -> Value | None:
        """The value from which a segment can give a node's tensor in time."""
        analysis, result = self.analysis, fake(node)
        form, value = analysis.forms.get(node), None
        # A view is free in PyTorch, and must share its owner's memory.
        if not isinstance(result, Tensor) or analysis.owner(node) is not node:
            return None
        if type(form) is Value and form.inputs and form.level and form.level.grid is not None:
            value = form if expression(result.stride(-1)) == 1 or form.channels == 1 else None
        elif type(form) is Columns and form.are_coords() and result.dtype == torch.int32:
            value = self._rows_on(form.level, node)
        if value is None or value.segment.start is None or analysis.order[value.segment.start] >= first_use:
            return None
        # What comes before a segment's first sparse layer is served only if the segment runs anyway.
        is_live = value.segment in self.outputs or analysis.order[node] >= analysis.order[value.segment.start]
        return value if is_live else None

    def _rows_on(self, level: Level, node: Node) -> Value | None:
        # A shared rulebook has its own coords, and only the operator ties them to it.
        if (
            level.grid is None
            or name_of(node) == "sparsefold::sites"
            or (self.shares_rulebooks and (level.geometry or level.united))
        ):
            return None
        for segment, outputs in self.outputs.items():
            if segment.level is not level:
                # A value that is computed anyway costs only its copy, and the last leaves the others to fuse.
                values = (*outputs, *reversed(segment.needed(outputs)))
                if found := next(
                    (each for each in values if each.level is level and not each.dense_axes), None
                ):
                    return found
        return None

    def _first_irreversible(self) -> Node:
        """The node before which the call commits itself. Until then it can be abandoned."""
        order = self.analysis.order
        self.last_native = max(
            (*self.served, *(each.start for each in self.segments if each.start)), key=order.__getitem__
        )
        for node in self.nodes:
            if node in self.in_torch and is_call(node) and self._is_irreversible(node):
                if order[node] < order[self.last_native]:
                    what = "changes an argument or a tensor of its own in place"
                    what = "draws random numbers or has other effects" if has_effect(node) else what
                    raise Refusal(f"it {what} before its last sparse layer, in {describe(node)}")
                return node
        return self.nodes[-1]

    def _coords_that_can_wait(self) -> Node | None:
        """The first segment's coords, if it can read the indices themselves and no operation needs them."""
        first, analysis = self.segments[0], self.analysis
        coords: Node = first.operands()[1]
        # A backward pass reads the coords long after the call.
        if self.shares_rulebooks or analysis.is_training or name_of(coords) != "sparsefold::sites":
            return None
        is_written = any(changed & storages(coords.args[0]) for changed in analysis.writes.values())
        return None if is_written or self.in_torch & coords.users.keys() else coords

    # Rewriting.

    def _rewrite(self) -> Graph:
        graph = Graph()
        call, inputs = graph.placeholder("call"), graph.placeholder("inputs")
        copies: dict[Any, Any] = {}
        placeholders = [node for node in self.nodes if node.op == "placeholder"]
        starts = {segment.start: number for number, segment in enumerate(self.segments)}
        arithmetic = self._arithmetic
        if arithmetic.nodes:
            arrays = [
                graph.call_function(operator.getitem, (inputs, placeholders.index(node)))
                for node in arithmetic.arrays
            ]
            sizes = graph.call_function(arithmetic.function(), tuple(arrays))
            copies.update(
                {
                    node: graph.call_function(operator.getitem, (sizes, at))
                    for at, node in enumerate(arithmetic.sizes)
                }
            )
        for node in self.nodes:
            if node in starts:
                self._call_segment(graph, call, starts[node], copies)
            if node is self.commit:
                graph.call_method("commit", (call,))
            if node.op == "output":
                self._defer(graph, copies)
            if node not in self.in_torch or node in arithmetic.nodes or node is self._late_coords:
                continue
            if node.op == "placeholder":
                copies[node] = graph.call_function(operator.getitem, (inputs, placeholders.index(node)))
            elif is_call(node) and name_of(node) == "sparsefold::sites":
                # This is the operator's kernel, without the dispatcher.
                layout: dict[str, Any] = {"memory_format": torch.contiguous_format}
                copies[node] = graph.call_method("clone", (copies[node.args[0]],), layout)
            else:
                copies[node] = graph.node_copy(node, copies.__getitem__)
        return graph

    def _call_segment(self, graph: Graph, call: Node, number: int, copies: dict[Any, Any]) -> None:
        segment = self.segments[number]
        late = self._late_coords
        if late:
            copies[late] = copies[late.args[0]]
        features, coords, *grid = (copies[x] if isinstance(x, Node) else x for x in segment.operands())
        results = graph.call_method("run_segment", (call, number, features, coords, grid))
        if late and self.deferred & late.users.keys():
            copies[late], self.copies_coords_late = graph.call_method("private_coords", (call, coords)), True
        given: set[Any] = set()
        for node, value in self.served.items():
            if value.segment is segment:
                is_index = not fake(node).is_floating_point()
                output = graph.call_function(operator.getitem, (results, self.outputs[segment].index(value)))
                copies[node] = graph.call_function(operator.getitem, (output, int(is_index)))
                # Each node has memory of its own, and a rulebook that outlives the call keeps its coords.
                tensor = value.level if is_index else value
                if tensor in given or (is_index and (self.shares_rulebooks or self.analysis.is_training)):
                    copies[node] = graph.call_method("clone", (copies[node],))
                given.add(tensor)

    def _defer(self, graph: Graph, copies: dict[Any, Any]) -> None:
        """Gives each `defer` node a function for its tensors. The first call computes those of all."""
        later, known, results = Graph(), {}, {}
        nodes = [node for node in self.nodes if node in self.deferred]
        given = [
            *dict.fromkeys(
                each for node in nodes for each in node.all_input_nodes if each not in self.deferred
            )
        ]
        known.update({node: later.placeholder(node.name) for node in given})
        for node in nodes:
            if name_of(node) == _DEFER:
                results[node] = map_arg(node.args[0], known.__getitem__)
            else:
                known[node] = later.node_copy(node, known.__getitem__)
        later.output([*results.values()])
        compute, count = GraphModule({}, later).forward, len(results)

        def deferred(*arguments: Any) -> list[Callable[[], Any]]:
            found: list[Any] = []
            return [functools.partial(_compute_once, compute, arguments, found, at) for at in range(count)]

        if results:
            functions = graph.call_function(deferred, tuple(copies[node] for node in given))
            copies.update(
                {
                    node: graph.call_function(operator.getitem, (functions, at))
                    for at, node in enumerate(results)
                }
            )

    # Findings.

    def operations(self) -> list[str]:
        """The names of the operations on tensors that stay in PyTorch."""
        calls = [node for node in self.nodes if node in self.in_torch and is_call(node)]
        names = (
            name_of(node) for node in calls if self._computes(node) and node not in self._arithmetic.nodes
        )
        return [*dict.fromkeys(name.removeprefix("sparsefold::") for name in names)]

    def _computes(self, node: Node) -> bool:
        name, first = name_of(node), node.args[0] if node.args else None
        if name in MAKE_SITES or (name == "clone" and first in self.analysis.levels):
            return False
        if name == "getitem" and not isinstance(fake(first), Tensor):
            return False
        return name == "item" or node in self.analysis.writes or any(True for _ in tensors_in(fake(node)))

    def splits(self) -> list[str]:
        """What keeps the sparse layers from being one call."""
        later = [segment for segment in self.analysis.segments if segment in self.outputs][1:]
        layers = [
            node
            for node in self.nodes
            if node in self.in_torch and is_call(node) and name_of(node) in SPARSE_LAYERS
        ]
        causes = [*map(self.analysis.cause, later), *map(self.analysis.origin, layers)]
        return [*dict.fromkeys(map(describe, sorted(causes, key=self.analysis.order.__getitem__)))]

    def is_harmless_to_start(self) -> bool:
        """Whether what runs before the first segment can at worst raise an exception, on any arguments."""
        before = itertools.takewhile(lambda node: node is not self.segments[0].start, self.nodes)
        calls = (node for node in before if node in self.in_torch and is_call(node))
        return all(_is_harmless(node) for node in calls if self._computes(node))


# An operation that reads where a tensor's values say could stop a GPU with an assertion.
_HARMLESS = {
    *(
        "int",
        "long",
        "float",
        "half",
        "to",
        "contiguous",
        "clone",
        "cat",
        "stack",
        "tensor",
        "arange",
        "item",
    ),
    *("unsqueeze", "view", "reshape", "flip", "add", "sub", "mul", "truediv", "diff", "cumsum", "bincount"),
    *("max", "min", "amax", "amin", "sum", "mean"),
}


def _is_harmless(node: Node) -> bool:
    name = name_of(node)
    if name == "getitem" and not storages(*node.all_input_nodes[1:]):
        return True
    is_checked = name == "repeat_interleave" and "output_size" not in node.kwargs
    return name in _HARMLESS or is_checked or all(map(is_on_host, (node, *node.all_input_nodes)))


def _compute_once(compute: Callable[..., Any], arguments: Any, found: list[Any], at: int) -> Any:
    if not found:
        found.append(compute(*arguments))
    return found[0][at]


def _is_made_of_sizes(node: Node) -> bool:
    """Whether a number comes from tensors' sizes and the graph's integers, and from no tensor's contents."""
    if not is_call(node) or name_of(node) in ("sym_size", "size"):
        return True
    return all(
        not isinstance(fake(each), Tensor) and _is_made_of_sizes(each) for each in node.all_input_nodes
    )


def _asserts_rows(node: Node, least: int) -> Any:
    """The size that a node asserts to be at least `least`, if that is all that it does."""
    if not (is_call(node) and name_of(node) in ASSERTIONS and _is_made_of_sizes(node)):
        return None
    condition = expression(node.args[0])
    if name_of(node) == "sym_constrain_range_for_size":
        return condition
    symbols = [*getattr(condition, "free_symbols", ())]
    if len(symbols) != 1:
        return None if symbols or not condition else _ALWAYS
    if holds_from(0, condition, symbols[0]):
        return _ALWAYS
    return symbols[0] if holds_from(least, condition, symbols[0]) else None
