"""Records one call of a model."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.autograd import forward_ad

from ..._torch.fusion import GLOBAL_HOOKS
from .boundary import Boundary
from .operations import autocast_state
from .recorder import Recorder
from .tape import Refusal
from .watch import Attributes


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
        self.attributes, self.arguments = Attributes(model), (args, kwargs)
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
