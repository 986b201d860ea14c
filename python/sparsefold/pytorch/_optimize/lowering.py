"""The torch operations that the native side has.

Each function takes its namesake's arguments, with a `Value` for every tensor that depends on the input, and
adds layers to the graph. It raises `NotNative` where only PyTorch can do what the arguments ask.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .graph import FLOATS, Graph, Value

_LARGEST = torch.finfo(torch.float32).max


class NotNative(Exception):
    pass


@dataclass
class Call:
    """The graph, a name for the new layers, and what torch returned."""

    graph: Graph
    name: str
    result: Tensor

    def add(self, operation: Any, *inputs: Value, **changes: Any) -> Value:
        _require(all(type(input) is Value and input.level is inputs[0].level for input in inputs))
        return self.graph.add(self.name, operation, *inputs, **changes)


LOWERINGS: dict[str, Callable[..., Value]] = {}


def _lowers(*names: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    def register(function: Callable[..., Value]) -> Callable[..., Value]:
        LOWERINGS.update(dict.fromkeys(names, function))
        return function

    return register


def _require(condition: bool) -> None:
    if not condition:
        raise NotNative


def _number(number: Any) -> float:
    _require(isinstance(number, (int, float)) and abs(number) <= _LARGEST)
    return float(number)


def _per_channel(operand: Any, input: Value) -> Tensor:
    """A number or a constant tensor, as one value for each channel."""
    _require(type(input) is Value)
    if not isinstance(operand, Tensor):
        return torch.full([input.channels], _number(operand), dtype=torch.float32, device="cpu")
    _require(
        operand.ndim <= 2 and math.prod(operand.shape[:-1]) == 1 and operand.numel() in (1, input.channels)
    )
    return operand.reshape(-1).float().expand(input.channels)


@_lowers("relu")
def _relu(call: Call, input: Value, inplace: bool = False) -> Value:
    return call.add("relu", input)


@_lowers("silu")
def _silu(call: Call, input: Value, inplace: bool = False) -> Value:
    return call.add("silu", input)


@_lowers("sigmoid")
def _sigmoid(call: Call, input: Value) -> Value:
    return call.add("sigmoid", input)


@_lowers("gelu")
def _gelu(call: Call, input: Value, approximate: str = "none") -> Value:
    return call.add("gelu" if approximate == "none" else "gelu_tanh", input)


@_lowers("leaky_relu")
def _leaky_relu(call: Call, input: Value, negative_slope: float = 0.01, inplace: bool = False) -> Value:
    return call.add({"leaky_relu": {"slope": _number(negative_slope)}}, input)


@_lowers("clamp", "clip", "clamp_min")
def _clamp(call: Call, input: Value, min: Any = None, max: Any = None) -> Value:
    min, max = (None if bound is None else _number(bound) for bound in (min, max))
    _require(min is None or max is None or min <= max)
    return call.add({"clamp": {"min": min, "max": max}}, input)


@_lowers("clamp_max")
def _clamp_max(call: Call, input: Value, max: Any) -> Value:
    return _clamp(call, input, max=max)


@_lowers("hardtanh")
def _hardtanh(call: Call, input: Value, min_val: Any = -1, max_val: Any = 1, inplace: bool = False) -> Value:
    return _clamp(call, input, min_val, max_val)


@_lowers("relu6")
def _relu6(call: Call, input: Value, inplace: bool = False) -> Value:
    return _clamp(call, input, 0, 6)


@_lowers("mul", "rmul", "imul", "multiply")
def _multiply(call: Call, input: Any, other: Any) -> Value:
    input, other = (input, other) if type(input) is Value else (other, input)
    return call.add({"scale": {"weight": _per_channel(other, input)}}, input)


@_lowers("div", "truediv", "itruediv", "true_divide")
def _divide(call: Call, input: Value, other: Any) -> Value:
    factors = 1 / _per_channel(other, input)
    _require(bool(factors.isfinite().all()))
    return _multiply(call, input, factors)


@_lowers("neg")
def _negate(call: Call, input: Value) -> Value:
    return _multiply(call, input, -1)


@_lowers("clone")
def _clone(call: Call, input: Value) -> Value:
    return _multiply(call, input, 1)


@_lowers("add", "radd", "iadd")
def _add(call: Call, input: Any, other: Any, *, alpha: float = 1) -> Value:
    if type(input) is not Value:
        return _add(call, other if alpha == 1 else _multiply(call, other, alpha), input)
    if type(other) is not Value:
        return call.add({"bias": {"bias": _per_channel(other, input) * _number(alpha)}}, input)
    _require(input.channels == other.channels)
    return call.add({"add": {"factor": _number(alpha)}}, input, other)


@_lowers("sub", "isub", "subtract")
def _subtract(call: Call, input: Any, other: Any, *, alpha: float = 1) -> Value:
    return _add(call, input, other, alpha=-alpha)


@_lowers("rsub")
def _subtract_from(call: Call, input: Any, other: Any) -> Value:
    return _subtract(call, other, input)


@_lowers("to", "float", "half", "bfloat16", "type", "type_as")
def _cast(call: Call, input: Value, *_: Any, **__: Any) -> Value:
    # A copy of the same type must not become an alias.
    return call.add({"cast": {"dtype": FLOATS[call.result.dtype]}}, input, dtype=call.result.dtype)


@_lowers("cat", "concat", "concatenate")
def _concatenate(call: Call, tensors: Sequence[Value], dim: int = 0, axis: int = 0) -> Value:
    _require((dim or axis) in (1, -1) and all(type(part) is Value for part in tensors))
    if len(tensors) == 1:
        return _clone(call, tensors[0])
    parts = [call.graph.cast(part, call.result.dtype) for part in tensors]
    return call.add("concatenate", *parts, channels=call.result.shape[1])


@_lowers("batch_norm")
def _batch_norm(
    call: Call,
    input: Value,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    _require(not training)
    operands = running_mean, running_var, 1 if weight is None else weight, 0 if bias is None else bias
    vectors = (_per_channel(operand, input) for operand in operands)
    fields = dict(zip(("mean", "variance", "weight", "bias"), vectors), epsilon=_number(eps))
    return call.add({"batch_norm": fields}, input)


@_lowers("linear")
def _linear(call: Call, input: Value, weight: Any, bias: Any = None) -> Value:
    _require(type(input) is Value and isinstance(weight, Tensor) and weight.ndim == 2)
    # Under autocast the product has another type than its input.
    input = call.graph.cast(input, call.result.dtype)
    if bias is not None:
        bias = _per_channel(bias, Value(input.level, len(weight), input.dtype))
    return call.graph.convolve(call.name, input, "linear", weight, bias)


@_lowers("mm", "matmul")
def _product(call: Call, input: Value, other: Any) -> Value:
    return _product_with_bias(call, None, input, other)


@_lowers("addmm")
def _product_with_bias(call: Call, input: Any, mat1: Value, mat2: Any) -> Value:
    _require(isinstance(mat2, Tensor) and mat2.ndim == 2)
    return _linear(call, mat1, mat2.T, input)


@dataclass
class Grouped:
    """A value viewed as `[rows, groups, channels of a group]`."""

    value: Value
    groups: int


@_lowers("sum")
def _sum_groups(call: Call, input: Grouped, dim: int) -> Value:
    _require(type(input) is Grouped and dim in (2, -1))
    ones = torch.ones(input.groups, input.value.channels // input.groups, dtype=call.result.dtype)
    return call.graph.convolve(call.name, call.graph.cast(input.value, ones.dtype), "linear", ones, None)
