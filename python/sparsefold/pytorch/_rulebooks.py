"""The rulebooks that layers make, and share through their `indice_key`."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Protocol

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._enums import ConvAlgo
from .._native import Rulebook
from .._torch import strays
from .._torch.deferral import at_exit, defer
from .._torch.eager import outside_graph
from .._torch.operators import TracedRulebook, is_traced, ops, rulebook_of
from . import _pairs
from .ops import get_conv_output_size

if TYPE_CHECKING:
    from .core import SparseConvTensor


class Windowed(Protocol):
    """A convolution or a pooling layer."""

    kernel_size: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    subm: bool
    transposed: bool
    indice_key: Hashable
    training: bool
    algo: ConvAlgo


_SETTINGS = (
    *("spatial_shape", "out_spatial_shape", "batch_size", "is_subm", "is_transposed"),
    *("ksize", "stride", "padding", "dilation", "algo"),
)


class IndiceData:
    """An entry of `indice_dict`: the rows that a layer read and wrote, and its geometry.

    spconv's tables for either of its algorithms, such as `indice_pairs` and `pair_fwd`, are built when read.
    """

    algo = ConvAlgo.MaskImplicitGemm
    voxel_num = in_voxel_num = out_voxel_num = None

    # An eager layer files the first, and a traced one the second. Pickling leaves neither.
    _rulebook: Rulebook | None = None
    _traced: TracedRulebook | None = None
    # In the result of an optimised model this stands for all the other attributes, until one of them is read.
    _deferred: tuple[Any, ...] | None = None

    def __init__(self, layer: Windowed, input: SparseConvTensor) -> None:
        self.indices = self.out_indices = input.indices
        self.spatial_shape = self.out_spatial_shape = [*input.spatial_shape]
        self.batch_size = input.batch_size
        self.is_subm, self.is_transposed = layer.subm, layer.transposed
        self.ksize, self.stride = layer.kernel_size, layer.stride
        self.padding, self.dilation = layer.padding, layer.dilation
        self.algo = layer.algo

    def _geometry(self) -> tuple[list[int], ...]:
        return self.ksize, self.stride, self.padding, self.dilation

    def _with_coords(self, source: Tensor, target: Tensor) -> TracedRulebook:
        kind = "submanifold" if self.is_subm else "transposed" if self.is_transposed else "strided"
        grids = [self.batch_size, *self.spatial_shape], [self.batch_size, *self.out_spatial_shape]
        window = [*self.ksize, *self.stride, *self.padding, *self.dilation]
        return TracedRulebook(source, target, grids[0], grids[1], window, kind)

    def _as_traced(self) -> TracedRulebook:
        if self._deferred is not None:
            self._resolve()
        if self._traced is not None:
            return self._traced
        if self._rulebook is not None:
            source = self._rulebook.source
            return self._with_coords(source, source if self.is_subm else self._rulebook.target)
        source = ops.sites(self.indices, [self.batch_size, *self.spatial_shape], 0)
        grid = [self.batch_size, *self.out_spatial_shape]
        return self._with_coords(source, source if self.is_subm else ops.sites(self.out_indices, grid, 0))

    def _restore(self) -> Rulebook:
        self._rulebook = rulebook_of(*self._as_traced())
        return self._rulebook

    def _defer(self) -> None:
        """Under Dynamo, which makes a call of each attribute that an entry has when the trace ends."""
        assert self._traced is not None
        tensors = defer(self.indices, self.out_indices, self._traced.source, self._traced.target)
        self._deferred = (tensors, *[getattr(self, name) for name in _SETTINGS])
        for name in ("indices", "out_indices", "_traced", *_SETTINGS):
            delattr(self, name)

    @outside_graph
    def _resolve(self) -> None:
        if deferred := self._deferred:
            vars(self).update(zip(_SETTINGS, deferred[1:]))
            self.indices, self.out_indices, source, target = deferred[0]()
            self._traced, self._deferred = self._with_coords(source, target), None

    @functools.cached_property
    def indice_pairs(self) -> Tensor:
        return _pairs.pair_lists(self._rulebook or self._restore())

    @functools.cached_property
    def indice_pair_num(self) -> Tensor:
        return _pairs.pair_counts((self._rulebook or self._restore()).table(), self.is_subm)

    def __getattr__(self, name: str) -> Any:
        if name in _pairs.ImplicitGemmTables._fields:
            self._resolve()
            tables = _pairs.implicit_gemm_tables(self._rulebook or self._restore(), self.algo, self.is_subm)
            vars(self).update(tables._asdict())
            return getattr(tables, name)
        if name not in ("indices", "out_indices", *_SETTINGS):
            raise AttributeError(name)
        self._resolve()
        return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        self._resolve()
        return {**self.__dict__, "_rulebook": None, "_traced": None}


def _record(layer: Windowed, entry: IndiceData, output: SparseConvTensor) -> None:
    """Files the entry under the layer's key, in a new dictionary so that sibling branches do not see it."""
    if layer.indice_key is not None:
        output.indice_dict = {**output.indice_dict, layer.indice_key: entry}


def _require_equal(layer: Windowed, what: str, recorded: object, found: object) -> None:
    if recorded != found:
        raise ValueError(
            f"the indice_key {layer.indice_key!r} was recorded with {what} {recorded}, but this layer has "
            f"{found}; layers that share a key must agree, so give it another"
        )


def _require_rows(layer: Windowed, what: str, recorded: Tensor, found: Tensor) -> None:
    if is_traced() and not (isinstance(recorded.shape[0], int) and isinstance(found.shape[0], int)):
        # A count that depends on the data can be compared only when the graph runs.
        torch._check(recorded.shape[0] == found.shape[0])
    else:
        _require_equal(layer, what, recorded.shape[0], found.shape[0])


def _check_reuse(layer: Windowed, entry: IndiceData, input: SparseConvTensor) -> None:
    """Fails unless a submanifold layer fits its key's entry. As in spconv, the coords are not compared."""
    same_window = entry.ksize == layer.kernel_size and entry.dilation == layer.dilation
    same_sites = entry.indices is input.indices and entry.spatial_shape == input.spatial_shape
    if entry.is_subm and same_window and same_sites:
        return
    if not entry.is_subm:
        raise ValueError(
            f"the indice_key {layer.indice_key!r} belongs to a layer that changes the sites; "
            "give this submanifold layer another"
        )
    _require_equal(layer, "the kernel size", entry.ksize, layer.kernel_size)
    _require_equal(layer, "the dilation", entry.dilation, layer.dilation)
    _require_equal(layer, "the spatial shape", entry.spatial_shape, input.spatial_shape)
    _require_rows(layer, "a row count of", entry.indices, input.indices)


def _check_unused(layer: Windowed, input: SparseConvTensor) -> None:
    if layer.indice_key in input.indice_dict:
        raise ValueError(
            f"the indice_key {layer.indice_key!r} is taken; only submanifold and inverse layers can share "
            "one, so give this layer another"
        )


# Each function below takes a layer's own copy of its input, and turns it into the output, bar the features.


def submanifold(layer: Windowed, tensor: SparseConvTensor, keyed: bool) -> Rulebook:
    entry = tensor.indice_dict.get(layer.indice_key) if keyed else None
    if entry is not None:
        _check_reuse(layer, entry, tensor)
        tensor.indices = entry.indices
        return entry._rulebook or entry._restore()
    entry = IndiceData(layer, tensor)
    tensor._sites = tensor._current_sites()
    entry._rulebook = Rulebook.submanifold(tensor._sites, entry._geometry())
    if keyed:
        _record(layer, entry, tensor)
    return entry._rulebook


def resampling(layer: Windowed, tensor: SparseConvTensor, shape: list[int] | None = None) -> Rulebook:
    """The rulebook of a strided layer, or of a transposed one whose output has `shape`."""
    if torch.is_inference_mode_enabled():
        # Only ordinary tensors count their versions, which later layers need in order to trust the sites.
        with torch.inference_mode(False):
            return resampling(layer, tensor, shape)
    _check_unused(layer, tensor)
    entry, sites = IndiceData(layer, tensor), tensor._current_sites()
    if sites is not tensor._made_sites:
        strays.check(strays.RESAMPLING, tensor.indices, tensor._grid())
    if shape is None:
        entry._rulebook = Rulebook.strided(sites, entry._geometry())
    else:
        entry._rulebook = Rulebook.transposed(sites, entry._geometry(), shape)
    if sites is not tensor._made_sites:
        strays.poll()
    tensor._sites = tensor._made_sites = sites = entry._rulebook.output
    tensor.indices = entry.out_indices = sites.indices
    tensor.spatial_shape, entry.out_spatial_shape = sites.shape, sites.shape
    _record(layer, entry, tensor)
    return entry._rulebook


def onto(layer: Windowed, tensor: SparseConvTensor, target: SparseConvTensor) -> Rulebook:
    """The rulebook of a layer that writes the sites of `target`, in their order."""
    if not isinstance(target, type(tensor)):
        raise TypeError(f"onto is a {type(target).__name__}; it must be a SparseConvTensor")
    if target.batch_size != tensor.batch_size:
        raise ValueError(
            f"the input has the batch size {tensor.batch_size}, and onto has {target.batch_size}"
        )
    entry, sites = IndiceData(layer, tensor), target._current_sites()
    if layer.subm:
        entry.is_subm, entry.stride = False, [1] * len(layer.stride)
        entry.padding = [size // 2 * dilation for size, dilation in zip(layer.kernel_size, layer.dilation)]
    entry._rulebook = Rulebook.onto(tensor._current_sites(), sites, entry._geometry(), layer.transposed)
    tensor._sites, tensor._made_sites = sites, target._made_sites
    tensor.indices = entry.out_indices = target.indices
    tensor.spatial_shape, entry.out_spatial_shape = [*target.spatial_shape], [*target.spatial_shape]
    if not layer.subm:
        _check_unused(layer, tensor)
    # The target's keys describe the rows from here on. A submanifold layer's own key is its input's.
    tensor.indice_dict = {**tensor.indice_dict, **target.indice_dict}
    if not layer.subm:
        _record(layer, entry, tensor)
    return entry._rulebook


def inverse(layer: Windowed, tensor: SparseConvTensor) -> Rulebook:
    entry = _return_to_input(layer, tensor)
    rulebook = (entry._rulebook or entry._restore()).inverse()
    tensor._sites = rulebook.output
    return rulebook


def _return_to_input(layer: Windowed, tensor: SparseConvTensor) -> IndiceData:
    entry = tensor.indice_dict.get(layer.indice_key)
    if entry is None or entry.is_subm:
        known = [key for key, entry in tensor.indice_dict.items() if not entry.is_subm]
        raise ValueError(
            f"an inverse layer needs the indice_key of an earlier strided, transposed or pooling layer; "
            f"{layer.indice_key!r} is not one of {known}"
        )
    _require_equal(layer, "the kernel size", entry.ksize, layer.kernel_size)
    _require_equal(layer, "the output's spatial shape", entry.out_spatial_shape, tensor.spatial_shape)
    _require_rows(layer, "an output row count of", entry.out_indices, tensor.indices)
    tensor.indices, tensor.spatial_shape = entry.indices, [*entry.spatial_shape]
    return entry


# The same three under a tracer.


def _min_rows(layer: Windowed) -> int:
    """The rows that a batch norm after the layer needs to be sure of."""
    return 2 if layer.training else 1


def _traced_entry(layer: Windowed, input: SparseConvTensor) -> IndiceData:
    # Dynamo keeps a constructor's arguments alive, which would make the features an output of the graph.
    entry = object.__new__(IndiceData)
    IndiceData.__init__(entry, layer, input)
    return entry


def _record_traced(layer: Windowed, entry: IndiceData, output: SparseConvTensor) -> None:
    _record(layer, entry, output)
    if layer.indice_key is not None and is_dynamo_compiling():
        at_exit(entry._defer)


def traced_submanifold(layer: Windowed, tensor: SparseConvTensor, keyed: bool) -> TracedRulebook:
    entry = tensor.indice_dict.get(layer.indice_key) if keyed else None
    if entry is not None:
        _check_reuse(layer, entry, tensor)
        tensor.indices = entry.indices
        return entry._as_traced()
    entry, coords = _traced_entry(layer, tensor), ops.sites(tensor.indices, tensor._grid(), _min_rows(layer))
    entry._traced = entry._with_coords(coords, coords)
    if keyed:
        _record_traced(layer, entry, tensor)
    return entry._traced


def traced_resampling(
    layer: Windowed, tensor: SparseConvTensor, shape: list[int] | None = None
) -> TracedRulebook:
    _check_unused(layer, tensor)
    entry, source = _traced_entry(layer, tensor), ops.sites(tensor.indices, tensor._grid(), _min_rows(layer))
    if shape is None:
        shape = get_conv_output_size(tensor.spatial_shape, *entry._geometry())
    tensor.spatial_shape, entry.out_spatial_shape = [*shape], shape
    target = ops.resample(source, *entry._with_coords(source, source)[2:], _min_rows(layer))
    tensor.indices = entry.out_indices = target.clone()
    entry._traced = entry._with_coords(source, target)
    _record_traced(layer, entry, tensor)
    return entry._traced


def traced_inverse(layer: Windowed, tensor: SparseConvTensor) -> TracedRulebook:
    return _return_to_input(layer, tensor)._as_traced()
