"""What sparse tensors and tensor fields share."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from ._manager import CoordinateManager, CoordinateMapKey, default_manager

T = TypeVar("T", bound="Rows")
Operator = Callable[[Tensor, Any], Tensor]


class Rows:
    """Rows of features, and a key to their coordinates in a manager."""

    _F: Tensor
    _C: Tensor | None = None
    _manager: CoordinateManager

    def _adopt(
        self,
        features: Tensor,
        coordinates: Tensor | None,
        key: CoordinateMapKey | None,
        manager: CoordinateManager | None,
        device: Any,
    ) -> Tensor | None:
        """Checks the arguments, takes the features and the manager, and returns the coordinates."""
        if not isinstance(features, Tensor) or not (coordinates is None or isinstance(coordinates, Tensor)):
            raise TypeError(
                f"features and coordinates must be tensors, not {type(features)} and {type(coordinates)}"
            )
        if features.ndim != 2:
            raise ValueError(f"the features have shape {list(features.shape)}; they must be [rows, channels]")
        self._F = features if device is None else features.to(device)
        if coordinates is None and key is not None and manager is not None:
            self._manager = manager
            return None
        if coordinates is None or key is not None:
            raise ValueError("pass either coordinates, or a key together with its coordinate_manager")
        coordinates = coordinates if device is None else coordinates.to(device)
        if coordinates.ndim != 2 or coordinates.device != self._F.device:
            raise ValueError(
                f"the coordinates have shape {list(coordinates.shape)} on {coordinates.device}; "
                f"they must be [rows, 1 + axes] on {self._F.device}, like the features"
            )
        if torch.compiler.is_compiling():
            # Counts that depend on the data can be compared only when the graph runs.
            torch._check(coordinates.shape[0] == features.shape[0])
        elif len(coordinates) != len(features):
            raise ValueError(f"there are {len(features)} rows of features for {len(coordinates)} coordinates")
        self._manager = manager or default_manager(coordinates.shape[1] - 1)
        return coordinates

    def _with(self: T, features: Tensor) -> T:
        """Other features on the same rows."""
        raise NotImplementedError

    def _find_coordinates(self) -> Tensor:
        raise NotImplementedError

    @property
    def coordinate_key(self) -> CoordinateMapKey:
        raise NotImplementedError

    @property
    def decomposition_permutations(self) -> list[Tensor]:
        """The rows of each sample, in ascending order."""
        raise NotImplementedError

    @property
    def coordinates(self) -> Tensor:
        if self._C is None:
            self._C = self._find_coordinates()
        return self._C

    @property
    def features(self) -> Tensor:
        return self._F

    @property
    def dimension(self) -> int:
        return self._manager.D

    C, F, D, _D = coordinates, features, dimension, dimension

    @property
    def coordinate_manager(self) -> CoordinateManager:
        return self._manager

    @property
    def tensor_stride(self) -> list[int]:
        return self.coordinate_key.get_tensor_stride()

    # Samples.

    @property
    def _batchwise_row_indices(self) -> list[Tensor]:
        return self.decomposition_permutations

    @property
    def decomposed_coordinates(self) -> list[Tensor]:
        return [self.C[rows, 1:] for rows in self.decomposition_permutations]

    @property
    def decomposed_features(self) -> list[Tensor]:
        return [self._F[rows] for rows in self.decomposition_permutations]

    @property
    def decomposed_coordinates_and_features(self) -> tuple[list[Tensor], list[Tensor]]:
        samples = self.decomposition_permutations
        return [self.C[rows, 1:] for rows in samples], [self._F[rows] for rows in samples]

    def coordinates_and_features_at(self, batch_index: int) -> tuple[Tensor, Tensor]:
        rows = self.decomposition_permutations[batch_index]
        return self.C[rows, 1:], self._F[rows]

    def coordinates_at(self, batch_index: int) -> Tensor:
        return self.coordinates_and_features_at(batch_index)[0]

    def features_at(self, batch_index: int) -> Tensor:
        return self._F[self.decomposition_permutations[batch_index]]

    # As for the features. The conversions change this object, and return it.

    @property
    def shape(self) -> torch.Size:
        return self._F.shape

    @property
    def device(self) -> torch.device:
        return self._F.device

    @property
    def dtype(self) -> torch.dtype:
        return self._F.dtype

    @property
    def requires_grad(self) -> bool:
        return self._F.requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> None:
        self._F.requires_grad_(requires_grad)

    def size(self) -> torch.Size:
        return self._F.shape

    def get_device(self) -> int:
        return self._F.get_device()

    def __len__(self) -> int:
        return self._F.shape[0]

    def float(self: T) -> T:
        self._F = self._F.float()
        return self

    def double(self: T) -> T:
        self._F = self._F.double()
        return self

    def detach(self: T) -> T:
        self._F = self._F.detach()
        return self

    # Arithmetic.

    def _check_manager(self, other: Any) -> None:
        if not isinstance(other, Rows) or other._is_field != self._is_field:
            raise TypeError(f"a {type(self).__name__} cannot be combined with a {type(other).__name__}")
        if other._manager is not self._manager:
            raise ValueError(
                "the tensors have different coordinate managers; pass the first one's to the other"
            )

    _is_field = False

    def _beside(self, other: Any) -> Tensor:
        """The features of a tensor that must have the same rows."""
        self._check_manager(other)
        if other.coordinate_key._name != self.coordinate_key._name:
            raise ValueError(
                f"the tensors must have one key, not {self.coordinate_key} and {other.coordinate_key}"
            )
        return other._F  # type: ignore[no-any-return]

    def _combine(self: T, other: Any, combine: Operator, neutral: int) -> T:
        """`neutral` is the second operand that leaves the first as it is."""
        return self._with(combine(self._F, self._beside(other) if isinstance(other, Rows) else other))

    def __add__(self: T, other: Any) -> T:
        return self._combine(other, operator.add, 0)

    def __sub__(self: T, other: Any) -> T:
        return self._combine(other, operator.sub, 0)

    def __mul__(self: T, other: Any) -> T:
        return self._combine(other, operator.mul, 1)

    def __truediv__(self: T, other: Any) -> T:
        return self._combine(other, operator.truediv, 1)

    def __pow__(self: T, power: builtins.float) -> T:
        return self._with(self._F**power)

    def __iadd__(self: T, other: Any) -> T:
        self._F += self._beside(other)
        return self

    def __isub__(self: T, other: Any) -> T:
        self._F -= self._beside(other)
        return self

    def __imul__(self: T, other: Any) -> T:
        self._F *= self._beside(other)
        return self

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(\n  coordinates={self.C}\n  features={self._F}\n  {self.coordinate_key})"
        )
