"""The wrapper in which NumPy arrays reach spconv's voxelisers."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefold._enums import Activation

gemm = SimpleNamespace(Activation=Activation)


class Tensor:
    """A view of a NumPy array."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    def numpy(self) -> NDArray[Any]:
        """A copy of the array."""
        return self._array.copy()

    def numpy_view(self) -> NDArray[Any]:
        """The array itself."""
        return self._array


def from_numpy(array: NDArray[Any]) -> Tensor:
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy takes a NumPy array, not a {type(array).__name__}")
    return Tensor(array)
