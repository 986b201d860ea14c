"""Lets the plain batch norms that a sparse block calls itself, and the fronts' own, run natively."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function

from .. import _native
from .._native import call_adopting, is_plain
from .batch_norm import train_natively
from .internals import frame_compiler, saved_tensor_hooks, skip_frame

# The CPU has no launches to save, and torch's norm is quick there.
_ON_CPU = False


def train(norm: Any, features: Tensor) -> Tensor | None:
    """What a stand-in calls for a norm in training mode. None leaves the work to torch."""
    # A checkpoint may run this call again outside its block, and must then save the same tensors.
    if saved_tensor_hooks(True) or has_torch_function((*norm._parameters.values(), *norm._buffers.values())):
        return None
    return train_natively(norm, features, None, False)


def normalize(norm: nn.Module, features: Tensor) -> Tensor | None:
    """What `BatchNorm1d.forward` gives, if a native operation can give it."""
    if not torch.compiler.is_compiling():
        return _native.normalize(norm, features, _ON_CPU)
    if norm.training:
        # torch's norm asks this, which a tracer cannot answer for rows that depend on the data.
        torch._check(features.shape[0] > 1)
    return None


def call_norm(norm: Any, features: Tensor) -> Tensor:
    """`norm(features)`, for any kind of batch norm."""
    is_usual = is_dynamo_compiling() or (type(norm) is nn.BatchNorm1d and is_plain(norm))
    output = normalize(norm, features) if is_usual else None
    return norm(features) if output is None else output


def _call_block(block: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    if is_dynamo_compiling() or frame_compiler() is not None:
        return block._call_impl(*args, **kwargs)
    return call_adopting(block, args, kwargs, _ON_CPU)


def adopting_call() -> Callable[..., Any] | None:
    """A `_compiled_call_impl` for blocks, unless torch is too old to say when it must stand back."""
    # All blocks share this code, so as a frame of its own it would soon use up the compiler's cache.
    return _call_block if frame_compiler and saved_tensor_hooks and skip_frame(_call_block.__code__) else None
