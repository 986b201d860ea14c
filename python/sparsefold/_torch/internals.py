"""Every private name of torch that sparsefold reads, each with what stands in when a version lacks it.

A stand-in is a slower public function, or the answer that turns a shortcut off. So a lost name costs speed,
and never the import or a result.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Callable, Collection, Iterator
from types import CodeType, SimpleNamespace
from typing import Any, TypeVar

import torch

F = TypeVar("F", bound=Callable[..., Any])


def probe(path: str, stand_in: Any = None) -> Any:
    """The object at `module:attribute.attribute`, or else the stand-in."""
    module, _, attributes = path.partition(":")
    try:
        return functools.reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))
    except (ImportError, AttributeError):
        return stand_in


def _assume_so() -> bool:
    return True


# What is active on this thread.

# torch's answer leaves out Apple's GPUs.
is_any_autocast_enabled: Callable[[], bool] = (
    _assume_so if torch.backends.mps.is_built() else probe("torch:_C._is_any_autocast_enabled", _assume_so)
)
is_functorch_active: Callable[[], bool] = probe("torch:_C._are_functorch_transforms_active", _assume_so)
function_modes: Callable[[], int] = probe("torch:_C._len_torch_function_stack", _assume_so)
dispatch_modes: Callable[[], int] = probe("torch:_C._len_torch_dispatch_stack", _assume_so)
jit_tracing_state: Callable[[], object] = probe("torch:_C._get_tracing_state", probe("torch.jit:is_tracing"))
is_exporting: Callable[[], bool] = probe("torch.compiler:is_exporting", _assume_so)
saved_tensor_hooks: Any = probe("torch:_C._autograd._top_saved_tensors_default_hooks")
retains_graph: Callable[[], bool] = probe("torch:_C._autograd._get_current_graph_task_keep_graph", _assume_so)
frame_compiler: Any = probe("torch:_C._dynamo.eval_frame.get_eval_frame_callback")
is_deterministic: Callable[[], bool] = probe(
    "torch:_C._get_deterministic_algorithms", torch.are_deterministic_algorithms_enabled
)
# Its `_current_level` is negative unless forward-mode gradients are being recorded.
forward_ad: Any = (
    SimpleNamespace(_current_level=0)
    if probe("torch.autograd.forward_ad:_current_level") is None
    else torch.autograd.forward_ad
)
# Each is empty unless a hook is registered for all modules.
GLOBAL_HOOKS = [
    probe(f"torch.nn.modules.module:_global_{kind}_hooks", {"unknown": None})
    for kind in ("forward", "forward_pre", "backward", "backward_pre")
]


# Devices.


def stream_getter(device: torch.device) -> Callable[[], int]:
    """A function that returns the handle of a GPU's current stream."""
    # The public getter builds a Stream object, which takes as long as a launch.
    raw = probe(
        "torch:_C._cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
    )
    return functools.partial(raw, device.index)


def gpu_getter() -> Callable[[], int]:
    """A function that returns the number of the current GPU."""
    getter: Callable[[], int] = probe("torch:_C._cuda_getDevice", torch.cuda.current_device)
    return getter


def direct_allocator(device: torch.device) -> Any:
    """Inductor's allocator, which skips the dispatcher but serves only the current GPU, or None."""
    return probe(f"torch:_C._dynamo.guards._empty_strided_{device.type}")


# Containers and counters.

register_pytree: Any = probe("torch.utils._pytree:register_pytree_node", lambda *_, **__: None)
pytree_key: Any = probe("torch.utils._pytree:GetAttrKey", str)


def flop_formulas() -> list[dict[Any, Any]]:
    """The table of formulas of each `FlopCounterMode` that is counting on this thread.

    The public table lies in a module that loads Triton, and a counter copies it when it is made.
    """
    modes = probe("torch.utils._python_dispatch:_get_current_dispatch_mode_stack", list)()
    counters = (getattr(mode, "counter", mode) for mode in modes)
    return [counter.flop_registry for counter in counters if hasattr(counter, "flop_registry")]


# Dynamo. Loading it takes seconds, so only functions name it.

# Like `torch.compiler.disable`, but it loads Dynamo at the first call.
disable_compiler: Any = probe("torch._compile:_disable_dynamo", torch.compiler.disable)


def skip_frame(code: CodeType) -> bool:
    """Keeps Dynamo from compiling this code as a frame of its own, and says whether that was possible."""
    frames = probe("torch:_C._dynamo.eval_frame")
    if not hasattr(frames, "_FrameExecStrategy"):
        return False
    strategy = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
    frames.set_code_exec_strategy(code, strategy)
    return True


def constant_while_tracing(function: F) -> F:
    """`torch.compiler.assume_constant_result`, which only sets this mark, but loads Dynamo to do so."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def show_node(value: Any, viewer: Callable[[Any], None]) -> None:
    """When Dynamo traces this, it calls `viewer` with the value's node in the graph, if it has one."""
    from torch._dynamo.comptime import comptime

    comptime(_show_node)


def _show_node(context: Any) -> None:
    if isinstance(proxy := context.get_local("value").as_proxy(), torch.fx.Proxy):
        context.get_local("viewer").as_python_constant()(proxy.node)


def can_show_nodes() -> bool:
    return probe("torch._dynamo.comptime:ComptimeVar.as_proxy") is not None


def traced_input(placeholder: torch.fx.Node) -> Any:
    """What an input of Dynamo's graph holds in the call that is being traced, or None."""
    return getattr(placeholder.meta.get("grapharg"), "example", None)


def postpone_inputs(
    placeholders: list[torch.fx.Node], wanted: Collection[int], scope: dict[str, Any]
) -> tuple[list[int], Callable[[dict[str, Any]], list[Any]]]:
    """From within a backend: has Dynamo's function pass a filler for some inputs, and not look them up.

    It returns their numbers, and a function that looks them up in a `scope` of the function's arguments.
    """
    lookups: dict[int, str] = {}
    for at in wanted:
        # Dynamo's guards evaluate this same expression, though with further names that some sources need.
        with contextlib.suppress(Exception):
            name = placeholders[at].meta["grapharg"].source.name
            name = name() if callable(name) else name
            if eval(name, {"L": scope}) is traced_input(placeholders[at]):
                lookups[at] = name
    filler = next((node for at, node in enumerate(placeholders) if at not in lookups), None)
    for at in lookups if filler else ():
        placeholders[at].meta["grapharg"] = filler.meta["grapharg"]  # type: ignore[union-attr]
    return [*lookups], eval(f"lambda L: [{', '.join(lookups.values())}]", {})


def _open_trace() -> Any:
    return probe("torch._dynamo.symbolic_convert:InstructionTranslator.current_tx")().output


def used_by_trace() -> tuple[list[Any], list[CodeType]] | None:
    """From within a backend: the mutable objects and the functions that the trace has used, if known."""
    try:
        return [*_open_trace().side_effects.keepalive], [*_open_trace().tracing_context.traced_code]
    except (AttributeError, TypeError):
        return None


def guard_all_keys() -> None:
    """From within a backend: guards on all the keys of each dictionary that the trace has used."""
    for variable in [*_open_trace().side_effects.id_to_variable.values()]:
        # A subclass of `dict` keeps its items in a variable of their own.
        getattr(getattr(variable, "_dict_vt", variable), "install_dict_keys_match_guard", lambda: None)()


def example_size(size: Any) -> int | None:
    """What a traced size is in the example, unless it depends on the data. This adds no guard."""
    return size if isinstance(size, int) else getattr(size.node, "hint", None)


def keep_whole_stacks() -> None:
    """From within `torch.export`: has each node note all its callers, and not only those named `forward`."""
    if mode := probe("torch.fx.experimental.proxy_tensor:get_proxy_mode", lambda: None)():
        mode.tracer._record_forward_stack_traces_only = False


def _has_setting(config: Any, name: str) -> bool:
    """A deprecated setting has no effect, and warns when it is read."""
    is_deprecated = getattr(getattr(config, "_config", {}).get(name), "deprecated", False)
    return not is_deprecated and hasattr(config, name)


@contextlib.contextmanager
def dynamo_settings(settings: dict[str, Any]) -> Iterator[None]:
    """Changes those of Dynamo's settings that this version has. Sizes that happen to be equal stay apart."""
    changes = (
        (probe("torch._dynamo:config"), settings),
        (probe("torch.fx.experimental._config"), {"use_duck_shape": False}),
    )
    with contextlib.ExitStack() as stack:
        for config, wanted in changes:
            if known := {name: value for name, value in wanted.items() if _has_setting(config, name)}:
                stack.enter_context(config.patch(known))
        yield


def _cache_entries(code: CodeType) -> list[Any]:
    return _cache_reader()(code)  # type: ignore[no-any-return]


@functools.cache
def _cache_reader() -> Any:
    return probe("torch:_C._dynamo.eval_frame._debug_get_cache_entry_list", lambda code: [])


def cached_code(code: CodeType) -> CodeType | None:
    """What Dynamo has rewritten a function's code to, if its guards can be checked apart from running it."""
    entries = _cache_entries(code)
    has_guards = entries and hasattr(getattr(entries[0], "guard_manager", None), "check")
    return entries[0].code if has_guards else None


def call_directly(scope: dict[str, Any], function: Callable[..., Any]) -> None:
    """In a traced function's globals, frees the backend's function of a wrapper that turns Dynamo off."""
    scope.update({name: function for name in scope if name.startswith("__compiled_fn")})


def passes_guards(code: CodeType, scope: dict[str, Any]) -> bool:
    """Whether the code of `cached_code` holds for these arguments. Dynamo may have dropped it since."""
    return any(entry.guard_manager.check(scope) for entry in _cache_entries(code))


def run_only(function: F) -> F:
    """A function that uses what Dynamo has compiled of it where the guards pass, and compiles nothing new."""
    run: Callable[[F], F] = probe("torch._dynamo:run", lambda same: same)
    return run(function)
