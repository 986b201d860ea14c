"""What a front can ask of the trace that `optimize` or `export` is making on this thread."""

from __future__ import annotations

import threading
from collections.abc import Callable

import torch
from torch.fx import Node

from .internals import constant_while_tracing, show_node


class _Tracing(threading.local):
    is_active = False
    is_deferring = False
    """Whether rulebooks go through `deferral`."""
    present_extent: Callable[[Node], int | None] | None = None
    """If the trace is to assume a grid: the present value of a size, where that can be had."""
    latest_extent: int | None = None


TRACING = _Tracing()


@constant_while_tracing
def is_tracing_for_sparsefold() -> bool:
    return TRACING.is_active


@constant_while_tracing
def is_deferring() -> bool:
    return TRACING.is_deferring


def assumed_extent(extent: int) -> int:
    """Under Dynamo: a size of a grid, or a constant that the graph asserts if the trace is to assume it."""
    if not _assumes_grids():
        return extent
    show_node(extent, _note_extent)
    present = _take_extent()
    if present is None:
        return extent
    torch._check(extent == present)
    return present


@constant_while_tracing
def _assumes_grids() -> bool:
    return TRACING.present_extent is not None


def _note_extent(node: Node) -> None:
    assert TRACING.present_extent is not None
    TRACING.latest_extent = TRACING.present_extent(node)


@constant_while_tracing
def _take_extent() -> int | None:
    extent, TRACING.latest_extent = TRACING.latest_extent, None
    return extent
