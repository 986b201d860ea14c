"""What the batch norms of a graph write to the model's buffers in training.

A call may be abandoned until it commits itself, and the model's own `forward` then runs in its place. So the
counts of batches are added only at that point, and the running statistics can be put back until then.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.fx import Graph, Node

from .nodes import fake, is_call, name_of, storages, written


@dataclass
class Tracking:
    norms: set[Node] = field(default_factory=set)
    """The norms that move running statistics of the model's. Each must run exactly once."""
    statistics: dict[Node, None] = field(default_factory=dict)
    """The graph's inputs that they move, in order."""
    counts: Counter[Node] = field(default_factory=Counter)
    """The inputs that count batches, with what a call adds to each."""

    @staticmethod
    def of(graph: Graph, weights: Collection[Node]) -> Tracking:
        """Finds them, and takes the additions to the counts out of the graph."""
        tracking = Tracking()
        for node in graph.nodes:
            if is_call(node) and name_of(node) == "batch_norm" and (changed := written(node)):
                moved = [each for each in node.all_input_nodes if storages(each) & changed]
                if all(each in weights and fake(each).is_contiguous() for each in moved):
                    tracking.norms.add(node)
                    tracking.statistics.update(dict.fromkeys(moved))
        for count in weights:
            if fake(count).dtype == torch.int64 and all(_adds_one(user, count) for user in count.users):
                for user in [*count.users]:
                    tracking.counts[count] += 1
                    graph.erase_node(user)
        return tracking

    def is_private(self, node: Node) -> bool:
        """Whether a node is a running statistic that only one norm uses, so that this may run at any time."""
        return node in self.statistics and len(node.users) == 1


def _adds_one(node: Node, count: Node) -> bool:
    is_addition = is_call(node) and name_of(node) == "add_" and node.args == (count, 1)
    return is_addition and not (node.kwargs or node.users)


class Snapshot:
    """A copy of some vectors, which takes one operation for each type and device among them."""

    def __init__(self, groups: Sequence[list[Tensor]]) -> None:
        self._groups, self._copies = groups, [*map(torch.cat, groups)]

    def restore(self) -> None:
        for vectors, copy in zip(self._groups, self._copies):
            for vector, values in zip(vectors, copy.split([*map(len, vectors)])):
                # The graph of an earlier call may have saved the vector, and would object to a new version.
                vector.data.copy_(values)
