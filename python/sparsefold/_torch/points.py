"""From points to voxels and back, eagerly and under a tracer.

`rows` is int32 `[points, corners]`, and names some voxels for each point. -1 names none. Optional float32
`weights` have that shape too, and take no gradient.
"""

from __future__ import annotations

from torch import Tensor

from . import layers
from .levels import Level
from .operators import is_traced, ops


def interpolate(features: Tensor, rows: Tensor, weights: Tensor | None = None) -> Tensor:
    """For each point, the weighted sum of its voxels' features."""
    if is_traced():
        return ops.interpolate(features, rows, weights)  # type: ignore[no-any-return]
    return layers.Interpolate(rows, weights)(features)


def splat(features: Tensor, rows: Tensor, weights: Tensor | None, pooling: str, voxels: int) -> Tensor:
    """For each voxel, the `sum`, `average` or `max` of its points' weighted features."""
    if is_traced():
        return ops.splat(features, rows, weights, pooling, voxels)  # type: ignore[no-any-return]
    return layers.Splat(rows, weights, pooling, voxels)(features)


def corners(points: Tensor, grid: list[int], unit: tuple[int, ...] | None = None) -> tuple[Level, Tensor]:
    """The cells around points `[points, 1 + axes]`, and their multilinear weights `[points, corners]`."""
    points = points.detach().float()
    weights, coords = ops.corners(points) if is_traced() else layers.corners(points)
    return Level(coords, grid, unit), weights
