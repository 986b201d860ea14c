"""Joining, selecting and converting tensors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ._base import Rows
from ._convolution import MinkowskiModuleBase
from ._field import TensorField
from ._tensor import SparseTensor, on_map

# Tensors that have the same rows. Each function takes them one by one, or in one list.


def _operands(tensors: Sequence[Any]) -> tuple[Any, list[Tensor]]:
    tensors = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], (list, tuple)) else tensors
    if len(tensors) == 0 or not isinstance(tensors[0], Rows):
        raise TypeError("pass at least one SparseTensor or TensorField")
    return tensors[0], [tensors[0]._beside(tensor) for tensor in tensors]


def _total(terms: list[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)


def cat(*sparse_tensors: Any) -> Any:
    """Joins the channels."""
    first, features = _operands(sparse_tensors)
    return first._with(torch.cat(features, 1))


def sum(*sparse_tensors: Any) -> Any:
    first, features = _operands(sparse_tensors)
    return first._with(_total(features))


def mean(*sparse_tensors: Any) -> Any:
    first, features = _operands(sparse_tensors)
    return first._with(_total(features) / len(features))


def var(*sparse_tensors: Any) -> Any:
    first, features = _operands(sparse_tensors)
    return first._with(torch.stack(features).var(0, correction=0))


class MinkowskiStackCat(nn.Sequential):
    """Gives all its modules the same input, and joins their results."""

    def forward(self, x: Any) -> Any:
        return cat([module(x) for module in self])


class MinkowskiStackSum(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return sum([module(x) for module in self])


class MinkowskiStackMean(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return mean([module(x) for module in self])


class MinkowskiStackVar(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return var([module(x) for module in self])


# Other rows.


class MinkowskiUnion(nn.Module):
    """The sum over all the sites of tensors that share a manager."""

    def forward(self, *inputs: SparseTensor) -> SparseTensor:
        if not inputs:
            raise ValueError("there is nothing to unite; pass at least one SparseTensor")
        for input in inputs:
            inputs[0]._check_manager(input)
        manager = inputs[0]._manager
        union = manager._union([input._map for input in inputs])
        terms = [input._map.level.onto(union.level).pool(input._F, "sum") for input in inputs]
        return on_map(_total(terms), union, manager)


class MinkowskiPruning(MinkowskiModuleBase):
    """Keeps the rows whose entry in a boolean mask is true, in their order."""

    def forward(self, input: SparseTensor, mask: Tensor) -> SparseTensor:
        if mask.dtype not in (torch.bool, torch.uint8) or mask.ndim != 1:
            raise ValueError(
                f"the mask is {mask.dtype} {list(mask.shape)}; it must have one bool for each row"
            )
        mask = mask.to(input.device, torch.bool)
        return on_map(input._F[mask], input._manager._pruned(input._map, mask), input._manager)


class MinkowskiInterpolation(MinkowskiModuleBase):
    """`features_at_coordinates`, and on request its pairs of rows and points, and their weights."""

    def __init__(self, return_kernel_map: bool = False, return_weights: bool = False) -> None:
        super().__init__()
        self.return_kernel_map, self.return_weights = return_kernel_map, return_weights

    def forward(self, input: SparseTensor, tfield: Tensor) -> Any:
        features = input.features_at_coordinates(tfield)
        if not (self.return_kernel_map or self.return_weights):
            return features
        rows, points, weights = input._manager.interpolation_map_weight(input.coordinate_map_key, tfield)
        return features, *[(rows, points)] * self.return_kernel_map, *[weights] * self.return_weights


# Dense tensors, which are `[batch, channels, *grid]`.


def dense_coordinates(shape: Sequence[int]) -> Tensor:
    """Those of every cell, in row-major order."""
    return torch.ones(shape[0], *shape[2:], dtype=torch.bool).nonzero().int()


def to_sparse(
    x: Tensor, format: str | None = None, coordinates: Any = None, device: Any = None
) -> SparseTensor:
    """The cells in which any channel is not zero. `format`, such as "BXXC", says where the channels are."""
    format = "BC" + "X" * (x.ndim - 2) if format is None else format
    if x.ndim < 3 or len(format) != x.ndim or format.rfind("B") != 0 or format.count("C") != 1:
        raise ValueError(
            f"the format {format!r} does not fit {list(x.shape)}; it needs B first, one C and a grid"
        )
    x = x.movedim(format.index("C"), -1)
    active = (x != 0).any(-1)
    return SparseTensor(x[active], active.nonzero().int(), device=device)


def to_sparse_all(dense_tensor: Tensor, coordinates: Tensor | None = None) -> SparseTensor:
    """Every cell."""
    coordinates = dense_coordinates(dense_tensor.shape) if coordinates is None else coordinates
    return SparseTensor(dense_tensor.movedim(1, -1).flatten(0, -2), coordinates, device=dense_tensor.device)


class MinkowskiToSparseTensor(MinkowskiModuleBase):
    """Takes a field or a dense tensor."""

    def __init__(self, remove_zeros: bool = True, coordinates: Tensor | None = None) -> None:
        super().__init__()
        self.remove_zeros, self.coordinates = remove_zeros, coordinates

    def forward(self, input: Tensor | TensorField) -> SparseTensor:
        if isinstance(input, TensorField):
            return input.sparse()
        if self.remove_zeros and self.coordinates is None:
            return to_sparse(input)
        return to_sparse_all(input, self.coordinates)


class MinkowskiToDenseTensor(MinkowskiModuleBase):
    def __init__(self, shape: Sequence[int] | None = None) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, input: SparseTensor) -> Tensor:
        return input.dense(self.shape)[0]


class MinkowskiToFeature(MinkowskiModuleBase):
    def forward(self, x: Rows) -> Tensor:
        return x._F
