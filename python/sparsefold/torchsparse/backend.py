"""The one class of TorchSparse's extension that programs use themselves."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from .._aliases import refuse_others
from .._torch.levels import ANY_BATCH, Level, Route, Window
from .tensor import LATTICE
from .utils import make_ntuple

__getattr__ = refuse_others(__name__, "torchsparse.backend")


def _of_keys(keys: Tensor) -> Level:
    """Each 64-bit key as a site: one half is its batch index, and the other its cell."""
    return Level(keys.long().flatten().clone().view(torch.int32).view(-1, 2), [ANY_BATCH, 0])


def _of_coords(coords: Tensor) -> Level:
    return Level(coords.roll(1, 1).int(), LATTICE)


class GPUHashTable:
    """Finds keys or coords, on any device. A look-up gives one more than the first row that matches, or zero.

    It holds what was inserted last, and leaves any tensors that it was given for storage alone.
    """

    def __init__(self, *storage: Any) -> None:
        self._level: Level | None = None

    def insert_vals(self, keys: Tensor) -> None:
        self._level = _of_keys(keys)

    def insert_coords(self, coords: Tensor) -> None:
        """The batch index comes last."""
        self._level = _of_coords(coords)

    def _inserted(self) -> Level:
        if self._level is None:
            raise RuntimeError("the table is empty; insert into this object before looking anything up")
        return self._level

    def lookup_vals(self, keys: Tensor) -> Tensor:
        return self._inserted().locate(_of_keys(keys)) + 1

    def lookup_coords(self, coords: Tensor, kernel_size: Any, stride: Any, kernel_volume: Any) -> Tensor:
        """`[rows, offsets]`, for the cells around `coords * stride` in the order of `get_kernel_offsets`."""
        kernel = make_ntuple(kernel_size, 3)
        window = Window(kernel, make_ntuple(stride, 3), tuple((size - 1) // 2 for size in kernel), (1, 1, 1))
        route = Route(self._inserted(), _of_coords(coords), window)
        table = route.column_major_table() if math.prod(kernel) % 2 else route.rulebook().table()
        return table.T.contiguous() + 1
