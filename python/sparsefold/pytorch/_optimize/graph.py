"""The native half of a recording, in the terms of the model file."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..._native import Model
from .keys import Resampling

FLOATS = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


@dataclass(eq=False)
class Level:
    """One set of sites. Values of one level have the same rows."""

    # The number of rows, the grid's extents and the batch size, as the model's code sees them.
    rows: Any
    shape: list[Any]
    batch: Any
    made_by: Resampling | None = None
    below: dict[str, Level] = field(default_factory=dict)


@dataclass(eq=False)
class Value:
    """The input, or the result of a layer."""

    level: Level
    channels: int
    dtype: torch.dtype
    name: str = "input"
    # Its tensors are still torch's.
    operation: Any = None
    inputs: tuple[Value, ...] = ()
    dense: bool = False


class Graph:
    def __init__(self, input: Value) -> None:
        self.input = input
        self.layers: list[Value] = []
        # The model's tensors that its weights were made of.
        self.sources: list[Tensor] = []

    def add(self, name: str, operation: Any, *inputs: Value, **changes: Any) -> Value:
        """Appends a layer whose result is like its first input, but for `changes`."""
        like = {"level": inputs[0].level, "channels": inputs[0].channels, "dtype": inputs[0].dtype, **changes}
        self.layers.append(Value(name=name, operation=operation, inputs=inputs, **like))
        return self.layers[-1]

    def cast(self, input: Value, dtype: torch.dtype) -> Value:
        if input.dtype == dtype:
            return input
        return self.add("cast", {"cast": {"dtype": FLOATS[dtype]}}, input, dtype=dtype)

    def convolve(
        self, name: str, input: Value, geometry: Any, weight: Tensor, bias: Tensor | None, **changes: Any
    ) -> Value:
        """`weight` is `[output channels, *kernel, input channels of a group]`."""
        groups, weight = input.channels // weight.shape[-1], weight.reshape(len(weight), -1, weight.shape[-1])
        fields = {"geometry": geometry, "groups": groups, "weight": weight, "bias": bias}
        return self.add(name, {"convolution": fields}, input, channels=len(weight), **changes)

    def model(self, outputs: dict[str, Value], **entries: Any) -> Model:
        """The layers that the outputs need, with a copy of their weights."""
        needed = set(outputs.values())
        for layer in reversed(self.layers):
            if layer in needed:
                needed.update(layer.inputs)
        numbers, layers = {self.input: 0}, []
        tensors: dict[str, tuple[str, list[int], bytes]] = {}

        def stored(layer: Value, role: str, field: Any) -> Any:
            if not isinstance(field, Tensor):
                return field
            name = f"{layer.name}.{role}"
            name += f".{len(numbers)}" if name in tensors else ""
            field = field if field.dtype in FLOATS else field.float()
            tensors[name] = FLOATS[field.dtype], [*field.shape], host_bytes(field)
            return name

        for layer in filter(needed.__contains__, self.layers):
            operation = layer.operation
            if isinstance(operation, dict):
                [(kind, fields)] = operation.items()
                operation = {kind: {role: stored(layer, role, field) for role, field in fields.items()}}
            inputs = [numbers[input] for input in layer.inputs]
            layers.append({"name": layer.name, "inputs": inputs, "operation": operation})
            numbers[layer] = len(numbers)
        axes, dtype = len(self.input.level.shape), FLOATS[self.input.dtype]
        description = {
            "input": {"axes": axes, "channels": self.input.channels, "dtype": dtype},
            "layers": layers,
            "outputs": [{"name": name, "value": numbers[value]} for name, value in outputs.items()],
            **entries,
        }
        return Model(json.dumps(description), tensors)


def host_bytes(tensor: Tensor) -> bytes:
    # NumPy's view of the tensor itself would count as a write to it.
    copy = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    return copy.reshape(-1).view(torch.uint8).numpy().tobytes()
