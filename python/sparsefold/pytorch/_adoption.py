"""Runs the plain batch norms that a sparse block calls itself as native operations, on a GPU.

torch calls a module's `_compiled_call_impl` in place of its `forward` and hooks, and leaves it out of copies
and pickles. A block puts a stand-in there for each of its norms when its own call starts, and takes it away
at the end. So between calls a model is exactly as its author made it, and no class of torch's is ever
changed.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _len_torch_dispatch_stack
from torch.compiler import is_dynamo_compiling
from torch.nn import BatchNorm1d
from torch.overrides import has_torch_function

from .. import constants
from .._native import apply_tail
from ._batch_norm import train_natively
from ._fusion import is_native, is_plain, may_fuse, tail_of

SLOT = "_compiled_call_impl"

_frames: Any = getattr(torch._C._dynamo, "eval_frame", None)
_compiler: Any = getattr(_frames, "get_eval_frame_callback", None)
_saved_tensor_hooks: Any = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)

# Threads may share a model, and its bits must not depend on which of them finishes first.
_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


class StandIn:
    """The call of one norm, and the number of running blocks that want it."""

    __slots__ = "norm", "users"

    def __init__(self, norm: nn.Module) -> None:
        self.norm, self.users = norm, 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        output = _normalize(self.norm, args[0]) if len(args) == 1 and not kwargs else None
        return self.norm._call_impl(*args, **kwargs) if output is None else output


def _gains(features: Tensor) -> bool:
    """The CPU has no launches to save, and torch's norm is quick there."""
    return features.is_cuda


def _normalize(norm: Any, features: Any) -> Tensor | None:
    """`norm(features)`, or None if torch could do anything else, or anything could tell who did it."""
    if not (may_fuse() and type(norm) is BatchNorm1d and is_plain(norm) and is_native(features)):
        return None
    if not _gains(features) or not features.is_contiguous() or _len_torch_dispatch_stack():
        return None
    try:
        if not norm.training:
            tail = tail_of(norm, False)
            return None if tail is None or has_torch_function(tail) else apply_tail(features, tail)
        # A checkpoint may run this call again outside its block, and must then save the same tensors.
        state = *norm._parameters.values(), *norm._buffers.values()
        if _saved_tensor_hooks(True) or has_torch_function(state):
            return None
        return train_natively(norm, features, None, False)
    except (TypeError, ValueError):
        # Nothing has changed yet, and programs expect torch's own error.
        return None


def _call_block(block: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    if is_dynamo_compiling() or _compiler() is not None or not constants.FUSE_BATCH_NORM:
        return block._call_impl(*args, **kwargs)
    stand_ins: list[StandIn] = []
    try:
        with _LOCK:
            for child in block._modules.values():
                if type(child) is BatchNorm1d:
                    stand_in: Any = child.__dict__.setdefault(SLOT, StandIn(child))
                    if type(stand_in) is StandIn:
                        stand_in.users += 1
                        stand_ins.append(stand_in)
        return block._call_impl(*args, **kwargs)
    finally:
        with _LOCK:
            for stand_in in stand_ins:
                stand_in.users -= 1
                if not stand_in.users and stand_in.norm.__dict__.get(SLOT) is stand_in:
                    del stand_in.norm.__dict__[SLOT]


def adopting_call() -> Callable[..., Any] | None:
    """A `_compiled_call_impl` for blocks, unless torch is too old to say when it must stand back."""
    if not (_compiler and _saved_tensor_hooks and hasattr(_frames, "_FrameExecStrategy")):
        return None
    # All blocks share this code, so as a frame of its own it would soon use up the compiler's cache.
    strategy = _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT)
    _frames.set_code_exec_strategy(_call_block.__code__, strategy)
    return _call_block
