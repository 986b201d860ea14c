"""Sparse convolution for every vendor's GPU and for the CPU.

The layers are in `sparsefold.pytorch`. Importing either package touches no driver.
"""

from . import constants
from ._native import __version__
from ._points import PointCloud, read_points
from ._policy import policy, tune

__all__ = ["PointCloud", "__version__", "constants", "policy", "read_points", "tune"]
