"""Records a call of a model, and turns the recording into a function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from ..._native import Network
from .boundary import Boundary
from .graph import Value
from .keys import Levels
from .operations import autocast_state
from .recorder import Recorder
from .tape import Node, Refusal
from .watch import GLOBAL_HOOKS, Attributes, Weights

# What a program returns if one of its guards fails, or if the model has changed.
MISS, STALE = object(), object()
_TOLERANCES = {torch.float32: 0.02, torch.float16: 0.1, torch.bfloat16: 0.4}


def _ambient() -> Any:
    return torch.is_grad_enabled(), autocast_state(), forward_ad._current_level


def _hooked_module(model: nn.Module) -> str | None:
    """The path of a module within `model` whose hooks a recording would leave out."""
    for name, module in model.named_modules():
        if name and (module._forward_hooks or module._forward_pre_hooks or any(GLOBAL_HOOKS)):
            return str(name)
    return None


class Recording:
    """One call of `model.forward`, which leaves the model and the arguments as they were."""

    def __init__(self, model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if hooked := _hooked_module(model):
            raise Refusal(f"{hooked} has forward hooks")
        self.attributes = Attributes(model)
        named = [*model.named_modules(), *model.named_parameters(), *model.named_buffers()]
        self.recorder = recorder = Recorder(
            self.attributes.tensors(), {id(part): name for name, part in named}
        )
        self.boundary = boundary = Boundary(recorder)
        self.tape = tape = recorder.tape
        tape.require("{}() == {}", _ambient, _ambient())
        tape.require("len(args) == {} and [*kwargs] == {}", len(args), [*kwargs])
        gradients = torch.is_grad_enabled()
        try:
            # Tensors that are made in inference mode would not count their changes.
            with torch.inference_mode(False), torch.set_grad_enabled(gradients):
                args = tuple(boundary.bind(arg, tape.add("args[{}]", at)) for at, arg in enumerate(args))
                kwargs = {key: boundary.bind(arg, tape.add("kwargs[{}]", key)) for key, arg in kwargs.items()}
                with recorder.recording():
                    result = model.forward(*args, **kwargs)
                tape.settle()
                if not self.attributes.are_unchanged():
                    raise tape.refuse("it changes the attributes of its modules")
                if tape.refusal or not tape.late:
                    raise tape.refuse("it calls no sparse layer but those of one tap")
                self.result, self.writes = boundary.finish(result)
        finally:
            tape.is_open = False
            if not self.attributes.are_unchanged():
                self.attributes.restore()


class Program:
    """A recording as a function, which holds none of its activations."""

    def __init__(self, recording: Recording, device: str | None) -> None:
        tape, recorder = recording.tape, recording.recorder
        checked = recorder.collect(list, [*map(recorder.node_of, recording.boundary.tensors)])
        roots = [recording.result, checked, *recording.writes, *recorder.entrance]
        roots += [node for node in tape.nodes if node.guard or node.effect]
        lines = tape.ancestors(*(root for root in roots if isinstance(root, Node)))
        self.in_torch = [*dict.fromkeys(node.operation for node in lines if node.is_torch)]

        outputs = _route(recording, lines)
        self.attributes, self.weights = recording.attributes, Weights(recorder.graph.sources)
        self.frozen = self.attributes.tensors() if torch.is_grad_enabled() else []
        self.model = recorder.graph.model({str(number): value for number, value in enumerate(outputs)})
        self.network = Network(self.model, recorder.example, device)

        def statement(node: Node) -> str:
            return (
                f"if not ({node.expression}): return MISS"
                if node.guard
                else f"{node.name} = {node.expression}"
            )

        last = {*recording.writes}
        body = [statement(node) for node in lines if not node.late]
        body += [f"out = run({', '.join(map(tape.name, recorder.entrance))}, is_current)"]
        body += ["if out is None: return STALE"]
        body += [statement(node) for node in lines if node.late and node not in last and node is not checked]
        body += [f"if checking: return {checked.expression}", *(node.expression for node in recording.writes)]
        body += [f"return {tape.name(recording.result)}"]
        source = "\n    ".join(["def call(args, kwargs, run, is_current, checking):", *body])
        namespace = {**tape.namespace, "MISS": MISS, "STALE": STALE}
        exec(compile(source, "<optimised forward>", "exec"), namespace)
        self._call: Callable[..., Any] = namespace.pop("call")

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

    def verify(self, recording: Recording, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Compares the results with the recording's. A compiled extension can write to a tensor unseen."""
        results, expected = self(args, kwargs, checking=True), recording.boundary.tensors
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


def _route(recording: Recording, lines: list[Node]) -> list[Value]:
    """Chooses the native call's outputs, and writes the lines that read them."""
    recorder, tape = recording.recorder, recording.tape
    outputs: dict[Value, int] = {}
    for node in lines:
        if node.late and node.value is recorder.graph.input:
            node.expression = f"{recorder.entrance[0].name}.detach()"
        elif node.late and node.value:
            node.expression = f"out[{outputs.setdefault(node.value, len(outputs))}][0]"
    returned = []
    for level, node in recorder.exits.items():
        if node in lines:
            # Asking for a level's last value keeps the others fused.
            value = next(
                value for value in (*outputs, *reversed(recorder.graph.layers)) if value.level is level
            )
            node.expression = f"out[{outputs.setdefault(value, len(outputs))}]"
            returned.append(f"{tape.name(level.made_by)}: {node.name}[1]")
    if recording.boundary.levels:
        sites = ", ".join(map(tape.name, recorder.entrance[1:]))
        recording.boundary.levels.expression = f"{tape.name(Levels)}({sites}, {{{', '.join(returned)}}})"
    return [*outputs] or recorder.graph.layers[-1:]
