"""The module that `optimize` returns."""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
import logging
import operator
import re
import threading
import time
import warnings
import weakref
from collections.abc import Iterator
from typing import Any, TypeVar, cast

import torch
from torch import nn

from .._native import Network, named_device
from .._torch import internals
from .arguments import dense_tensors, is_empty_scan
from .forks import NO_FORK
from .int8 import Int8
from .nodes import Refusal, user_line
from .program import Capture, Options, Program, is_capturing
from .proxies import Accelerated, Parent, Proxy, proxy
from .report import Report
from .segment import FLOATS
from .tracing import ABANDONED, MISS, RECORDS_GRADIENTS, Arguments, Trace, Untraced, named_tensors
from .training import TrainingProgram

M = TypeVar("M", bound=nn.Module)

# Each holds its own copy of the weights. The one that has gone unused for longest makes room for a new one.
_MAX_TRACES = 4
# A module that needs a new trace at call after call, as one with a growing list does, is left to PyTorch.
_MAX_NEW_TRACES = 8
# Every so many calls that an existing trace serves earn the right to one more.
_CALLS_FOR_A_TRACE = 50
# One odd scan should not cost the others their speed, so tracing may fail this often, unless it is slow to.
_MAX_REFUSALS, _SECONDS_FOR_A_RETRY = 3, 1.0
# When failed traces have taken this much processor time in all, no further module of the model is tried.
_SECONDS_FOR_REFUSALS = 30.0
_LOGGER = logging.getLogger("sparsefold")


def optimize(
    model: M,
    device: str | torch.device | None = None,
    *,
    int8: Int8 | None = None,
    row_bound: int | None = None,
    dtype: torch.dtype | None = None,
) -> M:
    """A module with the results and gradients of `model`, which runs its layers as native calls.

    It shares the model's parameters and attributes, and follows changes to them. The first call traces
    `forward`. What cannot be taken over stays in PyTorch, and the module's `report` says what and why.
    `device`, such as `"opencl:0"`, runs the native calls there, on copies of tensors that lie elsewhere.
    With `int8` the model is traced and calibrated at once, and must be one native call.
    `row_bound` refuses a scan that has more rows at any layer, where the bounds would otherwise grow.
    With `dtype` the native layers compute in that type. Arguments and results keep the model's.
    These four options serve inference. With `device`, `int8` or `dtype`, training stays in PyTorch.
    """
    check_model(model, dtype, may_train=int8 is None)
    model = cast(M, original(model))
    if row_bound is not None and operator.index(row_bound) < 1:
        raise ValueError(f"row_bound is {row_bound}; it must be positive")
    name = None if device is None else Network.open(str(device))
    if int8 is not None and torch.__version__ < "2.5":
        warnings.warn(
            f"torch {torch.__version__} cannot trace sparse layers, so the model stays in floating point; "
            "for int8, upgrade torch or call export",
            stacklevel=2,
        )
        int8 = None
    accelerator = Accelerator(model, Options(name, int8, row_bound, dtype))
    if int8 is not None:
        try:
            with torch.no_grad(), NO_FORK:
                accelerator.calibrate(int8)
        except Refusal as refusal:
            raise ValueError(f"the model cannot run in int8, because {refusal}") from None
    return cast(M, proxy(accelerator, Optimized))


def original(model: nn.Module) -> nn.Module:
    return model._accelerator.module if isinstance(model, Proxy) else model


class Optimized(Accelerated):
    @property
    def report(self) -> Report:
        return self._accelerator.report()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return restore, (self._accelerator.module, self._accelerator.options)


def restore(model: nn.Module, options: Options) -> nn.Module:
    return proxy(Accelerator(model, options), Optimized)


def _in_training(model: nn.Module) -> str | None:
    return next((name or "it" for name, module in model.named_modules() if module.training), None)


def check_model(model: nn.Module, dtype: torch.dtype | None, may_train: bool = False) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model is a {type(model).__name__}, not an nn.Module")
    if not may_train and (name := _in_training(model)):
        raise ValueError(f"the model must be in eval mode, but {name} is in training mode; call model.eval()")
    if dtype is not None and dtype not in FLOATS:
        raise ValueError(f"dtype is {dtype!r}; it must be torch.float32, torch.float16 or torch.bfloat16")
    floats = (
        (path, held) for path, held in named_tensors(model) if held.dtype in FLOATS and not held.is_meta
    )
    if paths := [path for path, held in floats if not held.isfinite().all()]:
        warnings.warn(
            f"{len(paths)} of the model's tensors hold values that are not finite, such as {paths[0]}. If "
            "model.half() made them overflow, keep the model in float32 and pass dtype=torch.float16",
            stacklevel=3,
        )


def _sparse_layers(module: nn.Module) -> int:
    return sum(getattr(type(part), "_has_window", False) for part in module.modules())


class _Budget:
    """The processor time that the failed traces of one model have taken."""

    seconds = 0.0


class Accelerator:
    """Runs one module: from a trace if it can, or else as its own `forward` over accelerated children."""

    _program_type = Program

    def __init__(
        self, module: nn.Module, options: Options, path: str = "", parent: Accelerator | None = None
    ) -> None:
        self.module, self.options, self.path = module, options, path
        # The most recently used comes first.
        self.traces: list[Trace] = []
        self.last: Program | str | None = None
        self.children: dict[nn.Module, Accelerator] = {}
        self.layers = _sparse_layers(module)
        # A part of a model shares its rulebooks with the other parts. The whole keeps none, and is replayed.
        self.is_whole: bool = parent is None or (parent.is_whole and parent.layers == self.layers)
        # A lone layer has nothing to be fused with.
        is_lone = sum(not part._modules for part in module.modules()) == 1
        self.is_worthwhile = self.layers > 0 and not (is_lone and options.device is None)
        self.budget: _Budget = parent.budget if parent else _Budget()
        self._attempts = float(_MAX_NEW_TRACES)
        # The calls in a row that the first trace has served.
        self._streak = 0
        # How often it has been refused, the latest reason, and how long that took to find.
        self._refusals, self._reason, self._seconds = 0, "", 0.0
        self._grid_varies = self._is_hopeless = False
        self._looks = 0
        self._lock = threading.RLock()
        self._told: set[str] = set()
        self._was_training = False

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._was_training = is_training = self.module.training and torch.is_grad_enabled()
        return (self._trainer if is_training else self)._call(args, kwargs)

    @functools.cached_property
    def _trainer(self) -> Accelerator:
        """Training has its own traces and refusals, so that a dropout costs inference nothing."""
        trainer = _Trainer(self.module, self.options, self.path, self)
        trainer.budget = self.budget if self.path else _Budget()
        return trainer

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_refused():
            return self._call_children(args, kwargs)
        if reason := self._observer():
            return self._leave(reason, args, kwargs)
        arguments, result, tried = (args, kwargs), MISS, self.traces
        try:
            with NO_FORK:
                for trace in tried:
                    if (result := self._run(trace, arguments)) is not MISS:
                        break
            if result is MISS:
                if reason := self._obstacle(arguments):
                    return self._leave(reason, args, kwargs)
                if not (is_empty_scan(arguments) or is_capturing()):
                    with NO_FORK:
                        result = self._trace_and_run(tried, arguments)
        except Untraced as untraced:
            self._refuse("it calls no sparse layer", _MAX_REFUSALS)
            return untraced.args[0]
        except Refusal as refusal:
            reason = str(refusal)
        else:
            return self.module.forward(*args, **kwargs) if result is MISS or result is ABANDONED else result
        # If the input is at fault, the model raises its own error here, and nothing is held against it.
        result = self.stand_in.forward(*args, **kwargs)
        self._refuse(
            reason, _MAX_REFUSALS if self._attempts < 1 or self._seconds > _SECONDS_FOR_A_RETRY else 1
        )
        return result

    def _is_refused(self) -> bool:
        return self._refusals >= _MAX_REFUSALS and not self.traces

    def _call_children(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs the module's own `forward`, over accelerated children unless all of those were refused too."""
        if self._is_hopeless:
            return self.module.forward(*args, **kwargs)
        result = self.stand_in.forward(*args, **kwargs)
        if self._looks < _MAX_REFUSALS:
            self._looks += 1
            self._is_hopeless = all(part._is_refused() for part in self._all() if part.last is not None)
        return result

    def _observer(self) -> str | None:
        """What needs to see the model's own operations in this call."""
        if internals.dispatch_modes() or internals.is_functorch_active() or any(internals.GLOBAL_HOOKS):
            return "a mode, a transform or a global hook is watching its operations"
        if internals.forward_ad._current_level >= 0 or internals.jit_tracing_state():
            return "its operations are being recorded"
        # A graph must read the model's own weights, since no replay could notice that they have changed.
        return "a CUDA graph is being captured" if is_capturing() and not self.options.int8 else None

    def _obstacle(self, arguments: Arguments) -> str | None:
        if name := _in_training(self.module):
            return f"{name} is in training mode"
        tensors = (*dense_tensors(arguments), *self.module.parameters()) if torch.is_grad_enabled() else ()
        return RECORDS_GRADIENTS if any(tensor.requires_grad for tensor in tensors) else None

    def _leave(self, reason: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._tell(reason)
        return self.module.forward(*args, **kwargs)

    def _run(self, trace: Trace, arguments: Arguments) -> Any:
        is_first = self.traces[:1] == [trace]
        try:
            result = trace(arguments, is_likely=is_first and self._streak > 1)
        except Refusal:
            self.traces, self._seconds = [each for each in self.traces if each is not trace], float("inf")
            raise
        self._streak = self._streak + 1 if is_first and result is not MISS else 0
        if result is not MISS and result is not ABANDONED:
            self.last = trace.program
            self._attempts = min(self._attempts + 1 / _CALLS_FOR_A_TRACE, _MAX_NEW_TRACES)
            if not is_first:
                self.traces = [trace, *(each for each in self.traces if each is not trace)]
        elif result is ABANDONED and (trace.is_pausing or self.last is None):
            self.last = "its weights keep changing, or its scans lack what the trace assumes, such as rows"
        return result

    def _trace_and_run(self, tried: list[Trace], arguments: Arguments) -> Any:
        with self._lock:
            # Another thread may have traced this very case meanwhile.
            for trace in self.traces:
                if trace not in tried and (result := self._run(trace, arguments)) is not MISS:
                    return result
            if self._refusals >= _MAX_REFUSALS:
                raise Refusal(self._reason)
            if self._attempts < 1:
                raise Refusal(
                    f"its arguments or its state led it down more than {_MAX_NEW_TRACES} different paths"
                )
            if self.budget.seconds > _SECONDS_FOR_REFUSALS:
                raise Refusal("the attempts to trace other parts of the model took too long")
            trace = self._trace(arguments)
            self._attempts -= 1
            self.traces = [trace, *self.traces[: _MAX_TRACES - 1]]
            return self._run(trace, arguments)

    def _trace(self, arguments: Arguments) -> Trace:
        start = time.thread_time()
        calibration = weakref.WeakMethod(self._calibration_inputs)
        backend = functools.partial(
            self._program_type,
            options=self.options,
            shares_rulebooks=not self.is_whole,
            calibration=lambda: calibration()(),  # type: ignore[misc]
        )
        is_training = self._program_type.is_training
        try:
            self._grid_varies |= any(trace.has_met_another_grid for trace in self.traces)
            if self._grid_varies:
                with contextlib.suppress(Refusal):
                    return Trace(self.module, arguments, self.is_whole, False, backend, is_training)
            return Trace(self.module, arguments, self.is_whole, True, backend, is_training)
        except Refusal:
            self._seconds = time.thread_time() - start
            self.budget.seconds += self._seconds
            raise
        finally:
            # Dynamo's objects refer to each other, and hold the arguments.
            gc.collect()

    def calibrate(self, int8: Int8) -> None:
        """Traces and quantises the model now, without running its `forward` to the end."""
        arguments: Arguments = (int8.scans[0], {})
        trace = self._trace(arguments)
        self.traces, self.last = [trace], trace.program
        self._capture(trace, arguments, builds=True)

    def _capture(self, trace: Trace, arguments: Arguments, builds: bool = False) -> list[Any] | None:
        call = Capture(builds)
        trace.run(arguments, call)
        return call.captured

    def _calibration_inputs(self) -> list[list[Any]]:
        """The features, indices and grid that each scan brings to the native call."""
        assert self.options.int8 is not None
        inputs: list[list[Any]] = []
        traces = [*self.traces]
        for number, scan in enumerate(self.options.int8.scans):
            found = next(filter(None, (self._capture(trace, (scan, {})) for trace in traces)), None)
            if found is None:
                try:
                    traces.append(self._trace((scan, {})))
                except Refusal as refusal:
                    raise Refusal(
                        f"calibration scan {number} differs from the first, and for it {refusal}"
                    ) from None
                found = self._capture(traces[-1], (scan, {}))
            kinds = {(each[0].dtype, each[0].device, each[0].shape[1]) for each in (*inputs, found) if each}
            if found is None or len(kinds) > 1:
                raise Refusal(f"calibration scan {number} differs from the first in type, device or channels")
            inputs.append(found)
        return inputs

    def _refuse(self, reason: str, count: int) -> None:
        code = getattr(inspect.unwrap(self.module.forward), "__code__", None)
        if (
            code
            and not re.search(r" at .*:\d", reason)
            and (line := user_line([(code.co_filename, code.co_firstlineno)]))
        ):
            reason += f", in the forward{line}"
        self._refusals, self._reason = self._refusals + count, reason
        self._tell(reason)

    def _tell(self, reason: str) -> None:
        self.last = reason
        if not self.path and reason not in self._told:
            self._told.add(reason)
            _LOGGER.warning("%s stays in PyTorch, because %s", type(self.module).__name__, reason)

    @functools.cached_property
    def stand_in(self) -> nn.Module:
        return proxy(self, Parent)

    @functools.cached_property
    def as_child(self) -> nn.Module:
        return proxy(self, Accelerated, Parent) if self.is_worthwhile else self.module

    def child(self, name: str, module: nn.Module) -> nn.Module:
        """What the module's own `forward` finds in place of one of its children."""
        if isinstance(module, Proxy):
            return module
        if module not in self.children:
            path = f"{self.path}.{name}" if self.path else name
            self.children[module] = Accelerator(module, self.options._replace(int8=None), path, self)
        return self.children[module].as_child

    def _all(self) -> Iterator[Accelerator]:
        latest = self._trainer if self._was_training else self
        yield latest
        if not isinstance(latest.last, Program):
            for child in [*latest.children.values()]:
                yield from child._all()

    def report(self) -> Report:
        built = self.last.built if isinstance(self.last, Program) else None
        report = Report(int8=built.int8 if built else None)
        for part in self._all():
            if isinstance(part.last, Program):
                report.native[part.path] = [*part.last.operations]
                report.splits.update({part.path: [*part.last.splits]} if part.last.splits else {})
            elif part.last is not None:
                report.in_pytorch[part.path] = part.last
        return report


class _Trainer(Accelerator):
    """Runs a module that is in training mode, while gradients are being recorded."""

    _program_type = TrainingProgram

    def _observer(self) -> str | None:
        if self.options.device or self.options.int8 or self.options.dtype:
            return "it is in training mode, and the options device, int8 and dtype serve only inference"
        if named_device():
            return "it is in training mode, and its tensors are sent to another device"
        # A native call keeps its activations itself, where such hooks could neither drop nor move them.
        if internals.saved_tensor_hooks is None or internals.saved_tensor_hooks(True):
            return "a checkpoint or another hook may be watching the tensors that it saves"
        return super()._observer()

    def _obstacle(self, arguments: Arguments) -> str | None:
        for name, module in self.module.named_modules():
            if isinstance(module, nn.SyncBatchNorm) and module.training:
                return f"{name} shares its statistics with other ranks"
        return None
