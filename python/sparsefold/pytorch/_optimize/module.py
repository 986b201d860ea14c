"""The module that `optimize` returns."""

from __future__ import annotations

import functools
import gc
import logging
import operator
import threading
from collections.abc import Iterator
from typing import Any, TypeVar, cast

import torch
from torch import nn

from ..._native import Network
from .._layer import WindowedLayer
from .._recorders import RECORDERS, current_recorder
from ..core import SparseConvTensor
from .int8 import Int8
from .program import Options, Program
from .recording import Recording
from .report import Report
from .source import MISS, STALE
from .tape import Refusal
from .twins import Accelerated, Parent, Twin, twin

M = TypeVar("M", bound=nn.Module)

# Each holds its own copy of the weights.
_MAX_PROGRAMS = 4
# One odd scan, such as an empty one, should not cost the others their speed. This many in a row are the rule.
_MAX_REFUSALS = 3
_LOGGER = logging.getLogger("sparsefold")


def optimize(
    model: M,
    device: str | torch.device | None = None,
    *,
    int8: Int8 | None = None,
    row_bound: int | None = None,
) -> M:
    """A module with the results of an eval-mode `model`, which runs its layers as one native call.

    It shares the model's parameters and attributes, and follows changes to them. The first call records
    `forward`. What cannot be taken over stays in PyTorch, and the module's `report` says what and why.
    `device`, such as `"opencl:0"`, runs a model whose tensors are on the CPU on that device.
    With `int8` the model is recorded and calibrated at once, and must be one native call.
    `row_bound` refuses a scan that has more rows at any layer, where the bounds would otherwise grow.
    """
    require_eval(model)
    model = cast(M, model._accelerator.module) if isinstance(model, Twin) else model
    if row_bound is not None and operator.index(row_bound) < 1:
        raise ValueError(f"row_bound is {row_bound}; it must be positive")
    name = None if device is None else Network.open(str(device))
    accelerator = Accelerator(model, "", Options(name, int8, row_bound))
    if int8 is not None:
        try:
            with torch.no_grad():
                accelerator.add_program(Recording(model, int8.scans[0], {}))
        except Refusal as refusal:
            raise ValueError(f"the model cannot run in int8, because {refusal}") from None
    return cast(M, twin(accelerator, Optimized))


class Optimized(Accelerated):
    @property
    def report(self) -> Report:
        return self._accelerator.report()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _restore, (self._accelerator.module, self._accelerator.options)


def _restore(model: nn.Module, options: Options) -> nn.Module:
    return twin(Accelerator(model, "", options), Optimized)


def _in_training(model: nn.Module) -> str | None:
    return next((name or "it" for name, module in model.named_modules() if module.training), None)


def require_eval(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model is a {type(model).__name__}, not an nn.Module")
    if name := _in_training(model):
        raise ValueError(f"the model must be in eval mode, but {name} is in training mode; call model.eval()")


def _needs_gradients(thing: Any) -> bool:
    if isinstance(thing, (list, tuple, dict)):
        return any(map(_needs_gradients, thing.values() if isinstance(thing, dict) else thing))
    tensor = thing._features if isinstance(thing, SparseConvTensor) else thing
    return isinstance(tensor, torch.Tensor) and tensor.requires_grad


class Accelerator:
    """Runs one module: as a program if it can, or else as its own `forward` over accelerated children."""

    def __init__(self, module: nn.Module, path: str, options: Options) -> None:
        self.module, self.path, self.options = module, path, options
        self.programs: list[Program] = []
        self.last: Program | str | None = None
        self.refusals = 0
        self.children: dict[nn.Module, Accelerator] = {}
        # A lone layer gains nothing, and would lose the rulebook that it shares.
        is_lone = isinstance(module, WindowedLayer) and path != "" and options.device is None
        self.is_worthwhile = not is_lone and any(isinstance(part, WindowedLayer) for part in module.modules())
        self._lock = threading.RLock()
        self._told: set[str] = set()

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if RECORDERS and current_recorder():
            return self.module.forward(*args, **kwargs)
        if self.refusals < _MAX_REFUSALS:
            programs = self.programs
            for program in programs:
                result = program(args, kwargs)
                if result is STALE:
                    break
                if result is not MISS:
                    self.last, self.refusals = program, 0
                    return result
            return self._record(programs, args, kwargs)
        return self.stand_in.forward(*args, **kwargs)

    def _record(self, tried: list[Program], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name := _in_training(self.module):
            self._tell(f"{name} is in training mode")
            return self.module.forward(*args, **kwargs)
        if torch.is_grad_enabled() and _needs_gradients([args, kwargs, *self.module.parameters()]):
            self._tell("gradients are being recorded; call it under torch.no_grad()")
            return self.module.forward(*args, **kwargs)
        with self._lock:
            # Another thread may have recorded this very case meanwhile.
            if self.programs is not tried:
                return self(args, kwargs)
            self.programs = [program for program in tried if program.is_current()]
            try:
                return self._record_and_run(args, kwargs)
            except Refusal as refusal:
                self._refuse(str(refusal))
            finally:
                # A recording's lines refer to each other, and hold every tensor and rulebook of its run.
                gc.collect()
        return self.stand_in.forward(*args, **kwargs)

    def _record_and_run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(self.programs) == _MAX_PROGRAMS:
            raise Refusal(f"its inputs led it down more than {_MAX_PROGRAMS} different paths")
        try:
            recording = Recording(self.module, args, kwargs)
        except (MemoryError, torch.cuda.OutOfMemoryError):
            raise
        except Exception as error:
            failure = f"recording it raised {type(error).__name__}: {error}"
        else:
            result = self.add_program(recording)(args, kwargs)
            return self.module.forward(*args, **kwargs) if result is MISS or result is STALE else result
        # If the input is at fault, the model raises its own error here, and nothing is held against it.
        result = self.module.forward(*args, **kwargs)
        self._refuse(failure)
        return result

    def add_program(self, recording: Recording) -> Program:
        self.last = program = Program(recording, self.options)
        # No rows verify nothing, so the next scan is recorded again.
        if len(recording.recorder.example):
            self.programs = [*self.programs, program]
        return program

    def _refuse(self, reason: str) -> None:
        self.refusals += 1
        if self.refusals == _MAX_REFUSALS:
            self.programs = []
        self._tell(reason)

    def _tell(self, reason: str) -> None:
        self.last = reason
        if not self.path and reason not in self._told:
            self._told.add(reason)
            _LOGGER.warning("%s stays in PyTorch, because %s", type(self.module).__name__, reason)

    @functools.cached_property
    def stand_in(self) -> nn.Module:
        return twin(self, Parent)

    @functools.cached_property
    def twin(self) -> nn.Module:
        return twin(self, Accelerated, Parent)

    def child(self, name: str, module: nn.Module) -> nn.Module:
        """What the module's own `forward` finds in place of one of its children."""
        if isinstance(module, Twin):
            return module
        if module not in self.children:
            path = f"{self.path}.{name}" if self.path else name
            self.children[module] = Accelerator(module, path, self.options._replace(int8=None))
        child = self.children[module]
        return child.twin if child.is_worthwhile else module

    def _all(self) -> Iterator[Accelerator]:
        yield self
        if not isinstance(self.last, Program):
            for child in [*self.children.values()]:
                yield from child._all()

    def report(self) -> Report:
        report = Report(int8=self.last.int8 if isinstance(self.last, Program) else None)
        for part in self._all():
            if isinstance(part.last, Program):
                report.native[part.path] = [*part.last.in_torch]
            elif part.last is not None:
                report.in_pytorch[part.path] = part.last
        return report
