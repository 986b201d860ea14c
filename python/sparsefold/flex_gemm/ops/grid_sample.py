"""Sampling voxels at points."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ..._aliases import refuse_others
from ..._torch import points
from ..._torch.levels import Level
from .spconv import level_of, set_hashmap_ratio

__all__ = ["grid_sample_3d", "set_hashmap_ratio"]
__getattr__ = refuse_others(__name__, "flex_gemm.ops.grid_sample")


def grid_sample_3d(
    feats: Tensor, coords: Tensor, shape: Sequence[int], grid: Tensor, mode: str = "trilinear"
) -> Tensor:
    """`[batch, points, channels]` at the points `[batch, points, 3]`. A voxel's centre is its cell + 0.5.

    `trilinear` shares the weight among the corners that exist. `nearest` takes the point's own voxel.
    """
    if mode not in ("trilinear", "nearest") or grid.ndim != 3 or grid.shape[2] != 3:
        raise ValueError(
            f"the mode is {mode!r} and the grid {list(grid.shape)}; "
            "they must be trilinear or nearest, and [batch, points, 3]"
        )
    level, grid = level_of(coords, shape), grid.detach().float()
    samples = torch.arange(grid.shape[0], device=grid.device)[:, None, None].expand(-1, grid.shape[1], 1)
    if mode == "nearest":
        # The library truncates towards zero.
        cells = torch.cat([samples.int(), grid.int()], 2).flatten(0, 1)
        sampled = points.interpolate(feats, level.locate(Level(cells, level.grid))[:, None])
    else:
        around, weights = points.corners(torch.cat([samples, grid - 0.5], 2).flatten(0, 1), level.grid)
        rows = level.locate(around).view(weights.shape)
        weights = weights.masked_fill(rows < 0, 0)
        sampled = points.interpolate(feats, rows, weights / weights.sum(1, keepdim=True).clamp(min=1e-12))
    return sampled.view(*grid.shape[:2], feats.shape[1])
