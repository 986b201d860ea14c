"""The layers of one native call, in the terms of the model file."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from .._native import Model

FLOATS = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}

_NORMS = {"layer_norm", "rms_norm", "group_norm", "softmax"}
_ACTIVATIONS = {"relu", "leaky_relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "elu", "prelu", "clamp"}

# Gives the present value of a node that depends on the weights alone.
Evaluate = Callable[[Node], Tensor]

# Appends a layer to a file, given its operation and the numbers of its inputs, and returns its own number.
Write = Callable[[Any, "list[int]"], int]


class NotNative(Exception):
    """Only PyTorch can do what an operation's arguments ask."""


def require(condition: object) -> None:
    if not condition:
        raise NotNative


def is_lattice(grid: Any) -> bool:
    """For a grid of expressions."""
    return bool(grid[1] == 0)


@dataclass(eq=False)
class Constant:
    """A tensor that does not depend on the input. It is computed again whenever the weights change."""

    shape: list[int]
    compute: Callable[[Evaluate], Tensor]
    sources: frozenset[Node] = frozenset()
    """The model's tensors that it is made of."""
    node: Node | None = None
    """The node whose result it is, if any."""
    uniform: float | None = None
    """The number that all its elements are known to equal."""
    elements: Node | None = None
    """A node whose result has the same elements in the same order, if any is known."""

    def map(self, function: Callable[[Tensor], Tensor], *shape: int) -> Constant:
        compute = self.compute
        return Constant([*shape], lambda evaluate: function(compute(evaluate)), self.sources)

    def reshaped(self, *shape: int) -> Constant:
        reshaped = self.map(lambda tensor: tensor.reshape(shape), *shape)
        return replace(reshaped, uniform=self.uniform, elements=self.elements)

    @staticmethod
    def full(value: float, *shape: int) -> Constant:
        return Constant(
            [*shape],
            lambda _: torch.full(shape, float(value), dtype=torch.float32, device="cpu"),
            uniform=value,
        )


@dataclass(eq=False)
class Level:
    """One set of sites. Values of one level have the same rows."""

    grid: list[Any] | None
    """The batch size and the spatial shape, as expressions. Merged rows have none until they are read."""
    parent: Level | None = None
    geometry: Any = None
    """How a strided or transposed layer made it of its parent."""
    parts: list[Any] = field(default_factory=list)
    """The `Columns` whose rows it has, one after another or merged."""
    is_merged: bool = False
    united: list[Level] = field(default_factory=list)
    """The levels on a lattice of which it is the union."""
    is_pruned: bool = False
    """Whether a mask picked its rows from its parent's."""
    coords: Node | None = None
    """The first node that names it."""
    rows: Any = None
    """Its row count, as an expression."""
    children: dict[Any, Level] = field(default_factory=dict)


@dataclass(eq=False)
class Value:
    """A segment's input, or the result of one of its layers."""

    segment: Segment
    own_level: Level | None
    """None stands for the segment's, which is unknown until a sparse layer reads one of its values."""
    channels: int
    dtype: torch.dtype
    name: str = "input"
    operation: Any = None
    """Its JSON, with constants in place of the tensors' names, or a function that writes its layers."""
    inputs: tuple[Value, ...] = ()
    dense_axes: list[list[int]] | None = None
    """Of a dense result: for each axis, those of the plain dense tensor that it joins."""

    @property
    def kind(self) -> str:
        """The name of its operation in the model file, if it is one layer."""
        return next(iter(self.operation)) if isinstance(self.operation, dict) else str(self.operation)

    @property
    def fields(self) -> dict[str, Any]:
        return self.operation[self.kind] if isinstance(self.operation, dict) else {}

    @property
    def level(self) -> Level | None:
        return self.own_level or self.segment.level


class Segment:
    """Layers that descend from one tensor of features."""

    def __init__(self, features: Node, channels: int, dtype: torch.dtype) -> None:
        self.features, self.input = features, Value(self, None, channels, dtype)
        self.layers: list[Value] = []
        # The first sparse layer gives it sites. The native call takes that layer's place in the graph.
        self.level: Level | None = None
        self.start: Node | None = None
        self.grid: list[Any] = []
        self.is_abandoned = False
        # The level of globally pooled values, which have a row for each sample.
        self.samples = Level([])
        self.group_norms: dict[Any, Value] = {}

    def operands(self) -> list[Any]:
        """The nodes of the features and coords that the native call reads, then its grid's nodes or sizes."""
        assert self.level is not None
        return [self.features, self.level.coords, *self.grid]

    def add(self, name: str, operation: Any, *inputs: Value, **changes: Any) -> Value:
        """Appends a layer whose result is like its first input, but for `changes`."""
        first = inputs[0]
        like = {"own_level": first.own_level, "channels": first.channels, "dtype": first.dtype, **changes}
        self.layers.append(Value(self, name=name, operation=operation, inputs=inputs, **like))
        return self.layers[-1]

    def cast(self, input: Value, dtype: torch.dtype) -> Value:
        """A value in a type. It is the value itself if that has the type."""
        if input.dtype == dtype:
            return input
        narrow = self._without_widening(input, dtype)
        return narrow or self.add("cast", {"cast": {"dtype": FLOATS[dtype]}}, input, dtype=dtype)

    def copy(self, input: Value) -> Value:
        """An equal value that has memory of its own."""
        if input.dense_axes:
            return self.add(input.name, input.operation, *input.inputs, dense_axes=input.dense_axes)
        return self.add("copy", {"cast": {"dtype": FLOATS[input.dtype]}}, input)

    def _without_widening(self, result: Value, dtype: torch.dtype) -> Value | None:
        """For a norm and any activations of a value that was widened from `dtype`, the same of that value.

        A norm and its chain compute in float32 and round once in any case. So this saves two passes.
        """
        steps = [result]
        while steps[-1].kind in _ACTIVATIONS:
            steps.append(steps[-1].inputs[0])
        if steps[-1].kind not in _NORMS or result.dtype != torch.float32:
            return None
        [widened] = steps[-1].inputs
        if widened.kind != "cast" or widened.inputs[0].dtype != dtype:
            return None
        value = widened.inputs[0]
        for step in reversed(steps):
            value = self.add(step.name, step.operation, value)
        return value

    def convolve(
        self,
        name: str,
        input: Value,
        geometry: Any,
        weight: Constant,
        bias: Constant | None,
        *onto: Value,
        **changes: Any,
    ) -> Value:
        """`weight` is `[outputs, *kernel, inputs of a group]`. It writes the sites of any `onto`."""
        channels, group = weight.shape[0], weight.shape[-1]
        weight = weight.reshaped(channels, math.prod(weight.shape[1:-1]), group)
        fields = {"geometry": geometry, "groups": input.channels // group, "weight": weight, "bias": bias}
        return self.add(name, {"convolution": fields}, input, *onto, channels=channels, **changes)

    def last_on(self, level: Level) -> Value | None:
        """The latest rows on a level. Reading those leaves the layers before them free to fuse."""
        values = reversed([self.input, *self.layers])
        return next((value for value in values if value.level is level and not value.dense_axes), None)

    def needed(self, outputs: Iterable[Value]) -> list[Value]:
        """The layers that lead to the outputs."""
        needed = set(outputs)
        for layer in reversed(self.layers):
            if layer in needed:
                needed.update(layer.inputs)
        return [layer for layer in self.layers if layer in needed]

    def sources(self, outputs: Iterable[Value]) -> set[Node]:
        """The model's tensors that those layers read."""
        fields = (field for layer in self.needed(outputs) for field in layer.fields.values())
        return {source for field in fields if isinstance(field, Constant) for source in field.sources}

    def model(
        self, outputs: dict[str, Value], evaluate: Evaluate, dtype: torch.dtype | None = None, **entries: Any
    ) -> Model:
        """The layers that the outputs need, with a copy of their weights. All compute in any `dtype`."""
        spellings = {layer: _computed(layer, evaluate) for layer in self.needed(outputs.values())}
        if dtype is not None:
            _convert(spellings, [*outputs.values()], dtype)
        description, tensors = self.describe(outputs, spellings, dtype, **entries)
        return Model(description, {name: _stored(tensor) for name, tensor in tensors.items()})

    def describe(
        self,
        outputs: dict[str, Value],
        spellings: dict[Value, Spelling],
        dtype: torch.dtype | None = None,
        **entries: Any,
    ) -> tuple[str, dict[str, Any]]:
        """The JSON of the layers that the outputs need, and the tensors or constants that it names.

        A layer that has no spelling is left out.
        """
        assert self.level is not None
        file, numbers = _File(), {self.input: 0}
        for layer in self.needed(outputs.values()):
            inputs, write = (
                [numbers[input] for input in layer.inputs],
                functools.partial(file.write, layer.name),
            )
            if callable(layer.operation):
                numbers[layer] = layer.operation(write, inputs)
            elif layer in spellings:
                kind, fields = spellings[layer]
                numbers[layer] = write({kind: fields} if fields else kind, inputs)
            else:
                numbers[layer] = inputs[0]
        input = {
            "axes": len(self.grid) - 1,
            "channels": self.input.channels,
            "lattice": is_lattice(self.level.grid),
        }
        description = {
            "input": {**input, "dtype": FLOATS[dtype or self.input.dtype]},
            "layers": file.layers,
            "outputs": [{"name": name, "value": numbers[value]} for name, value in outputs.items()],
            **entries,
        }
        return json.dumps(description), file.tensors


class _File:
    """The layers and tensors of a model file that is being written."""

    def __init__(self) -> None:
        self.layers: list[dict[str, Any]] = []
        self.tensors: dict[str, Tensor | Constant] = {}

    def write(self, name: str, operation: Any, inputs: list[int]) -> int:
        if isinstance(operation, dict):
            [(kind, fields)] = operation.items()
            operation = {kind: {role: self._store(f"{name}.{role}", field) for role, field in fields.items()}}
        self.layers.append({"name": name, "inputs": inputs, "operation": operation})
        return len(self.layers)

    def _store(self, name: str, field: Any) -> Any:
        """What stands for a field in the JSON: for a tensor, its name."""
        if not isinstance(field, (Tensor, Constant)):
            return field
        name += f".{len(self.layers)}" if name in self.tensors else ""
        self.tensors[name] = field
        return name


def _stored(tensor: Tensor) -> tuple[str, list[int], bytes]:
    tensor = tensor if tensor.dtype in FLOATS else tensor.float()
    flat = tensor.clone(memory_format=torch.contiguous_format).reshape(-1)
    return FLOATS[tensor.dtype], [*tensor.shape], flat.view(torch.uint8).numpy().tobytes()


# A layer's kind, and its fields with tensors in place of the constants.
Spelling = tuple[str, dict[str, Any]]


def _computed(layer: Value, evaluate: Evaluate) -> Spelling:
    def computed(field: Any) -> Any:
        return field.compute(evaluate).detach().cpu() if isinstance(field, Constant) else field

    return layer.kind, {role: computed(field) for role, field in layer.fields.items()}


def _convert(layers: dict[Value, Spelling], outputs: list[Value], dtype: torch.dtype) -> None:
    """Rounds the convolutions' weights to `dtype`, after folding into each the batch norm that follows it."""
    read = [*outputs, *(input for layer in layers for input in layer.inputs)]
    for layer, (kind, norm) in [*layers.items()]:
        before, convolution = layers.get(layer.inputs[0], ("", {}))
        if kind == "cast":
            norm["dtype"] = FLOATS[dtype]
        elif kind == "batch_norm" and before == "convolution" and read.count(layer.inputs[0]) == 1:
            scale = norm["weight"] / (norm["variance"] + norm["epsilon"]).sqrt()
            bias = 0 if convolution["bias"] is None else convolution["bias"].float()
            convolution["weight"] = convolution["weight"].float() * scale[:, None, None]
            convolution["bias"] = (bias - norm["mean"]) * scale + norm["bias"]
            del layers[layer]
    for kind, fields in layers.values():
        if kind == "convolution":
            fields["weight"] = fields["weight"].to(dtype)
