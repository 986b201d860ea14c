"""Runs a convolution, its batch norm and its ReLU as one kernel, where nothing could tell the difference.

The kernel reads the norm's own tensors, so there is no copy to go stale.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as torch_module

GLOBAL_HOOKS = torch_module._global_forward_hooks, torch_module._global_forward_pre_hooks
_FLOATS = torch.float16, torch.bfloat16, torch.float32


class Tail(NamedTuple):
    """An eval-mode batch norm, and whether a ReLU follows it."""

    mean: Tensor
    variance: Tensor
    weight: Tensor | None
    bias: Tensor | None
    epsilon: float
    relu: bool


def is_unobserved() -> bool:
    """Whether no gradient, compiler, recording or hook needs to see each module on its own."""
    return not (
        is_dynamo_compiling()
        or torch.is_grad_enabled()
        or forward_ad._current_level >= 0
        or torch._C._len_torch_function_stack()
        or any(GLOBAL_HOOKS)
    )


def is_plain(module: nn.Module) -> bool:
    """Whether calling the module runs its class's `forward` and nothing else."""
    return not (module._forward_hooks or module._forward_pre_hooks or "forward" in module.__dict__)


def is_native(features: Any) -> bool:
    """Whether features that no convolution has just made are fit for a native call."""
    if type(features) is not Tensor or features.ndim != 2 or features.dtype not in _FLOATS:
        return False
    return (features.is_cuda or features.is_cpu) and not torch._C._get_tracing_state()


def tail_at(modules: Sequence[Any], at: int) -> Tail | None:
    """The norm and ReLU with which the modules go on from there, if they do."""
    if at == len(modules) or type(norm := modules[at]) is not nn.BatchNorm1d:
        return None
    buffers, parameters = norm._buffers, norm._parameters
    mean, variance = buffers.get("running_mean"), buffers.get("running_var")
    if norm.training or mean is None or variance is None or not is_plain(norm):
        return None
    if "weight" not in parameters or "bias" not in parameters:
        return None
    relu = at + 1 < len(modules) and type(modules[at + 1]) is nn.ReLU and is_plain(modules[at + 1])
    return Tail(mean, variance, parameters["weight"], parameters["bias"], norm.eps, relu)
