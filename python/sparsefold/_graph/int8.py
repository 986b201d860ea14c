"""Post-training quantisation."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._native import Model


def as_arguments(example: Any) -> tuple[Any, ...]:
    """A model's positional arguments, from its only one or a tuple of them."""
    return example if type(example) is tuple else (example,)


class Int8:
    """Asks `optimize` or `export` for convolutions that multiply 8-bit integers.

    `scans` are a few typical inputs, each the model's argument or a tuple of them. The modules whose paths
    are in `keep` stay in the model's float type, as do the layers that read its input.
    """

    def __init__(self, scans: Iterable[Any], keep: Iterable[str] = ()) -> None:
        if isinstance(keep, str):
            raise TypeError(f"keep is the string {keep!r}; pass a list of paths")
        self.scans, self.keep = [*map(as_arguments, scans)], [*keep]
        if not self.scans:
            raise ValueError("calibration needs at least one scan")


class Int8Layer(NamedTuple):
    """One convolution. Errors are norms, as shares of the float tensors' norms."""

    name: str
    int8: bool
    flops: float
    input_error: float
    """What rounding takes from its input. A layer where this is large is one to keep in floats."""
    error: float
    """Its result's difference from the float model's, which includes the errors of the layers before it."""


@dataclass(frozen=True)
class Int8Report:
    """What calibration found, over all its scans."""

    layers: list[Int8Layer]
    share: float
    """The share of the FLOPs that are in int8, from 0 to 1."""
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


def quantize(model: Model, inputs: list[Any], keep: list[str]) -> tuple[Model, Int8Report]:
    """Calibrates on the features, indices and grid of each input."""
    model, layers, share, text = model.quantize(inputs, keep, inputs[0][0])
    return model, Int8Report([Int8Layer(*layer) for layer in layers], share, text)
