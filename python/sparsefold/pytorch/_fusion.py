"""When several modules may run as one operation."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as torch_module

GLOBAL_HOOKS = torch_module._global_forward_hooks, torch_module._global_forward_pre_hooks
_ALL_GLOBAL_HOOKS = (
    *GLOBAL_HOOKS,
    torch_module._global_backward_hooks,
    torch_module._global_backward_pre_hooks,
)
_FLOATS = torch.float16, torch.bfloat16, torch.float32


class Tail(NamedTuple):
    """An eval-mode batch norm, and whether a ReLU follows it."""

    mean: Tensor
    variance: Tensor
    weight: Tensor | None
    bias: Tensor | None
    epsilon: float
    relu: bool


def is_traced() -> bool:
    """Whether a compiler, transform, mode or recording needs to see torch's own operations."""
    return bool(
        is_dynamo_compiling()
        or forward_ad._current_level >= 0
        or torch._C._len_torch_function_stack()
        or torch._C._are_functorch_transforms_active()
    )


def is_unobserved() -> bool:
    """Whether nothing needs to see every module on its own."""
    return not (is_traced() or any(_ALL_GLOBAL_HOOKS))


def is_plain(module: nn.Module) -> bool:
    """Whether calling the module runs its class's `forward` and nothing else."""
    state = module.__dict__
    return not (
        state["_forward_hooks"]
        or state["_forward_pre_hooks"]
        or state["_backward_hooks"]
        or state["_backward_pre_hooks"]
        or "forward" in state
    )


def is_native(features: Any) -> bool:
    """Whether features that no convolution has just made are fit for a native call."""
    if type(features) is not Tensor or features.ndim != 2 or features.dtype not in _FLOATS:
        return False
    return (features.is_cuda or features.is_cpu) and not torch._C._get_tracing_state()
