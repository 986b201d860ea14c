"""What the native module reads of torch to tell when several modules may run as one operation."""

from __future__ import annotations

from types import SimpleNamespace

import torch
from torch import nn

from .. import constants
from . import internals

TORCH = SimpleNamespace(
    tensor=torch.Tensor,
    norm=nn.BatchNorm1d,
    floats=(torch.float16, torch.bfloat16, torch.float32),
    # Each says whether something is active that needs to see torch's own operations.
    transforms=(internals.function_modes, internals.is_functorch_active),
    global_hooks=internals.GLOBAL_HOOKS,
    forward_ad=internals.forward_ad,
    functional=nn.functional,
    # Where the norm's `forward` and the function that it calls are defined.
    namespaces=(vars(nn.modules.batchnorm), vars(nn.functional)),
    constants=constants,
    is_grad_enabled=torch.is_grad_enabled,
    tracing_state=internals.jit_tracing_state,
    dispatch_modes=internals.dispatch_modes,
    has_torch_function=torch.overrides.has_torch_function,
)
