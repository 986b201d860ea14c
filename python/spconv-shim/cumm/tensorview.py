"""The wrapper in which NumPy arrays reach spconv's voxelisers."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsefold._enums import Activation

gemm = SimpleNamespace(Activation=Activation)


class Tensor:
    """A view of a NumPy array, or a tensor of torch's on a GPU."""

    def __init__(self, array: Any) -> None:
        self._array = array

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    def numpy(self) -> NDArray[Any]:
        """A copy of the array."""
        return self.numpy_view().copy()

    def numpy_view(self) -> NDArray[Any]:
        """The array itself."""
        if not isinstance(self._array, np.ndarray):
            raise ValueError("this tensor is on a GPU; call cpu() first")
        return self._array

    def cpu(self) -> Tensor:
        return self if isinstance(self._array, np.ndarray) else Tensor(self._array.cpu().numpy())

    def cuda(self) -> Tensor:
        return Tensor(self._as_torch().cuda())

    def _as_torch(self) -> Any:
        import torch

        is_array = isinstance(self._array, np.ndarray)
        # torch takes neither read-only arrays nor negative strides.
        return torch.from_numpy(np.require(self._array, None, ["C", "W"])) if is_array else self._array


def from_numpy(array: NDArray[Any]) -> Tensor:
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy takes a NumPy array, not a {type(array).__name__}")
    return Tensor(array)
