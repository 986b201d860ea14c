"""Joining tensors."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from .._torch import points
from .tensor import SparseTensor

__all__ = ["cat", "generative_add"]


def cat(inputs: Sequence[SparseTensor]) -> SparseTensor:
    """Joins the channels of tensors with the same rows. As in the library, it drops the spatial range."""
    output = inputs[0]._with(torch.cat([input.feats for input in inputs], 1))
    output.spatial_range = None
    return output


def generative_add(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    """The sum over the cells of both, in ascending order."""
    coords, rows = torch.cat([a.coords, b.coords]).unique(dim=0, return_inverse=True)
    feats = points.splat(torch.cat([a.feats, b.feats]), rows.int()[:, None], None, "sum", coords.shape[0])
    output = (a if len(a.feats) >= len(b.feats) else b)._with(feats)
    output.coords = coords
    return output
