"""What the tensors that descend from one input share."""

from __future__ import annotations

import enum
from typing import Any


class TensorCache:
    """`kmaps` has the sites and routes that layers have made. The rest is for programs to use."""

    def __init__(self) -> None:
        self.kmaps: dict[Any, Any] = {}
        self.cmaps: dict[Any, Any] = {}
        self.hashmaps: dict[Any, Any] = {}


class TensorCacheMode(enum.Enum):
    SEPARATE_TENSOR_CACHE = 0
    GLOBAL_TENSOR_CACHE = 1


class _Shared:
    mode = TensorCacheMode.SEPARATE_TENSOR_CACHE
    cache: TensorCache | None = None


def set_tensor_cache_mode(mode: TensorCacheMode) -> None:
    _Shared.mode = TensorCacheMode(mode)


def get_tensor_cache_mode() -> TensorCacheMode:
    return _Shared.mode


def get_global_tensor_cache() -> TensorCache | None:
    return _Shared.cache


def set_global_tensor_cache(tensor_cache: TensorCache | None) -> None:
    _Shared.cache = tensor_cache


def clear_global_tensor_cache() -> None:
    _Shared.cache = None


def default_cache() -> TensorCache:
    """The cache of a new tensor."""
    if _Shared.mode is TensorCacheMode.SEPARATE_TENSOR_CACHE:
        return TensorCache()
    _Shared.cache = _Shared.cache or TensorCache()
    return _Shared.cache
