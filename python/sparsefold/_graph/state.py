"""Finds and undoes what a call changes in a model's Python objects."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn


class State:
    """The contents of every container and object that a model holds, as they are now."""

    def __init__(self, model: nn.Module) -> None:
        self._held: list[tuple[str, Any, Any]] = []
        pending: deque[tuple[str, Any]] = deque([("", model)])
        seen = set()
        while pending:
            path, thing = pending.popleft()
            if id(thing) in seen or (container := _container(thing)) is None:
                continue
            seen.add(id(thing))
            self._held.append((path, container, copy.copy(container)))
            for key, member in _members(container):
                pending.append((path if key == "_modules" else _join(path, key), member))

    def restore(self) -> str | None:
        """Puts the contents back, and returns the path of the first thing that had changed."""
        changes = [_restore(*held) for held in self._held]
        return next(filter(None, changes), None)


def _join(path: str, key: Any) -> str:
    return f"{path}.{key}".lstrip(".")


def _container(thing: Any) -> Any:
    """The thing itself, or the attributes of a module or of an object that is data."""
    if isinstance(thing, (dict, list, set, deque, tuple, np.ndarray)):
        return thing
    is_code = callable(thing) or isinstance(thing, ModuleType) or type(thing).__module__ == "logging"
    is_data = isinstance(thing, nn.Module) or not (is_code or isinstance(thing, Tensor))
    return getattr(thing, "__dict__", None) if is_data else None


def _members(container: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(container, np.ndarray):
        return ()
    return container.items() if isinstance(container, dict) else enumerate(container)


def _restore(path: str, container: Any, before: Any) -> str | None:
    """The path of what had changed in one container."""
    if isinstance(container, np.ndarray):
        if container.tobytes() == before.tobytes():
            return None
        container[...] = before
        return path
    if isinstance(container, dict):
        keys = (key for key in {**before, **container} if container.get(key, ...) is not before.get(key, ...))
        changed = next((_join(path, key) for key in keys), None)
    else:
        collect = set if isinstance(container, set) else list
        changed = None if collect(map(id, container)) == collect(map(id, before)) else path
    if changed:
        container.clear()
        (container.update if isinstance(container, (dict, set)) else container.extend)(before)
    return changed
