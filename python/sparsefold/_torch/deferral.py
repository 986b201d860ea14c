"""Keeps the rulebooks that a traced model leaves in its result from costing anything unless they are used.

A native call keeps no rulebook, and hands out only the indices that the result shows. So at the end of a
trace for `optimize`, a front passes the tensors of each rulebook that it has filed through `defer`. The graph
then returns a function in their place, which computes them if a later layer asks.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .operators import operator, ops
from .tracing import is_deferring

Deferred = Callable[[], "list[Tensor]"]

# Only Dynamo's picture of this list ever has members, and it is empty again at the end of the trace.
_AT_EXIT: list[Callable[[], None]] = []


def at_exit(callback: Callable[[], None]) -> None:
    """Has the callback traced after the model's `forward`, if this trace defers."""
    if is_deferring():
        _AT_EXIT.append(callback)


def run_exit_callbacks() -> None:
    for callback in _AT_EXIT:
        callback()
    _AT_EXIT.clear()


@operator("defer", "(Tensor[] tensors) -> Tensor", lambda tensors: tensors[0].new_empty(0))
def _defer(tensors: list[Tensor]) -> Any:
    raise RuntimeError("sparsefold::defer marks a place in a graph for optimize, and cannot be run")


def defer(*tensors: Tensor) -> Deferred:
    deferred: Deferred = ops.defer([*tensors])
    return deferred
