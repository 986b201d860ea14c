"""Records sparse layers."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator
from threading import get_ident
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from .._recorders import RECORDERS
from .._rulebooks import IndiceData
from ..core import SparseConvTensor
from .graph import FLOATS, Graph, Level, Value
from .keys import Filing, Resampling, is_reusable
from .operations import Operations
from .tape import Node, Symbol, Tape, concrete

if TYPE_CHECKING:
    from .._convolution import SparseConvolution
    from .._layer import WindowedLayer

# Computes a layer's features as usual, and turns the rest of the tensor into the layer's output.
Eager = Callable[[SparseConvTensor], Tensor]


class Entry:
    """Stands for an entry of `indice_dict`. Its origin is an argument, or a layer between two levels."""

    def __init__(self, tape: Tape, real: IndiceData, origin: Node | tuple[Level, Level, Filing]) -> None:
        self.tape, self.real, self.origin = tape, real, origin

    def __getattr__(self, name: str) -> Any:
        raise self.tape.refuse(f"it reads {name} from an entry of indice_dict")


def _window(layer: WindowedLayer) -> dict[str, list[int]]:
    fields = layer.kernel_size, layer.stride, layer.padding, layer.dilation
    return dict(zip(("kernel", "stride", "padding", "dilation"), ([*map(int, field)] for field in fields)))


def _same(first: Any, second: Any) -> bool:
    return first is second or (type(first) is type(second) is int and first == second)


class Recorder(Operations):
    """The native call begins at the first sparse layer, and every later one must read a native value."""

    graph: Graph

    def __init__(self, state: list[Tensor], names: dict[int, str]) -> None:
        super().__init__(state, names)
        # The features, indices, spatial shape and batch size that the native call gets.
        self.entrance: list[Any] = []
        self.example: Tensor
        # For each level but the input's, the line that takes one of its outputs from the native call.
        self.exits: dict[Level, Node] = {}
        self._samples: Level

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        RECORDERS[get_ident()] = self
        try:
            with self:
                yield
        finally:
            del RECORDERS[get_ident()]

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        recorder = RECORDERS.pop(get_ident(), None)
        try:
            with torch._C.DisableTorchFunction():
                yield
        finally:
            if recorder is not None:
                RECORDERS[get_ident()] = recorder

    def begin(self, tensor: SparseConvTensor) -> None:
        """Makes a tensor the graph's input, unless it cannot be one."""
        features, indices = tensor._features, tensor.indices
        if features.dtype not in FLOATS or features.ndim != 2 or features.shape[:1] != indices.shape[:1]:
            return
        self.entrance = [*map(self.refer, (features, indices, tensor.spatial_shape, tensor.batch_size))]
        rows = Symbol(self.tape, self.tape.add("{}.shape[0]", self.entrance[1]), len(indices))
        self.tape.require(
            "{}.shape == ({}, {})", self.entrance[0], rows.node, features.shape[1], volatile=False
        )
        level = Level(rows, [*tensor.spatial_shape], tensor.batch_size)
        self._samples = Level(level.batch, [], level.batch)
        self.restart(Graph(Value(level, features.shape[1], features.dtype)))
        self.entrance[0].value, self.entrance[1].level = self.graph.input, level
        self.example = features

    def convolve(self, layer: SparseConvolution, tensor: SparseConvTensor, eager: Eager) -> Tensor:
        with self.paused():
            input, window = self._enter(layer, tensor), _window(layer)
            features, real = self._run(layer, tensor, eager)
            geometry: Any
            if layer.conv1x1:
                geometry, level = "linear", input.level
            elif layer.subm:
                geometry = {"submanifold": {"kernel": window["kernel"], "dilation": window["dilation"]}}
                level = self._stay(layer, input.level, tensor, real)
            elif layer.inverse:
                geometry, level = "inverse", self._return(layer, input.level, tensor, real)
            else:
                geometry = {"strided": {"window": window}}
                if layer.transposed:
                    # spconv's output size leaves out dilation.
                    axes = zip(layer.output_padding, window["kernel"], window["dilation"])
                    growth = [extra - (kernel - 1) * (dilation - 1) for extra, kernel, dilation in axes]
                    geometry = {"transposed": {"window": window, "growth": growth}}
                level = self._resample(layer, geometry, input.level, tensor, real)
            # Under autocast the result has another type than the input.
            input = self.graph.cast(input, features.dtype)
            self.graph.sources += [*layer.parameters(), *layer.buffers()]
            self.graph.sources += [held for held in vars(layer).values() if isinstance(held, Tensor)]
            value = self.graph.convolve(
                self._name(layer), input, geometry, layer.weight, layer.bias, level=level
            )
            return self._leave(features, value)

    def pool(self, layer: WindowedLayer, pooling: str, tensor: SparseConvTensor, eager: Eager) -> Tensor:
        with self.paused():
            input, window = self._enter(layer, tensor), _window(layer)
            features, real = self._run(layer, tensor, eager)
            level = self._resample(layer, {"strided": {"window": window}}, input.level, tensor, real)
            operation = {"pool": {"pooling": pooling, "window": window}}
            return self._leave(features, self.graph.add(self._name(layer), operation, input, level=level))

    def global_pool(self, layer: nn.Module, pooling: str, tensor: SparseConvTensor, eager: Eager) -> Tensor:
        with self.paused():
            input, operation = self._enter(layer, tensor), {"global_pool": {"pooling": pooling}}
            value = self.graph.add(self._name(layer), operation, input, level=self._samples)
            return self._leave(self._run(layer, tensor, eager)[0], value)

    def densify(self, channels_first: bool, tensor: SparseConvTensor, eager: Eager) -> Tensor:
        with self.paused():
            input = self._enter(None, tensor)
            value = self.graph.add("dense", {"dense": {"channels_first": channels_first}}, input, dense=True)
            return self._leave(self._run(None, tensor, eager)[0], value)

    def _name(self, layer: nn.Module | None) -> str:
        if layer is None:
            return "dense()"
        if id(layer) not in self.names:
            raise self.tape.refuse(f"it calls a {type(layer).__name__} that is not among its modules")
        return self.names[id(layer)] or type(layer).__name__

    def _enter(self, layer: nn.Module | None, tensor: SparseConvTensor) -> Value:
        """The native value that a sparse layer reads."""
        features, indices = self.node_of(tensor._features), self.node_of(tensor.indices)

        def fits() -> bool:
            if features.value is None or features.value.dense or indices.level is not features.value.level:
                return False
            ours, theirs = (
                [indices.level.batch, *indices.level.shape],
                [tensor.batch_size, *tensor.spatial_shape],
            )
            return len(ours) == len(theirs) and all(map(_same, ours, theirs))

        if not self.tape.late and not fits():
            self.begin(tensor)
        if features.value is None or not fits():
            culprits = [node for node in self.tape.ancestors(features) if node.is_torch and node.late]
            what = (
                f"the result of {culprits[0].operation}"
                if culprits
                else "a tensor whose sites it did not make"
            )
            raise self.tape.refuse(f"{self._name(layer)} reads {what}, which the native side does not have")
        self.tape.late = True
        return features.value

    def _run(self, layer: Any, tensor: SparseConvTensor, eager: Eager) -> tuple[Tensor, SparseConvTensor]:
        """A layer's real result, and the rest of its real output."""
        if getattr(layer, "record_voxel_count", False):
            raise self.tape.refuse(f"{self._name(layer)} records its voxel count")
        real = tensor.shadow_copy()
        real.spatial_shape, real.batch_size = concrete(real.spatial_shape), concrete(real.batch_size)
        real.indice_dict = {key: entry.real for key, entry in self._keys(tensor).items()}
        return eager(real), real

    def _leave(self, features: Tensor, value: Value) -> Tensor:
        self.register(features, self.tape.add("", value=value, volatile=True))
        return features

    def _keys(self, tensor: Any) -> dict[Any, Entry]:
        return {**tensor.indice_dict}

    def _file(self, layer: WindowedLayer, levels: tuple[Level, Level], tensor: Any, real: Any) -> None:
        if layer.indice_key is not None:
            entry = real.indice_dict[layer.indice_key]
            names = "is_subm", "is_transposed", "ksize", "stride", "padding", "dilation"
            filing = Filing(
                levels[0].made_by, levels[1].made_by, {name: getattr(entry, name) for name in names}
            )
            tensor.indice_dict = {
                **tensor.indice_dict,
                layer.indice_key: Entry(self.tape, entry, (*levels, filing)),
            }

    def _stay(self, layer: WindowedLayer, level: Level, tensor: SparseConvTensor, real: Any) -> Level:
        """The level of a submanifold layer, which takes its key's rulebook without comparing the sites."""
        entry = self._keys(tensor).get(layer.indice_key)
        if entry is None:
            self._file(layer, (level, level), tensor, real)
            return level
        if isinstance(entry.origin, Node):
            sites = (
                tensor.indices,
                tensor.spatial_shape,
                tensor.batch_size,
                [layer.kernel_size, layer.dilation],
            )
            self.tape.require("{}({}, *{})", is_reusable, entry.origin, self.refer(sites), volatile=False)
            fits = level.made_by is None and is_reusable(entry.real, *concrete(sites))
        else:
            fits = entry.origin[0] is level
        if not fits:
            key = layer.indice_key
            raise self.tape.refuse(f"{self._name(layer)} reuses the key {key!r}, which may be of other sites")
        return level

    def _return(self, layer: WindowedLayer, level: Level, tensor: SparseConvTensor, real: Any) -> Level:
        """The level of an inverse layer."""
        origin = self._keys(tensor)[layer.indice_key].origin
        if isinstance(origin, Node) or origin[1] is not level:
            raise self.tape.refuse(f"{self._name(layer)} inverts a layer that did not make its sites here")
        tensor.indices, tensor.spatial_shape, tensor._sites = real.indices, [*origin[0].shape], real._sites
        return origin[0]

    def _resample(
        self, layer: Any, geometry: Any, source: Level, tensor: SparseConvTensor, real: Any
    ) -> Level:
        """The level of a strided, transposed or pooling layer. Equal layers on one level make one level."""
        tape, key = self.tape, json.dumps(geometry)
        if key in source.below:
            level = source.below[key]
            indices = tape.add("{}[1].clone()", self.exits[level], level=level)
        else:
            made_by = Resampling(source.made_by, (*_window(layer).values(),), None)
            made_by.output_padding = [*layer.output_padding] if layer.transposed else None
            output = tape.add("", volatile=True)
            indices = tape.add("{}[1]", output)
            extents = (tape.add("{}[2][{}]", output, axis, volatile=False) for axis in range(layer.ndim))
            shape = [Symbol(tape, node, extent) for node, extent in zip(extents, real.spatial_shape)]
            rows = Symbol(tape, tape.add("{}.shape[0]", indices), len(real.indices))
            indices.level = level = source.below[key] = Level(rows, shape, source.batch, made_by)
            self.exits[level] = output
        self.register(real.indices, indices)
        tensor.indices, tensor.spatial_shape, tensor._sites = real.indices, [*level.shape], real._sites
        self._file(layer, (source, level), tensor, real)
        return level
