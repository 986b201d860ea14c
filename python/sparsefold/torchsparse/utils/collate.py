"""From scans to batches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._release import Release
from ..tensor import SparseTensor

__all__ = ["sparse_collate", "sparse_collate_fn"]


def _as_tensor(array: Any) -> torch.Tensor:
    return array if isinstance(array, torch.Tensor) else torch.from_numpy(np.array(array))


def sparse_collate(inputs: Sequence[SparseTensor]) -> SparseTensor:
    """Joins tensors whose coords have three columns, and adds the batch index."""
    if len({input.stride for input in inputs}) != 1:
        raise ValueError(f"a batch needs one stride, not {[input.stride for input in inputs]}")
    side = (0, 1) if Release.is_old else (1, 0)
    coords = [
        torch.nn.functional.pad(_as_tensor(x.coords), side, value=number) for number, x in enumerate(inputs)
    ]
    return SparseTensor(
        torch.cat([_as_tensor(input.feats) for input in inputs]), torch.cat(coords), inputs[0].stride
    )


def sparse_collate_fn(inputs: Sequence[Any]) -> Any:
    """For a `DataLoader` of dictionaries: joins sparse tensors, stacks arrays and lists the rest."""
    if not isinstance(inputs[0], dict):
        return inputs
    return {name: _collate([input[name] for input in inputs]) for name in inputs[0]}


def _collate(items: list[Any]) -> Any:
    if isinstance(items[0], (np.ndarray, torch.Tensor)):
        return torch.stack([*map(_as_tensor, items)])
    return sparse_collate(items) if isinstance(items[0], SparseTensor) else sparse_collate_fn(items)
