"""The sparse tensor."""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Iterable
from typing import Any, SupportsIndex, SupportsInt, Union

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy

from .._enums import ConvAlgo
from .._native import Sites
from .._torch import autograd
from .._torch.eager import outside_graph
from ._recorders import RECORDERS, current_recorder
from ._rulebooks import IndiceData

__all__ = ["ConvAlgo", "IndiceData", "SparseConvTensor", "expand_nd"]

PerAxis = Union[SupportsIndex, Iterable[SupportsIndex]]


def expand_nd(ndim: int, val: PerAxis, what: str = "the value") -> list[int]:
    """One integer for each axis, from one for all or from a sequence."""
    try:
        if isinstance(val, Iterable) and getattr(val, "ndim", 1) != 0:
            values = [operator.index(value) for value in val]
        else:
            values = [operator.index(val)] * ndim  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"{what} is {val!r}; it must be an integer or a sequence of them") from None
    if len(values) != ndim:
        raise ValueError(f"{what} is {val!r}; it needs one value for each of {ndim} axes")
    return values


def _check(features: Tensor, indices: Tensor, spatial_shape: list[int], batch_size: int) -> None:
    if not isinstance(features, Tensor) or not isinstance(indices, Tensor):
        raise TypeError(f"features and indices must be tensors, not {type(features)} and {type(indices)}")
    if features.ndim != 2:
        raise ValueError(f"features has shape {list(features.shape)}; it must be [rows, channels]")
    if indices.dtype != torch.int32:
        raise TypeError(f"indices is {indices.dtype}; it must be torch.int32, so pass indices.int()")
    if indices.ndim != 2 or indices.shape[1] != 1 + len(spatial_shape):
        raise ValueError(
            f"indices has shape {list(indices.shape)}; the spatial shape {spatial_shape} needs "
            f"[rows, {1 + len(spatial_shape)}], batch index first"
        )
    if batch_size <= 0:
        raise ValueError(f"batch_size is {batch_size}; it must be positive")


class SparseConvTensor:
    """Rows of features, and the cell of a batch of grids where each lies.

    `features` is `[rows, channels]`, and `indices` is int32 `[rows, 1 + axes]` with the batch index first.
    Rows may repeat a cell. `indice_dict` holds the rulebooks of the keyed layers that led to this tensor.
    The arguments from `grid` on, bar `indice_dict`, steer spconv's internals: they are kept and not used.
    """

    # Defaults on the class keep the instances, which every layer copies, small.
    grid: Tensor | None = torch.empty(0)
    voxel_num: Tensor | None = None
    benchmark: bool = False
    force_algo: ConvAlgo | None = None
    thrust_allocator: Any = None
    int8_scale: Any = None
    _timer: Any = None
    # The sites that the last layer knew. Layers set this only on their outputs, so nothing outlives a pass.
    _sites: Sites | None = None

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Iterable[SupportsInt],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[Hashable, IndiceData] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        if isinstance(features, Proxy):
            # Under FX this call becomes a node, and this object its proxy. The usual metaclass or __new__
            # would keep torch.compile from tracing the constructor.
            arguments = (features, indices, spatial_shape, batch_size, grid, voxel_num, indice_dict)
            proxy = features.tracer.create_proxy("call_function", SparseConvTensor, arguments, {})
            self.__dict__, self.__class__ = vars(proxy), type(proxy)
            return
        # int() would tie a compiled graph or a recording to one extent.
        self.spatial_shape = [extent if isinstance(extent, int) else int(extent) for extent in spatial_shape]
        self.batch_size = batch_size if isinstance(batch_size, int) else int(batch_size)
        # A recording leaves the checks to its native call.
        if not (RECORDERS and current_recorder()):
            _check(features, indices, self.spatial_shape, self.batch_size)
        self._features = features
        self.indices = indices
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.benchmark_record: dict[str, Any] = {}
        if grid is not None:
            self.grid = grid
        if voxel_num is not None or benchmark or force_algo is not None:
            self.voxel_num, self.benchmark, self.force_algo = voxel_num, benchmark, force_algo

    @classmethod
    def from_dense(cls, x: Tensor) -> SparseConvTensor:
        """The cells of `[batch, *grid, channels]` in which any channel is not zero."""
        if x.ndim < 3:
            raise ValueError(
                f"the dense tensor has shape {list(x.shape)}; it must be [batch, *grid, channels]"
            )
        active = (x != 0).any(-1)
        return cls(x[active], active.nonzero().int().contiguous(), x.shape[1:-1], x.shape[0])

    @property
    def features(self) -> Tensor:
        return self._features

    @features.setter
    def features(self, value: Tensor) -> None:
        raise ValueError("features cannot be assigned; write x = x.replace_feature(new_features)")

    @property
    def spatial_size(self) -> int:
        """The number of cells in one sample."""
        return math.prod(self.spatial_shape)

    @property
    def is_quantized(self) -> bool:
        return self._features.is_quantized

    def replace_feature(self, feature: Tensor) -> SparseConvTensor:
        """A tensor with other features, which shares the indices and `indice_dict`."""
        if is_dynamo_compiling():
            return self._traced_copy(feature)
        copy = object.__new__(SparseConvTensor)
        copy.__dict__ = state = self.__dict__.copy()
        state["_features"] = feature
        state["spatial_shape"] = [*self.spatial_shape]
        return copy

    def _traced_copy(self, features: Tensor) -> SparseConvTensor:
        copy = SparseConvTensor(features, self.indices, self.spatial_shape, self.batch_size)
        copy.indice_dict, copy._sites = self.indice_dict, self._sites
        return copy

    def shadow_copy(self) -> SparseConvTensor:
        """A new object that shares everything with this one."""
        return self.replace_feature(self._features)

    def select_by_index(self, valid_indices: Tensor) -> SparseConvTensor:
        """The rows that a mask or a list of row numbers picks, without the keys, which no longer fit."""
        return self._with_rows(self._features[valid_indices], self.indices[valid_indices])

    def _with_rows(self, features: Tensor, indices: Tensor, sites: Sites | None = None) -> SparseConvTensor:
        copy = self.replace_feature(features)
        copy.indices, copy._sites, copy.indice_dict = indices, sites, {}
        return copy

    def find_indice_pair(self, key: Hashable) -> IndiceData | None:
        """What the layer with this `indice_key` recorded, if it has run."""
        return self.indice_dict.get(key)

    def _current_sites(self) -> Sites:
        if RECORDERS and (recorder := current_recorder()):
            raise recorder.tape.refuse("it merges or filters sites, as sparse_add and RemoveDuplicate do")
        if torch._C._get_tracing_state():
            raise RuntimeError(
                "torch.jit.trace would record a sparse layer's output as a constant; use torch.fx"
            )
        return Sites.of(self.indices, self.spatial_shape, self.batch_size, self._sites)

    @outside_graph
    def dense(self, channels_first: bool = True) -> Tensor:
        """`[batch, channels, *grid]` or `[batch, *grid, channels]`, with zeros at the inactive cells."""
        if RECORDERS and (recorder := current_recorder()):
            return recorder.densify(bool(channels_first), self, lambda real: real.dense(channels_first))
        return autograd.densify(self._current_sites(), bool(channels_first), self._features)

    def minus(self) -> SparseConvTensor:
        return self.replace_feature(-self._features)

    def __add__(self, other: SparseConvTensor | Tensor) -> SparseConvTensor:
        """Adds row to row. `functional.sparse_add` adds tensors whose indices differ."""
        if isinstance(other, SparseConvTensor):
            return self.replace_feature(self._features + other._features)
        if isinstance(other, Tensor):
            return self.replace_feature(self._features + other)
        return NotImplemented

    __radd__ = __add__

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_sites": None}

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self._features.shape}]"
