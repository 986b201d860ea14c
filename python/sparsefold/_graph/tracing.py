"""Traces one module's `forward` with Dynamo, whole or not at all."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import random
import re
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.fx import GraphModule

from .._torch import internals
from .._torch.deferral import run_exit_callbacks
from .._torch.tracing import TRACING
from . import blind_spots
from .grids import OtherGrid, present_extent
from .nodes import Refusal, Retreat, user_line
from .program import Call, Program, ScanRefused

# What a trace returns for arguments that it was not made for, and for a call that it has abandoned.
MISS, ABANDONED = object(), object()
Arguments = tuple[tuple[Any, ...], dict[str, Any]]

# After this many abandoned calls in a row, a trace starts to skip calls.
_MAX_ABANDONED = 3

_SETTINGS = {
    "capture_scalar_outputs": True,
    "capture_dynamic_output_shape_ops": True,
    "inline_inbuilt_nn_modules": True,
    "specialize_float": True,
    # Otherwise a hook that is added later is ignored.
    "skip_nnmodule_hook_guards": False,
    # Otherwise a change to a parameter's type, or to whether it takes gradients, is ignored.
    "skip_tensor_guards_with_matching_dict_tags": False,
    "use_recursive_dict_tags_for_guards": False,
    "record_runtime_overhead": False,
    # Otherwise torch's random numbers stand in for NumPy's.
    "use_numpy_random_stream": True,
    "suppress_errors": False,
    # Otherwise a graph that is traced within DistributedDataParallel reaches the backend in pieces.
    "optimize_ddp": False,
}


class _Running(threading.local):
    trace: tuple[Call, Program] | None = None


_RUNNING = _Running()
_LOGGER = logging.getLogger("sparsefold")
_NUMBERS = itertools.count()
# Dynamo's settings are global.
_LOCK = threading.RLock()


def _entry(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not is_dynamo_compiling():
        return MISS
    result = module.forward(*args, **kwargs)
    run_exit_callbacks()
    return result


def _run_graph(*inputs: Any) -> Any:
    """What Dynamo calls in place of every graph. It holds no program, so Dynamo's caches keep none alive."""
    if _RUNNING.trace is None:
        raise Retreat
    call, program = _RUNNING.trace
    return call.run(program, inputs)


class Untraced(Exception):
    """Dynamo found no graph, and has run `forward`. It carries the result."""


class Trace:
    """One path through a `forward`: Dynamo's guards, its rewritten function, and the graph's program.

    Dynamo's function gathers the graph's inputs, calls the graph, and only then repeats what `forward` did to
    Python's objects. So until the graph returns, the call can be abandoned and leaves no mark.
    """

    has_met_another_grid = False
    _abandoned = _calls_to_skip = 0

    def __init__(
        self,
        module: nn.Module,
        arguments: Arguments,
        defers: bool,
        assumes_grid: bool,
        backend: Callable[..., Program],
        is_training: bool,
    ) -> None:
        # Dynamo keeps its cache on the code, and its helpers in the globals.
        name = f"optimized_{next(_NUMBERS)}"
        entry = FunctionType(_entry.__code__.replace(co_name=name), {**globals()}, name)
        self.module, self._code, programs, checks = module, entry.__code__, [], []

        def compile(graph: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
            if not is_training and _records_gradients(inputs):
                raise Refusal(RECORDS_GRADIENTS)
            checks.append(blind_spots.cover(module))
            program = backend(graph, _paths(module, inputs))
            # The native call can start before a deep model's hundreds of weights are looked up.
            placeholders = [node for node in graph.graph.nodes if node.op == "placeholder"]
            program.postponed = internals.postpone_inputs(
                placeholders, program.only_copied(), {"module": module}
            )
            programs.append(program)
            return _run_graph

        try:
            with _tracing(defers, assumes_grid):
                result = torch.compile(entry, backend=compile, fullgraph=True, dynamic=True)(
                    module, *arguments
                )
        except Retreat:
            pass
        except Exception as error:
            _LOGGER.debug("tracing failed", exc_info=True)
            raise _refusal(error) from None
        else:
            raise Refusal("torch.compile is turned off") if result is MISS else Untraced(result)
        finally:
            # Dynamo keeps the backend.
            module, made, programs, backend = None, programs, None, None  # type: ignore[assignment]
        self.program: Program = made[0]
        self._has_same_classes = checks[0]
        cached = internals.cached_code(self._code)
        if cached and any("__gen_rand_values" in name for name in cached.co_names):
            raise Refusal("it draws Python's random numbers")
        self._function = FunctionType(cached, entry.__globals__) if cached else internals.run_only(entry)
        self._has_guards = cached is not None
        if cached:
            internals.call_directly(entry.__globals__, _run_graph)
        self._may_start_early = self._has_guards and self.program.partition.is_harmless_to_start()

    @property
    def is_pausing(self) -> bool:
        return self._abandoned >= _MAX_ABANDONED

    def __call__(self, arguments: Arguments, is_likely: bool) -> Any:
        """Like `run`. But while call after call is abandoned, it tries only ever fewer of them."""
        if self._calls_to_skip > 0 and internals.passes_guards(self._code, self._scope(arguments)):
            self._calls_to_skip -= 1
            return ABANDONED
        result = self.run(arguments, self.program.new_call(), is_likely)
        if result is not MISS:
            self._abandoned = min(self._abandoned + 1, _MAX_ABANDONED + 5) if result is ABANDONED else 0
            self._calls_to_skip = 2 ** (self._abandoned - _MAX_ABANDONED) if self.is_pausing else 0
        return result

    def _scope(self, arguments: Arguments) -> dict[str, Any]:
        return {"module": self.module, "args": arguments[0], "kwargs": arguments[1]}

    def run(self, arguments: Arguments, call: Call, is_likely: bool = False) -> Any:
        """The result of `forward`, or `MISS` or `ABANDONED`.

        A deep model's guards take as long as its first layers. If they are likely to pass, they are checked
        while the device works.
        """
        if not self._has_same_classes():
            return MISS
        call.scope = self._scope(arguments)
        if self._has_guards:
            call.guards = functools.partial(internals.passes_guards, self._code, call.scope)
            if not (
                (is_likely and self._may_start_early and self.program.is_checked) or call.passes_guards()
            ):
                return MISS
        outer, _RUNNING.trace = _RUNNING.trace, (call, self.program)
        has_gradients = torch.is_grad_enabled()
        try:
            return self._function(self.module, *arguments)
        except Exception as error:
            if call.is_committed:
                raise
            torch.set_grad_enabled(has_gradients)
            if not call.passes_guards():
                return MISS
            if isinstance(error, OtherGrid):
                self.has_met_another_grid = True
                return MISS
            if isinstance(error, ScanRefused):
                raise error.args[0] from None
            if call.is_refused_scan or isinstance(error, (Refusal, MemoryError, torch.cuda.OutOfMemoryError)):
                raise
            _LOGGER.debug("a call was left to PyTorch", exc_info=True)
            if not (self.program.is_checked or isinstance(error, Retreat)):
                raise Refusal(f"its traced graph failed: {_summary(error)}") from None
            # If the input is at fault, the model raises its own error.
            return ABANDONED
        finally:
            _RUNNING.trace = outer


@contextlib.contextmanager
def _tracing(defers: bool, assumes_grid: bool) -> Iterator[None]:
    with _LOCK, internals.dynamo_settings(_SETTINGS), warnings.catch_warnings():
        # The report says what Dynamo could not do.
        warnings.filterwarnings("ignore", module=r"torch\._dynamo")
        outer, _RUNNING.trace, random_state = _RUNNING.trace, None, random.getstate()
        TRACING.is_active, TRACING.is_deferring = True, defers
        TRACING.present_extent = present_extent if assumes_grid and internals.can_show_nodes() else None
        try:
            yield
        finally:
            _RUNNING.trace = outer
            vars(TRACING).clear()
            # Dynamo's function draws its numbers before it calls the graph.
            random.setstate(random_state)


def named_tensors(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """The parameters, the buffers, and the tensors that are plain attributes."""
    for path, module in model.named_modules():
        for name, held in (*module._parameters.items(), *module._buffers.items(), *vars(module).items()):
            if isinstance(held, Tensor):
                yield f"{path}.{name}" if path else name, held


def _records_gradients(inputs: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(isinstance(each, Tensor) and each.requires_grad for each in inputs)


def _paths(model: nn.Module, inputs: Sequence[Any]) -> list[str | None]:
    paths = {id(tensor): path for path, tensor in reversed([*named_tensors(model)])}
    return [paths.get(id(input)) for input in inputs]


RECORDS_GRADIENTS = "gradients are being recorded; call it under torch.no_grad(), or in training mode"


def _refusal(error: BaseException) -> Refusal:
    inner = getattr(error, "inner_exception", error)
    if isinstance(inner, Refusal):
        return Refusal(str(inner))
    return untraceable(error)


def untraceable(error: BaseException) -> Refusal:
    """A tracer's error as a reason, with the line of the user's code at which it gave up."""
    frames = getattr(error, "real_stack", None) or traceback.extract_tb(error.__traceback__)
    line = user_line((frame.filename, frame.lineno) for frame in frames)
    error = getattr(error, "inner_exception", error)
    if re.search("data-dependent (branching|expression)|specialized integer", str(error), re.IGNORECASE):
        return Refusal(f"it branches on a row count or on a tensor's values, or uses one as a number{line}")
    if skipped := re.search(r"marked that the function `(.*?)`", str(error)):
        return Refusal(f"it calls {skipped[1]}, which cannot be traced{line}")
    return Refusal(f"it cannot be traced{line}: {_summary(error)}")


def _summary(error: BaseException) -> str:
    """One line of a tracer's message, which may run to pages."""
    lines = [line.strip() for line in str(error).strip().splitlines()] or [type(error).__name__]
    explanations = [line.removeprefix("Explanation: ") for line in lines if line.startswith("Explanation: ")]
    return (explanations or lines)[0].partition(". ")[0][:200].rstrip(". ")
