"""The torch operations on features that the native side has.

Each function takes its namesake's arguments, with what the analysis knows in place of each tensor: a `Value`,
a `Constant`, or one of the forms of `views`, `indexing` and `norms`. It returns what is known of the result,
and raises `NotNative` where only PyTorch can do what the arguments ask.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .segment import FLOATS, Constant, Segment, Value, require

_LARGEST = torch.finfo(torch.float32).max


@dataclass
class Call:
    """The node that is being lowered."""

    name: str
    """For the new layers."""
    target: Any
    result: Any
    """A fake tensor, or several."""
    operand: Any
    """The same for the first argument."""
    is_general: bool
    """Whether the layers must hold for any batch size, as a file's do."""
    segments: list[Segment]
    """Those that have sites so far."""
    is_training: bool
    """Whether the layers will be trained."""

    def add(self, operation: Any, *inputs: Any, **changes: Any) -> Value:
        first = inputs[0]
        require(all(is_rows(input) and input.segment is first.segment for input in inputs))
        require(all(input.level is first.level for input in inputs))
        value: Value = first.segment.add(self.name, operation, *inputs, **changes)
        return value


Lowering = Callable[..., Any]
# Several functions may serve one name. The first that takes the arguments wins.
LOWERINGS: dict[str, list[Lowering]] = {}


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        for name in names:
            LOWERINGS.setdefault(name, []).append(function)
        return function

    return register


def is_rows(operand: Any) -> bool:
    """Whether an operand is native features, `[rows, channels]`."""
    return type(operand) is Value and not operand.dense_axes


def number(operand: Any) -> float:
    require(isinstance(operand, (int, float)) and abs(operand) <= _LARGEST)
    return float(operand)


def per_channel(operand: Any, channels: int) -> Constant:
    """A number or a constant tensor, as one value for each channel."""
    if not isinstance(operand, Constant):
        return Constant.full(number(operand), channels)
    shape = operand.shape
    require(len(shape) <= 2 and math.prod(shape[:-1]) == 1 and math.prod(shape) in (1, channels))
    vector = operand.map(lambda tensor: tensor.reshape(-1).float().expand(channels), channels)
    return replace(vector, elements=operand.elements if math.prod(shape) == channels else None)


def optional(operand: Any, channels: int) -> Constant | None:
    return None if operand is None else per_channel(operand, channels)


def _channels(input: Any) -> int:
    require(is_rows(input))
    return int(input.channels)


# Activations.


def _lower_plainly(name: str) -> None:
    lowers(name)(lambda call, input, inplace=False: call.add(name, input))


for _name in ("relu", "silu", "sigmoid", "tanh"):
    _lower_plainly(_name)


@lowers("gelu")
def _gelu(call: Call, input: Value, approximate: str = "none") -> Value:
    return call.add("gelu" if approximate == "none" else "gelu_tanh", input)


@lowers("leaky_relu")
def _leaky_relu(call: Call, input: Value, negative_slope: float = 0.01, inplace: bool = False) -> Value:
    return call.add({"leaky_relu": {"slope": number(negative_slope)}}, input)


@lowers("abs")
def _absolute(call: Call, input: Value) -> Any:
    return _leaky_relu(call, input, -1)


@lowers("elu")
def _elu(call: Call, input: Value, alpha: float = 1.0, *scales: Any, inplace: bool = False) -> Value:
    # ATen's form has two scales where the functional one has `inplace`.
    require(all(isinstance(scale, bool) or scale == 1 for scale in scales))
    return call.add({"elu": {"alpha": number(alpha)}}, input)


@lowers("prelu")
def _prelu(call: Call, input: Value, weight: Any) -> Value:
    return call.add({"prelu": {"weight": per_channel(weight, _channels(input))}}, input)


@lowers("clamp", "clip", "clamp_min")
def _clamp(call: Call, input: Value, min: Any = None, max: Any = None) -> Any:
    min, max = (None if bound is None else number(bound) for bound in (min, max))
    require(min is None or max is None or min <= max)
    return call.add({"clamp": {"min": min, "max": max}}, input)


@lowers("clamp_max")
def _clamp_max(call: Call, input: Value, max: Any) -> Any:
    return _clamp(call, input, max=max)


@lowers("hardtanh")
def _hardtanh(call: Call, input: Value, min_val: Any = -1, max_val: Any = 1, inplace: bool = False) -> Any:
    return _clamp(call, input, min_val, max_val)


@lowers("relu6")
def _relu6(call: Call, input: Value, inplace: bool = False) -> Any:
    return _clamp(call, input, 0, 6)


@lowers("softmax")
def _softmax(call: Call, input: Value, dim: Any = None, _stacklevel: Any = 3, dtype: Any = None) -> Value:
    require(dim in (1, -1))
    return call.add("softmax", _as_result(call, input))


def _as_result(call: Call, input: Value) -> Value:
    """An operand in the result's type, which autocast or promotion may have made another."""
    require(is_rows(input) and call.result.dtype in FLOATS and call.result.ndim == 2)
    return input.segment.cast(input, call.result.dtype)


# Arithmetic.


def _widened(call: Call, input: Value) -> Value:
    """An operand with the result's type and channels. One channel is repeated, as broadcasting does."""
    input, channels = _as_result(call, input), int(call.result.shape[1])
    if input.channels == channels:
        return input
    return input.segment.convolve(call.name, input, "linear", Constant.full(1, channels, 1), None)


@lowers("mul", "multiply")
def _multiply(call: Call, input: Any, other: Any) -> Any:
    input, other = (input, other) if type(input) is Value else (other, input)
    if type(other) is Value:
        return call.add("multiply", _widened(call, input), _widened(call, other))
    return call.add({"scale": {"weight": per_channel(other, _channels(input))}}, _as_result(call, input))


@lowers("pow", "square")
def _square(call: Call, input: Value, exponent: Any = 2) -> Any:
    require(type(input) is Value and number(exponent) == 2)
    return _multiply(call, input, input)


@lowers("div", "truediv", "true_divide")
def _divide(call: Call, input: Value, other: Any) -> Any:
    channels = _channels(input)
    return _multiply(call, input, per_channel(other, channels).map(torch.reciprocal, channels))


@lowers("neg")
def _negate(call: Call, input: Value) -> Any:
    return _multiply(call, input, -1)


@lowers("add")
def _add(call: Call, input: Any, other: Any, *, alpha: float = 1) -> Any:
    factor = number(alpha)
    if type(input) is not Value:
        require(type(other) is Value)
        return _add(call, other if factor == 1 else _multiply(call, other, factor), input)
    if type(other) is Value:
        return call.add({"add": {"factor": factor}}, _widened(call, input), _widened(call, other))
    bias = per_channel(other, _channels(input))
    bias = bias if factor == 1 else bias.map(lambda tensor: tensor * factor, *bias.shape)
    return call.add({"bias": {"bias": bias}}, _as_result(call, input))


@lowers("sub", "subtract")
def _subtract(call: Call, input: Any, other: Any, *, alpha: float = 1) -> Any:
    return _add(call, input, other, alpha=-number(alpha))


@lowers("rsub")
def _subtract_from(call: Call, input: Any, other: Any) -> Any:
    return _subtract(call, other, input)


@lowers("to", "_to_copy", "float", "half", "bfloat16", "type", "type_as", "clone", "contiguous")
def _copy(call: Call, input: Value, *_: Any, **__: Any) -> Value:
    require(is_rows(input) and call.result.dtype in FLOATS)
    is_cast = input.dtype != call.result.dtype
    return input.segment.cast(input, call.result.dtype) if is_cast else input.segment.copy(input)


@lowers("cat", "concat", "concatenate")
def _concatenate(call: Call, tensors: Sequence[Value], dim: int = 0, axis: int = 0) -> Any:
    require((dim or axis) in (1, -1))
    parts = [_as_result(call, part) for part in tensors]
    if len(parts) == 1:
        return _copy(call, parts[0])
    return call.add("concatenate", *parts, channels=sum(part.channels for part in parts))


# Norms.


@lowers("batch_norm")
def _batch_norm(call: Call, input: Value, *args: Any, **kwargs: Any) -> Value:
    statistics, affine = ("running_mean", "running_var"), ("weight", "bias")
    order = statistics + affine if call.target is torch.nn.functional.batch_norm else affine + statistics
    given = {**dict(zip((*order, "training", "momentum", "eps"), args)), **kwargs}
    require(call.is_training or not given.get("training"))
    weight, bias = given.get("weight") or 1, given.get("bias") or 0
    operands = given["running_mean"] or 0, given["running_var"] or 1, weight, bias
    vectors = (per_channel(operand, _channels(input)) for operand in operands)
    fields: dict[str, Any] = dict(
        zip(("mean", "variance", "weight", "bias"), vectors), epsilon=number(given.get("eps", 1e-5))
    )
    if given.get("training"):
        # No model file has this field. It marks a norm that uses the batch's own statistics.
        fields["momentum"] = given["running_mean"] and number(given.get("momentum", 0.1))
    return call.add({"batch_norm": fields}, input)


@lowers("_native_batch_norm_legit_no_training")
def _older_batch_norm(call: Call, input: Value, *args: Any) -> list[Value]:
    """An older `torch.export` has this, with the result first among several."""
    *tensors, momentum, eps = args
    return [_batch_norm(call, input, *tensors, False, momentum, eps)]


@lowers("layer_norm")
def _layer_norm(
    call: Call,
    input: Value,
    normalized_shape: Sequence[Any],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    require(len(normalized_shape) == 1)
    affine = {"weight": optional(weight, _channels(input)), "bias": optional(bias, input.channels)}
    return call.add({"layer_norm": {**affine, "epsilon": number(eps)}}, _as_result(call, input))


@lowers("rms_norm")
def _rms_norm(
    call: Call, input: Value, normalized_shape: Sequence[Any], weight: Any = None, eps: Any = None
) -> Value:
    require(len(normalized_shape) == 1)
    epsilon = _default_rms_epsilon(call.result) if eps is None else number(eps)
    fields = {"weight": optional(weight, _channels(input)), "epsilon": epsilon}
    return call.add({"rms_norm": fields}, _as_result(call, input))


def _default_rms_epsilon(like: Tensor) -> float:
    """Versions of torch differ on whether a narrow type takes its own epsilon or float32's, so this asks."""
    own, single = torch.finfo(like.dtype).eps, torch.finfo(torch.float32).eps
    small = torch.full((1, 1), own**0.5, dtype=like.dtype, device=like.device)
    return own if torch.nn.functional.rms_norm(small, [1]).item() < 0.85 else single


# Products.


@lowers("linear")
def _linear(call: Call, input: Value, weight: Any, bias: Any = None) -> Value:
    require(isinstance(weight, Constant) and len(weight.shape) == 2)
    input = _as_result(call, input)
    return input.segment.convolve(call.name, input, "linear", weight, optional(bias, weight.shape[0]))


@lowers("mm", "matmul")
def _product(call: Call, input: Value, other: Any) -> Any:
    return _product_with_bias(call, None, input, other)


@lowers("addmm")
def _product_with_bias(call: Call, input: Any, mat1: Value, mat2: Any) -> Any:
    require(isinstance(mat2, Constant) and len(mat2.shape) == 2)
    return _linear(call, mat1, mat2.map(Tensor.t, *mat2.shape[::-1]), input)
