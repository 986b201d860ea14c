"""Small helpers. Quantising and collating are in the modules of this package."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..._aliases import refuse_others
from ..._torch.levels import Level

__all__ = ["make_divisible", "make_ntuple", "make_tensor", "to_dense"]
__getattr__ = refuse_others(__name__, "torchsparse.utils")


def make_ntuple(x: Any, ndim: int) -> tuple[int, ...]:
    """One integer for each axis, from one for all or from a sequence."""
    if isinstance(x, (tuple, list)):
        values = tuple(x)
    else:
        values = tuple(x.reshape(-1).tolist()) if getattr(x, "ndim", 0) else (int(x),) * ndim
    if len(values) != ndim:
        raise ValueError(f"{x!r} needs one value for each of {ndim} axes")
    return values


def make_tensor(x: Any, dtype: torch.dtype, device: Any) -> Tensor:
    return torch.tensor(x, dtype=dtype, device=device)


def make_divisible(x: int, divisor: int) -> int:
    return -(-x // divisor) * divisor


def to_dense(feats: Tensor, coords: Tensor, spatial_range: tuple[int, ...]) -> Tensor:
    """`[batch, x, y, z, channels]`."""
    return Level(coords.int(), [*spatial_range]).densify(feats)
