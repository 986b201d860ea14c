"""From points to voxels, in NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...minkowski.utils import ravel_hash_vec as ravel_hash

__all__ = ["ravel_hash", "sparse_quantize"]


def sparse_quantize(
    coords: Any, voxel_size: Any = 1, *, return_index: bool = False, return_inverse: bool = False
) -> Any:
    """The cells in ascending order, and on request the first point in each and the cell of each point."""
    cells = np.floor(np.asarray(coords) / np.broadcast_to(voxel_size, 3)).astype(np.int32)
    keys = ravel_hash(cells) if len(cells) else np.zeros(0)
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    results = [cells[first], *[first] * return_index, *[inverse] * return_inverse]
    return results[0] if len(results) == 1 else results
