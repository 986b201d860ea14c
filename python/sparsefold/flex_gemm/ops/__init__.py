"""Convolutions and sampling. `coords` is int32 `[rows, 4]`, and `shape` is `[batch, channels, x, y, z]`."""

from ..._aliases import refuse_others
from . import grid_sample, spconv

__all__ = ["grid_sample", "spconv"]
__getattr__ = refuse_others(__name__, "flex_gemm.ops")
