"""Compiles the kernels of all of a model's layers side by side, when the first of them is called.

An eager layer does not know its model. So each layer enrols itself when it is made, copied or moved, and the
next convolution takes all that are waiting. It assumes that they will be called in that order. Where they are
not, a kernel is compiled in vain or at its first use, and no result changes.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from .. import _native, constants
from .._native import Rulebook


class Waiting(dict[int, "weakref.ref[Enrolled]"]):
    """The modules for which one kind of call has yet to compile. A call need only test whether it has any."""

    def take(self) -> list[Enrolled]:
        references = [self.pop(key, None) for key in [*self]]
        return [module for each in references if each and (module := each()) is not None]


# Each kind of call needs kernels of its own. A traced graph folds no norms into its convolutions.
INFERENCE, TRAINING, TRACED = Waiting(), Waiting(), Waiting()


class Layer(NamedTuple):
    """A convolution, as far as its kernels depend on it."""

    kind: str
    """`submanifold`, `strided`, `transposed` or `inverse`."""
    window: Sequence[Sequence[int]]
    """The kernel size, stride, padding and dilation, in cells."""
    channels: tuple[int, int]
    groups: int
    layout: str
    has_bias: bool
    key: Hashable = None
    """A name that it shares with the layers whose rulebook it uses."""


class Step(NamedTuple):
    """A layer in its place among the others."""

    layer: Layer
    reads: int | None
    """The step whose output it reads or whose rulebook it inverts, or None for the model's input."""
    dtypes: tuple[torch.dtype, torch.dtype, torch.dtype]
    """Those of its features, of its weight, and of the norm that follows it."""
    folds: bool | None
    """If a norm is folded into it, whether a ReLU is too."""


class Enrolled(nn.Module):
    """A module that says what it will compute."""

    def __init__(self) -> None:
        super().__init__()
        self._enrol()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._enrol()

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._enrol()
        return super()._apply(*args, **kwargs)

    def _enrol(self) -> None:
        # A module that is made in a traced `forward` never runs eagerly.
        if is_dynamo_compiling():
            return
        key, queues = id(self), (INFERENCE, TRAINING, TRACED)
        reference = weakref.ref(self, lambda _: [waiting.pop(key, None) for waiting in queues])
        for waiting in queues:
            waiting[key] = reference

    def _expected_layer(self) -> Layer | None:
        """The native convolution that a call makes, if any."""
        return None

    def _expected_folds(self) -> Iterable[tuple[nn.Module, nn.BatchNorm1d, bool]]:
        """Each child into which inference folds a norm, with that norm and whether a ReLU follows."""
        return ()


def compile_for(waiting: Waiting, rulebook: Rulebook, features: Tensor, autocast: bool) -> None:
    """Compiles for the waiting layers on the features' device. The first is presumed to read them next."""
    modules = waiting.take()
    if not isinstance(features, Tensor) or not rulebook.has_kernels:
        return
    norms = waiting is not TRACED and bool(constants.FUSE_BATCH_NORM)
    try:
        steps = _steps(modules, features, autocast, norms and waiting is INFERENCE)
    except (AttributeError, TypeError):
        # A module may be unfinished: its constructor has raised, or is still running on another thread.
        return
    _native.compile_ahead(rulebook, steps, waiting is TRAINING, norms)


def _steps(modules: list[Enrolled], features: Tensor, autocast: bool, may_fold: bool) -> list[Step]:
    folds = {id(fold[0]): fold[1:] for module in modules for fold in module._expected_folds() if may_fold}
    steps: list[Step] = []
    order = _Order()
    for module in modules:
        # Reading `weight` would run any parametrisation.
        weight = next(module.parameters(), None)
        if weight is None or weight.device != features.device or not (layer := module._expected_layer()):
            continue
        norm, relu = folds.get(id(module), (None, None))
        of_norm = getattr(getattr(norm, "running_mean", None), "dtype", weight.dtype)
        dtypes = features.dtype if autocast else weight.dtype, weight.dtype, of_norm
        steps.append(Step(layer, order.place(layer, len(steps)), dtypes, relu))
    return steps


class _Order:
    """Guesses what each layer reads. Programs often make a U-Net's way up in turns with its way down."""

    def __init__(self) -> None:
        self._keys: dict[Hashable, int] = {}
        self._descents: list[int] = []

    def place(self, layer: Layer, number: int) -> int | None:
        """The `reads` of the next step, which has this number."""
        previous = number - 1 if number else None
        first = number if layer.key is None else self._keys.setdefault(layer.key, number)
        if layer.kind == "strided":
            deepest = self._descents[-1] if self._descents else previous
            self._descents.append(number)
            return deepest
        if first != number and layer.kind != "transposed":
            return first
        return self._descents.pop() if layer.kind == "inverse" and self._descents else previous
