"""From points to voxels and back. A row number of -1 names no voxel."""

from __future__ import annotations

import torch
from torch import Tensor

from ...._torch import points
from ..._release import Release
from ...backend import GPUHashTable
from ...tensor import LATTICE

_FNV_BASIS, _FNV_PRIME = 0xCBF29CE484222325 - 2**64, 0x100000001B3


def sphash(coords: Tensor, offsets: Tensor | None = None) -> Tensor:
    """A 64-bit key for each row of coords, or `[offsets, rows]` for the cells around them."""
    if coords.ndim != 2 or coords.shape[1] != 4 or coords.is_floating_point():
        raise ValueError(
            f"the coords are {coords.dtype} {list(coords.shape)}; they must be integers, [rows, 4]"
        )
    if offsets is not None:
        coords = coords + torch.nn.functional.pad(offsets, (0, 1) if Release.is_old else (1, 0))[:, None]
    keys = coords.new_full(coords.shape[:-1], _FNV_BASIS, dtype=torch.int64)
    for column in (coords.long() & 0xFFFFFFFF).unbind(-1):
        keys = (keys ^ column) * _FNV_PRIME
    return keys


def sphashquery(queries: Tensor, references: Tensor) -> Tensor:
    """For each query, the first place where `references` has that key."""
    table = GPUHashTable()
    table.insert_vals(references)
    return table.lookup_vals(queries).view(queries.shape).long() - 1


def spcount(coords: Tensor, num: int) -> Tensor:
    """How often each of so many row numbers occurs."""
    is_row = (coords >= 0) & (coords < num)
    counts = coords.new_zeros(num + 1, dtype=torch.int32)
    return counts.index_add_(0, coords.where(is_row, num).flatten(), is_row.int().flatten())[:num]


def spvoxelize(feats: Tensor, coords: Tensor, counts: Tensor) -> Tensor:
    """For each voxel, the sum of the points whose `coords` name it, over its count."""
    rows = coords.int().reshape(-1, 1)
    shares = points.interpolate(counts.float().reciprocal().where(counts > 0, 0)[:, None], rows)
    return points.splat(feats, rows, shares, "sum", counts.shape[0])


def spdevoxelize(feats: Tensor, coords: Tensor, weights: Tensor) -> Tensor:
    """For each point, the weighted sum of the rows that its `coords` name."""
    return points.interpolate(feats, coords.int(), weights.detach().float())


def calc_ti_weights(coords: Tensor, idx_query: Tensor, scale: float = 1) -> Tensor:
    """The trilinear weights `[points, 8]` of the corners that exist, which sum to one.

    `coords` starts with the three axes. In release 1.4, the weights and `idx_query` are `[8, points]`.
    """
    _, weights = points.corners(torch.nn.functional.pad(coords[:, :3] / scale, (1, 0)), LATTICE)
    weights = weights.masked_fill((idx_query.T if Release.is_old else idx_query) < 0, 0)
    weights = weights / (weights.sum(1, keepdim=True) + 1e-8)
    return weights.T if Release.is_old else weights
