"""Sums of sparse tensors whose indices differ."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch

from .._native import Sites
from .._torch.eager import outside_graph
from .core import SparseConvTensor

__all__ = ["sparse_add", "sparse_add_hash_based"]


def _check_alike(tensors: Sequence[SparseConvTensor], *, rows: bool, channels: bool) -> None:
    """Fails unless the tensors have one grid and, where asked, equal numbers of rows and channels."""
    if not tensors:
        raise ValueError("there is nothing to combine; pass at least one SparseConvTensor")
    for tensor in tensors:
        if not isinstance(tensor, SparseConvTensor):
            raise TypeError(f"only SparseConvTensors can be combined, not a {type(tensor).__name__}")
        first = tensors[0]
        for what, wanted, expected, found in (
            ("spatial shapes", True, first.spatial_shape, tensor.spatial_shape),
            ("batch sizes", True, first.batch_size, tensor.batch_size),
            ("row counts", rows, first.features.shape[0], tensor.features.shape[0]),
            ("channel counts", channels, first.features.shape[1], tensor.features.shape[1]),
        ):
            if wanted and expected != found:
                raise ValueError(f"tensors with the {what} {expected} and {found} cannot be combined")


@outside_graph
def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """The sum over the union of the tensors' cells. Duplicates add up, and rows outside the grid drop out.

    If the largest operand has exactly those cells, the sum keeps its row order and its keys, so that inverse
    layers still work. Otherwise the rows are sorted and there are no keys.
    """
    _check_alike(tens, rows=False, channels=True)
    parts = [tensor._current_sites() for tensor in tens]
    union = Sites.union(*parts)
    largest, sites = max(zip(tens, parts), key=lambda operand: operand[1].rows)
    covers = sites.rows == union.rows and bool((sites.locate(union) >= 0).all())
    if not covers:
        sites = union

    dtype = functools.reduce(torch.promote_types, (tensor.features.dtype for tensor in tens))
    # Rows that have no cell go to a spare row at the front.
    total = largest.features.new_zeros(1 + sites.rows, largest.features.shape[1], dtype=dtype)
    for tensor, part in zip(tens, parts):
        total.index_add_(0, sites.locate(part) + 1, tensor.features.to(dtype))
    return (
        largest.replace_feature(total[1:]) if covers else largest._with_rows(total[1:], union.indices, union)
    )


sparse_add_hash_based = sparse_add
