"""A rulebook in the layouts of spconv's own tables, for programs that read those. No layer uses them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._enums import ConvAlgo
from .._native import Rulebook

_WORD = 32


def pair_counts(table: Tensor, is_subm: bool) -> Tensor:
    """The pairs of each offset. A submanifold layer counts only the offsets before its centre."""
    counts = (table >= 0).sum(1, dtype=torch.int32)
    if is_subm and len(table) % 2:
        counts[len(table) // 2 :] = 0
    return counts


def pair_lists(rulebook: Rulebook) -> Tensor:
    """`[2, offsets, input rows]`: each offset's input rows and their output rows, and then -1."""
    table = rulebook.table()
    offsets, outputs = (table >= 0).nonzero(as_tuple=True)
    places = (table >= 0).cumsum(1)[offsets, outputs] - 1
    # Only sites that a program gave can have more pairs than there are input rows.
    width = max(rulebook.input.rows, int(places.max()) + 1 if len(places) else 0)
    pairs = table.new_full((2, len(table), width), -1)
    pairs[:, offsets, places] = torch.stack([table[offsets, outputs], outputs.int()])
    return pairs


class ImplicitGemmTables(NamedTuple):
    """What spconv's implicit GEMM reads. Each list has a member for each part of the offsets."""

    pair_fwd: Tensor
    """`[offsets, output rows]`: the input row that is read, or -1."""
    pair_bwd: Tensor
    """`[offsets, input rows]`: the output row that is written, or -1."""
    pair_mask_fwd_splits: list[Tensor]
    """`[rows, words]`: a bit for each offset that a row uses, in ascending order."""
    pair_mask_bwd_splits: list[Tensor]
    mask_argsort_fwd_splits: list[Tensor]
    """The row of each of those masks."""
    mask_argsort_bwd_splits: list[Tensor]
    masks: list[NDArray[np.uint32]]
    """The offsets of each part."""


def implicit_gemm_tables(rulebook: Rulebook, algo: Any, is_subm: bool) -> ImplicitGemmTables:
    forward, backward = rulebook.table(), rulebook.inverse().table()
    parts = [2**_WORD - 1]
    if algo is ConvAlgo.MaskSplitImplicitGemm and len(forward) <= _WORD:
        first = 2 ** (len(forward) - len(forward) // 2) - 1
        parts = [first, 2 ** len(forward) - 1 - first]
    # A submanifold layer's masks serve both ways.
    ahead = [_sorted_masks(forward, part) for part in parts]
    back = [] if is_subm else [_sorted_masks(backward, part) for part in parts]
    masks, orders = ([[each[at] for each in way] for way in (ahead, back)] for at in (0, 1))
    return ImplicitGemmTables(
        forward,
        backward,
        masks[0],
        masks[1],
        orders[0],
        orders[1],
        [np.array([part], np.uint32) for part in parts],
    )


def _sorted_masks(table: Tensor, part: int) -> tuple[Tensor, Tensor]:
    bits = (table >= 0).long() << (torch.arange(len(table), device=table.device) % _WORD)[:, None]
    words = torch.stack([chunk.sum(0) & part for chunk in bits.split(_WORD)], 1)
    order = torch.arange(len(words), device=table.device)
    for word in reversed(words.unbind(1)):
        order = order[word[order].argsort(stable=True)]
    return words[order].int(), order.int()
