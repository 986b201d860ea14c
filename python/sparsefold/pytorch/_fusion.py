"""When several modules may run as one operation.

These checks run at every layer. They import torch's functions by name, which saves slow look-ups.
"""

from __future__ import annotations

from typing import Any, Optional

import torch
from torch import Tensor, is_grad_enabled, nn
from torch._C import _are_functorch_transforms_active, _get_tracing_state, _len_torch_function_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn import BatchNorm1d
from torch.nn.modules import module as torch_module

from .. import constants

GLOBAL_HOOKS = torch_module._global_forward_hooks, torch_module._global_forward_pre_hooks
_ALL_GLOBAL_HOOKS = (
    *GLOBAL_HOOKS,
    torch_module._global_backward_hooks,
    torch_module._global_backward_pre_hooks,
)
_FLOATS = torch.float16, torch.bfloat16, torch.float32
_NORM_GLOBALS, _FUNCTIONAL_GLOBALS = vars(nn.modules.batchnorm), vars(nn.functional)

# An eval-mode batch norm's mean, variance, weight, bias and epsilon, and whether a ReLU follows it.
Tail = tuple[Tensor, Tensor, Optional[Tensor], Optional[Tensor], float, bool]


def tail_of(norm: Any, relu: bool) -> Tail | None:
    """The tail of an eval-mode norm, unless it needs gradients or the batch's own statistics."""
    buffers, parameters = norm._buffers, norm._parameters
    mean, variance = buffers.get("running_mean"), buffers.get("running_var")
    if is_grad_enabled() or mean is None or variance is None or norm.eps <= 0:
        return None
    # A parametrisation takes its tensor out of the dictionary.
    if "weight" not in parameters or "bias" not in parameters:
        return None
    return mean, variance, parameters["weight"], parameters["bias"], norm.eps, relu


def is_traced() -> bool:
    """Whether a compiler, transform, mode or recording needs to see torch's own operations."""
    return bool(
        is_dynamo_compiling()
        or forward_ad._current_level >= 0
        or _len_torch_function_stack()
        or _are_functorch_transforms_active()
    )


def may_fuse() -> bool:
    """Whether nothing needs to see every module on its own, and torch's batch norm has not been patched."""
    return (
        not is_traced()
        and constants.FUSE_BATCH_NORM
        and not any(_ALL_GLOBAL_HOOKS)
        # By its globals, a patch is known even if it is older than this module.
        and getattr(BatchNorm1d.forward, "__globals__", None) is _NORM_GLOBALS
        and getattr(_FUNCTIONAL_GLOBALS["batch_norm"], "__globals__", None) is _FUNCTIONAL_GLOBALS
    )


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
    return (features.is_cuda or features.is_cpu) and not _get_tracing_state()
