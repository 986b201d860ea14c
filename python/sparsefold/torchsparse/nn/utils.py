"""Helpers for layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..tensor import SparseTensor
from ..utils import make_ntuple

__all__ = ["fapply", "get_kernel_offsets"]


def fapply(input: SparseTensor, fn: Callable[..., Tensor], *args: Any, **kwargs: Any) -> SparseTensor:
    """Applies a function to the features."""
    return input._with(fn(input.feats, *args, **kwargs))


def get_kernel_offsets(size: Any, stride: Any = 1, dilation: Any = 1, device: Any = "cpu") -> Tensor:
    """`[offsets, 3]`. The first axis varies fastest if there is an odd number of them, and else the last."""
    sizes, axes = make_ntuple(size, 3), zip(*(make_ntuple(each, 3) for each in (size, stride, dilation)))
    taps = [(torch.arange(k) - (k - 1) // 2) * s * d for k, s, d in axes]
    offsets = (
        torch.cartesian_prod(*taps[::-1]).flip(1) if math.prod(sizes) % 2 else torch.cartesian_prod(*taps)
    )
    return offsets.to(device, torch.int32)
