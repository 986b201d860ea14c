"""Arithmetic on a grid that is given as a small array, as OpenPCDet's and CenterPoint's are.

Dynamo makes a torch operation of each NumPy call, and takes the resulting sizes to depend on the data. A
dense layer cannot be traced on such sizes, and the operations take as long as several sparse layers. The grid
seldom changes. So a first trace assumes its present sizes, and a call repeats the arithmetic only when the
arrays have changed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from .._torch.internals import traced_input
from .nodes import Retreat, fake, has_effect, is_call, run_node, shape_of, storages, written

_MAX_ELEMENTS = 8


class OtherGrid(Retreat):
    """The arrays give other sizes than a trace assumed."""


def is_on_host(node: Node) -> bool:
    """Whether a node's result is a few integers in the host's memory, or no tensor at all."""
    result = fake(node)
    if not isinstance(result, Tensor):
        return not storages(node)
    is_small = result.ndim <= 1 and all(
        type(size) is int and size <= _MAX_ELEMENTS for size in shape_of(result)
    )
    return is_small and result.device.type == "cpu" and not result.is_floating_point()


def present_extent(node: Node) -> int | None:
    """While Dynamo traces: the value of a size, if that comes from such arrays alone."""

    def value_of(node: Node) -> Any:
        if not is_on_host(node) or (is_call(node) and has_effect(node)):
            raise LookupError
        if is_call(node):
            return run_node(node, value_of)
        array = traced_input(node)
        if not isinstance(array, Tensor):
            raise LookupError
        # The program may write to it.
        return array.clone()

    try:
        return int(value_of(node))
    except LookupError:
        return None


class GridArithmetic:
    """The calls, among the `kept` nodes, that depend only on such arrays among the graph's inputs."""

    def __init__(self, kept: list[Node], deferred: Collection[Node]) -> None:
        changed = {memory for node in kept if is_call(node) for memory in written(node)}
        known: dict[Node, None] = {}
        for node in kept:
            inputs = node.all_input_nodes
            is_derived = (
                is_call(node) and inputs and all(each in known for each in inputs) and not has_effect(node)
            )
            is_array = node.op == "placeholder" and isinstance(fake(node), Tensor)
            if (is_derived or is_array) and is_on_host(node) and not storages(node) & changed:
                known[node] = None
        self.nodes = {node: None for node in known if is_call(node)}
        self.arrays = [
            node for node in known if any(user in self.nodes for user in node.users) and not is_call(node)
        ]
        others = {*kept, *deferred} - self.nodes.keys()
        # A tensor that is kept could be written to by whoever gets it.
        if any(isinstance(fake(node), Tensor) and others & node.users.keys() for node in self.nodes):
            self.nodes = {}
        self.sizes = [node for node in self.nodes if not isinstance(fake(node), Tensor)]

    def function(self) -> Callable[..., Any]:
        """A function of the `arrays` that returns the `sizes`."""
        graph = Graph()
        copies = {node: graph.placeholder(node.name) for node in self.arrays}
        for node in self.nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[node] for node in self.sizes])
        compute = GraphModule({}, graph).forward
        latest: list[tuple[Any, Any]] = [(None, None)]

        def grid_sizes(*arrays: Tensor) -> Any:
            (known, sizes), given = latest[0], [array.tolist() for array in arrays]
            if given != known:
                try:
                    sizes = compute(*arrays)
                except RuntimeError:
                    raise OtherGrid from None
                latest[0] = given, sizes
            return sizes

        return grid_sizes
