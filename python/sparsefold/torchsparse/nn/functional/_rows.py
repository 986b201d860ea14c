"""Activations, pooling and cropping."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..._release import Release
from ...tensor import SparseTensor


def relu(input: SparseTensor, inplace: bool = True) -> SparseTensor:
    return input._with(functional.relu(input.feats, inplace))


def silu(input: SparseTensor, inplace: bool = True) -> SparseTensor:
    return input._with(functional.silu(input.feats, inplace))


def leaky_relu(input: SparseTensor, negative_slope: float = 0.1, inplace: bool = True) -> SparseTensor:
    return input._with(functional.leaky_relu(input.feats, negative_slope, inplace))


def global_avg_pool(inputs: SparseTensor) -> Tensor:
    """`[batch, channels]`. An empty sample gives zeros."""
    return inputs._current_map().level.counted().global_pool(inputs.feats, "average")


def global_max_pool(inputs: SparseTensor) -> Tensor:
    return inputs._current_map().level.counted().global_pool(inputs.feats, "max")


def spcrop(
    input: SparseTensor, coords_min: Sequence[int] | None = None, coords_max: Sequence[int] | None = None
) -> SparseTensor:
    """The rows whose cells lie from `coords_min` up to, and without, `coords_max`."""
    cells = input.coords[:, :3] if Release.is_old else input.coords[:, 1:]
    is_inside = torch.ones_like(cells, dtype=torch.bool)
    if coords_min is not None:
        is_inside &= cells >= cells.new_tensor(coords_min)
    if coords_max is not None:
        is_inside &= cells < cells.new_tensor(coords_max)
    kept = is_inside.all(1)
    return SparseTensor(input.feats[kept], input.coords[kept], input.stride)
