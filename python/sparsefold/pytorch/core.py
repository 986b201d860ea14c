"""The sparse tensor."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Any, SupportsIndex, SupportsInt, Union

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.fx import Proxy

from .._enums import ConvAlgo
from .._native import Sites
from .._torch import layers, strays
from .._torch.internals import is_exporting, jit_tracing_state, pytree_key, register_pytree
from .._torch.operators import is_traced, ops
from .._torch.tracing import assumed_extent
from ._rulebooks import IndiceData

__all__ = ["ConvAlgo", "ImplicitGemmIndiceData", "IndiceData", "SparseConvTensor", "expand_nd", "scatter_nd"]

# One entry has the tables of both algorithms.
ImplicitGemmIndiceData = IndiceData

PerAxis = Union[SupportsIndex, Iterable[SupportsIndex]]


def expand_nd(ndim: int, val: PerAxis, what: str = "the value") -> list[int]:
    """One integer for each axis, from one for all or from a sequence, whose floats are truncated."""
    try:
        if isinstance(val, Iterable) and getattr(val, "ndim", 1) != 0:
            values = [int(value) if isinstance(value, Real) else operator.index(value) for value in val]
        else:
            values = [operator.index(val)] * ndim  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"{what} is {val!r}; it must be an integer or a sequence of them") from None
    if len(values) != ndim:
        raise ValueError(f"{what} is {val!r}; it needs one value for each of {ndim} axes")
    return values


def scatter_nd(indices: Tensor, updates: Tensor, shape: Iterable[int]) -> Tensor:
    """Zeros of `shape`, with each of the `updates` at the place that the last axis of `indices` spells."""
    result, axes = updates.new_zeros(*shape), indices.shape[-1]
    result[indices.reshape(-1, axes).long().unbind(1)] = updates.reshape(-1, *result.shape[axes:])
    return result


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
    if is_compiling():
        # A batch size that depends on the data can be compared only when the graph runs.
        torch._check(batch_size > 0)
    elif batch_size <= 0:
        raise ValueError(f"batch_size is {batch_size}; it must be positive")


def _extent(value: Any) -> int:
    """A size as an integer. `int()` would tie a traced graph to its present value."""
    if isinstance(value, (int, torch.SymInt)):
        return value  # type: ignore[return-value]
    if is_compiling() and hasattr(value, "item"):
        value = value.item()
    return value if isinstance(value, torch.SymInt) else int(value)  # type: ignore[return-value]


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
    # The latest that a layer has made, which therefore lie within the grid.
    _made_sites: Sites | None = None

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
        self.spatial_shape = [extent if type(extent) is int else _extent(extent) for extent in spatial_shape]
        if is_dynamo_compiling():
            self.spatial_shape = [assumed_extent(extent) for extent in self.spatial_shape]
        self.batch_size = batch_size if type(batch_size) is int else _extent(batch_size)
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
        # Dynamo cannot list an object's attributes, so a program's own are left out, as in spconv.
        copy = object.__new__(SparseConvTensor)
        copy._features, copy.indices, copy.indice_dict = features, self.indices, self.indice_dict
        copy.spatial_shape, copy.batch_size = [*self.spatial_shape], self.batch_size
        copy.benchmark_record = self.benchmark_record
        if self.grid is not SparseConvTensor.grid:
            copy.grid = self.grid
        if self.voxel_num is not None or self.benchmark or self.force_algo is not None:
            copy.voxel_num, copy.benchmark, copy.force_algo = self.voxel_num, self.benchmark, self.force_algo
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
        if jit_tracing_state():
            raise RuntimeError(
                "torch.jit.trace would record a sparse layer's output as a constant; use torch.fx"
            )
        if self._sites is None and not any(self.spatial_shape):
            raise ValueError(f"the spatial shape is {self.spatial_shape}; each extent must be at least 1")
        return Sites.of(self.indices, self.spatial_shape, self.batch_size, self._sites)

    def _grid(self) -> list[int]:
        return [self.batch_size, *self.spatial_shape]

    def _parts(self) -> tuple[Tensor, Tensor, list[int]]:
        """The features, indices and grid. By this method `export` knows a sparse tensor of any front."""
        return self._features, self.indices, self._grid()

    def _with_parts(self, features: Tensor, indices: Tensor, grid: list[int]) -> SparseConvTensor:
        copy = self._with_rows(features, indices)
        copy.batch_size, *copy.spatial_shape = grid
        return copy

    def _traced_sites(self) -> tuple[Tensor, list[int]]:
        return ops.sites(self.indices, self._grid(), 0), self._grid()

    def dense(self, channels_first: bool = True) -> Tensor:
        """`[batch, channels, *grid]` or `[batch, *grid, channels]`, with zeros at the inactive cells."""
        if is_traced():
            dense: Tensor = ops.densify(self._features, bool(channels_first), *self._traced_sites())
            return dense
        sites = self._current_sites()
        if sites is not self._made_sites:
            strays.check(strays.DENSE, self.indices, self._grid())
        return layers.Densify(bool(channels_first), sites)(self._features)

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

    def __dir__(self) -> Iterable[str]:
        # OpenPCDet and CenterPoint look for `replace_feature` here after every layer. Dynamo cannot trace
        # object's own method, which also takes as long as two launches.
        if is_dynamo_compiling():
            return _MEMBERS
        if type(self) is SparseConvTensor:
            return {*_INHERITED, *vars(SparseConvTensor), *vars(self)}
        return super().__dir__()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_sites": None, "_made_sites": None}

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self._features.shape}]"


_INHERITED = dir(object)
_MEMBERS = (
    *dir(SparseConvTensor),
    "indices",
    "spatial_shape",
    "batch_size",
    "indice_dict",
    "benchmark_record",
)

# DistributedDataParallel finds the tensors of a result only in containers and dataclasses, and FSDP casts
# them with `dataclasses.replace`.
SparseConvTensor.__dataclass_fields__ = dataclasses.make_dataclass(  # type: ignore[attr-defined]
    "Fields", ["features", "indices", "spatial_shape", "batch_size", "voxel_num", "indice_dict"]
).__dataclass_fields__

_CHILDREN = "_features", "indices", "spatial_shape", "batch_size"


class _OtherAttributes(dict[str, Any]):
    """What a pytree carries along beside its leaves. It is no part of the tree's structure."""

    def __eq__(self, other: object) -> bool:
        return other is None or type(other) is _OtherAttributes

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(None)


def _flatten(tensor: SparseConvTensor) -> tuple[list[Any], _OtherAttributes | None]:
    children = [getattr(tensor, name) for name in _CHILDREN]
    # An exported program keeps its trees, where the keys would hold the tracer's fake tensors.
    if is_compiling() and is_exporting():
        return children, None
    if is_dynamo_compiling():
        return children, _OtherAttributes(indice_dict=tensor.indice_dict)
    return children, _OtherAttributes(
        {name: held for name, held in vars(tensor).items() if name not in _CHILDREN}
    )


def _flatten_with_keys(tensor: SparseConvTensor) -> tuple[list[tuple[Any, Any]], _OtherAttributes | None]:
    children, others = _flatten(tensor)
    return [(pytree_key(name), child) for name, child in zip(_CHILDREN, children)], others


def _unflatten(children: Iterable[Any], others: _OtherAttributes | None) -> SparseConvTensor:
    tensor = object.__new__(SparseConvTensor)
    tensor.indice_dict, tensor.benchmark_record = {}, {}
    for name, value in (*(others or {}).items(), *zip(_CHILDREN, children)):
        setattr(tensor, name, value)
    return tensor


register_pytree(
    SparseConvTensor,
    _flatten,
    _unflatten,
    serialized_type_name="sparsefold.pytorch.SparseConvTensor",
    to_dumpable_context=lambda others: None,
    from_dumpable_context=lambda dumped: None,
    flatten_with_keys_fn=_flatten_with_keys,
)
