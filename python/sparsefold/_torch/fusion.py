"""What the native module reads of torch to tell when several modules may run as one operation."""

from __future__ import annotations

from types import SimpleNamespace

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.modules import module as torch_module

from .. import constants

GLOBAL_HOOKS = torch_module._global_forward_hooks, torch_module._global_forward_pre_hooks

TORCH = SimpleNamespace(
    tensor=torch.Tensor,
    norm=nn.BatchNorm1d,
    floats=(torch.float16, torch.bfloat16, torch.float32),
    # Each says whether something is active that needs to see torch's own operations.
    transforms=(torch._C._len_torch_function_stack, torch._C._are_functorch_transforms_active),
    global_hooks=(
        *GLOBAL_HOOKS,
        torch_module._global_backward_hooks,
        torch_module._global_backward_pre_hooks,
    ),
    forward_ad=forward_ad,
    functional=nn.functional,
    # Where the norm's `forward` and the function that it calls are defined.
    namespaces=(vars(nn.modules.batchnorm), vars(nn.functional)),
    constants=constants,
    is_grad_enabled=torch.is_grad_enabled,
    tracing_state=torch._C._get_tracing_state,
    dispatch_modes=torch._C._len_torch_dispatch_stack,
    has_torch_function=torch.overrides.has_torch_function,
)
