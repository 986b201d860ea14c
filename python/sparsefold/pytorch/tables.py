"""Layers that branch into, or merge, lists of sparse tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.fx import Proxy

from ._fx import as_leaf
from .core import SparseConvTensor
from .functional import _check_alike, sparse_add
from .modules import SparseModule


class _Merge(SparseModule):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        for value in [input] if isinstance(input, Proxy) else input:
            if isinstance(value, Proxy):
                return as_leaf(self, value, (input,))  # type: ignore[no-any-return]
        return self._merge(input)

    def _merge(self, tensors: Sequence[SparseConvTensor]) -> SparseConvTensor:
        raise NotImplementedError

    def input_spatial_size(self, out_size: Any) -> Any:
        return out_size


class JoinTable(_Merge):
    """Joins the channels of tensors that have the same rows."""

    def _merge(self, tensors: Sequence[SparseConvTensor]) -> SparseConvTensor:
        _check_alike(tensors, rows=True, channels=False)
        return tensors[0].replace_feature(torch.cat([tensor.features for tensor in tensors], 1))


class AddTable(_Merge):
    """Adds tensors that have the same rows."""

    def _merge(self, tensors: Sequence[SparseConvTensor]) -> SparseConvTensor:
        _check_alike(tensors, rows=True, channels=True)
        return functools.reduce(SparseConvTensor.__add__, tensors)


class AddTableMisaligned(_Merge):
    """Adds tensors whose rows differ, with `functional.sparse_add`."""

    def _merge(self, tensors: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*tensors)


class ConcatTable(SparseModule):
    """Gives one input to each of its modules, and lists their outputs."""

    def add(self, module: nn.Module) -> ConcatTable:
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self._modules.values() if module is not None]

    def input_spatial_size(self, out_size: Any) -> Any:
        first: Any = self.get_submodule("0")
        return first.input_spatial_size(out_size)
