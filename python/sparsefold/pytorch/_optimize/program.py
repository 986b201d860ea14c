"""A recording that can be run again."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._native import Model, Network
from .int8 import Int8, Int8Report, quantize
from .recording import Recording
from .source import MISS, STALE, generate
from .tape import Refusal
from .watch import Weights

_TOLERANCES = {torch.float32: 0.02, torch.float16: 0.1, torch.bfloat16: 0.4}


class Options(NamedTuple):
    """The keywords of `optimize`."""

    device: str | None = None
    int8: Int8 | None = None
    row_bound: int | None = None


class Program:
    """A recording as a function, which holds none of its activations."""

    def __init__(self, recording: Recording, options: Options) -> None:
        device, int8, row_bound = options
        recorder = recording.recorder
        self._call, outputs, self.in_torch = generate(recording)
        self.attributes, self.weights = recording.attributes, Weights(recorder.graph.sources)
        self.frozen = self.attributes.tensors() if torch.is_grad_enabled() else []
        model = recorder.graph.model({str(number): value for number, value in enumerate(outputs)})
        self.network = Network(model, recorder.example, device, row_bound)
        self._verify(recording)
        self.int8: Int8Report | None = None
        if int8 is not None:
            model, self.int8 = self.calibrate(model, int8)
            self.network = Network(model, recorder.example, device, row_bound)

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any], checking: bool = False) -> Any:
        try:
            return self._call(args, kwargs, self.network.run, self.is_current, checking)
        except Exception:
            if self.is_current():
                raise
            return STALE

    def is_current(self) -> bool:
        """Whether the model is still the one that was recorded. The host checks while the device works."""
        return (
            self.attributes.are_unchanged()
            and self.weights.are_unchanged()
            and not any(tensor.requires_grad for tensor in self.frozen)
        )

    def calibrate(self, model: Model, int8: Int8) -> tuple[Model, Int8Report]:
        """Quantises a model of this program's graph, on what the scans bring to the native call."""
        inputs: list[Any] = []
        for number, args in enumerate(int8.scans):
            # A native call that returns nothing ends the program there.
            if self._call(args, {}, lambda *input: inputs.append(input[:4]), None, False) is MISS:
                raise Refusal(f"calibration scan {number} differs from its input in type, device or path")
        return quantize(model, inputs, int8.keep)

    def _verify(self, recording: Recording) -> None:
        """Compares the results with the recording's. A compiled extension can write to a tensor unseen."""
        results, expected = self(*recording.arguments, checking=True), recording.boundary.tensors
        dtype = max((layer.dtype for layer in recording.recorder.graph.layers), key=_TOLERANCES.__getitem__)
        if not isinstance(results, list) or not all(_agree(*pair, dtype) for pair in zip(results, expected)):
            raise Refusal("its recording does not reproduce its results")


def _agree(found: Tensor, expected: Tensor, dtype: torch.dtype) -> bool:
    """Whether two results differ by no more than a deep network's rounding in `dtype` can explain."""
    if (found.shape, found.dtype, found.device) != (expected.shape, expected.dtype, expected.device):
        return False
    if not expected.is_floating_point():
        return bool((found != expected).sum() <= _TOLERANCES[dtype] * expected.numel())
    # A fused layer may keep what overflows or underflows between two plain ones.
    found, expected = (tensor.float().where(expected.isfinite(), 0) for tensor in (found, expected))
    underflow = torch.finfo(dtype).tiny * expected.numel() ** 0.5
    return bool((found - expected).norm() <= _TOLERANCES[dtype] * expected.norm() + underflow)
