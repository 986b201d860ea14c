"""The rulebooks that layers make, and share through their `indice_key`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Protocol

import torch
from torch import Tensor

from .._native import Rulebook, Sites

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


class IndiceData:
    """An entry of `indice_dict`: the rows that a layer read and wrote, and its geometry."""

    # The rulebook is missing after pickling and in a compiled graph, where `_coords` stands for it.
    _rulebook: Rulebook | None = None
    _coords: Tensor | None = None

    def __init__(self, layer: Windowed, input: SparseConvTensor) -> None:
        self.indices = self.out_indices = input.indices
        self.spatial_shape = self.out_spatial_shape = [*input.spatial_shape]
        self.batch_size = input.batch_size
        self.is_subm, self.is_transposed = layer.subm, layer.transposed
        self.ksize, self.stride = layer.kernel_size, layer.stride
        self.padding, self.dilation = layer.padding, layer.dilation

    def _geometry(self) -> tuple[list[int], ...]:
        return self.ksize, self.stride, self.padding, self.dilation

    def _restore(self) -> Rulebook:
        indices = self.indices if self._coords is None else self._coords
        input = Sites.of(indices, self.spatial_shape, self.batch_size, None)
        if self.is_subm:
            self._rulebook = Rulebook.submanifold(input, self._geometry())
        else:
            output = Sites.of(self.out_indices, self.out_spatial_shape, self.batch_size, None)
            self._rulebook = Rulebook.onto(input, output, self._geometry(), self.is_transposed)
        return self._rulebook

    def _describes(self, indices: Tensor, shape: list[int], batch: int) -> bool:
        """Whether the rulebook is known to read exactly these sites."""
        return self._rulebook is not None and self._rulebook.input.are_of(indices, shape, batch)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_rulebook": None, "_coords": None}


def record(layer: Windowed, entry: IndiceData, output: SparseConvTensor) -> None:
    """Files the entry under the layer's key, in a new dictionary so that sibling branches do not see it."""
    if layer.indice_key is not None:
        output.indice_dict = {**output.indice_dict, layer.indice_key: entry}


def _require_equal(layer: Windowed, what: str, recorded: object, found: object) -> None:
    if recorded != found:
        raise ValueError(
            f"the indice_key {layer.indice_key!r} was recorded with {what} {recorded}, but this layer has "
            f"{found}; layers that share a key must agree, so give it another"
        )


def check_reuse(layer: Windowed, entry: IndiceData, input: SparseConvTensor) -> None:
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
    _require_equal(layer, "a row count of", entry.indices.shape[0], input.indices.shape[0])


# Each function below takes a layer's own copy of its input, and turns it into the output, bar the features.


def submanifold(layer: Windowed, tensor: SparseConvTensor, keyed: bool) -> Rulebook:
    entry = tensor.indice_dict.get(layer.indice_key) if keyed else None
    if entry is not None:
        check_reuse(layer, entry, tensor)
        tensor.indices = entry.indices
        return entry._rulebook or entry._restore()
    entry = IndiceData(layer, tensor)
    tensor._sites = tensor._current_sites()
    entry._rulebook = Rulebook.submanifold(tensor._sites, entry._geometry())
    if keyed:
        record(layer, entry, tensor)
    return entry._rulebook


def resampling(layer: Windowed, tensor: SparseConvTensor, shape: list[int] | None = None) -> Rulebook:
    """The rulebook of a strided layer, or of a transposed one whose output has `shape`."""
    if torch.is_inference_mode_enabled():
        # Only ordinary tensors count their versions, which later layers need in order to trust the sites.
        with torch.inference_mode(False):
            return resampling(layer, tensor, shape)
    if layer.indice_key in tensor.indice_dict:
        raise ValueError(
            f"the indice_key {layer.indice_key!r} is taken; only submanifold and inverse layers can share "
            "one, so give this layer another"
        )
    entry, sites = IndiceData(layer, tensor), tensor._current_sites()
    if shape is None:
        entry._rulebook = Rulebook.strided(sites, entry._geometry())
    else:
        entry._rulebook = Rulebook.transposed(sites, entry._geometry(), shape)
    tensor._sites = sites = entry._rulebook.output
    tensor.indices = entry.out_indices = sites.indices
    tensor.spatial_shape, entry.out_spatial_shape = sites.shape, sites.shape
    record(layer, entry, tensor)
    return entry._rulebook


def inverse(layer: Windowed, tensor: SparseConvTensor) -> Rulebook:
    entry = tensor.indice_dict.get(layer.indice_key)
    if entry is None or entry.is_subm:
        known = [key for key, entry in tensor.indice_dict.items() if not entry.is_subm]
        raise ValueError(
            f"an inverse layer needs the indice_key of an earlier strided, transposed or pooling layer; "
            f"{layer.indice_key!r} is not one of {known}"
        )
    _require_equal(layer, "the kernel size", entry.ksize, layer.kernel_size)
    _require_equal(layer, "the output's spatial shape", entry.out_spatial_shape, tensor.spatial_shape)
    _require_equal(layer, "an output row count of", entry.out_indices.shape[0], tensor.indices.shape[0])
    rulebook = (entry._rulebook or entry._restore()).inverse()
    tensor.indices, tensor.spatial_shape = entry.indices, [*entry.spatial_shape]
    tensor._sites = rulebook.output
    return rulebook
