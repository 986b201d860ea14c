"""Keeps work whose shapes depend on the data out of compiled graphs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from torch.compiler import is_dynamo_compiling

from .internals import disable_compiler

F = TypeVar("F", bound=Callable[..., Any])


def outside_graph(function: F) -> F:
    """Like `torch.compiler.disable`, without the second that it takes to import the compiler."""
    disabled = disable_compiler(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (disabled if is_dynamo_compiling() else function)(*args, **kwargs)

    return cast(F, call)
