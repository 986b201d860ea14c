"""Finds and undoes what a call changes in a model's Python objects."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Iterable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn


class Change(NamedTuple):
    path: str
    entry: tuple[dict[Any, Any], Any] | None = None
    """The dictionary and the key, if an attribute or an item was assigned."""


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

    def restore(self) -> list[Change]:
        """Puts the contents back, and returns what had changed."""
        return [change for held in self._held for change in _restore(*held)]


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


def _restore(path: str, container: Any, before: Any) -> list[Change]:
    if isinstance(container, np.ndarray):
        if container.tobytes() == before.tobytes():
            return []
        container[...] = before
        return [Change(path)]
    if isinstance(container, dict):
        keys = (key for key in {**before, **container} if container.get(key, ...) is not before.get(key, ...))
        changes = [Change(_join(path, key), (container, key)) for key in keys]
    else:
        collect = set if isinstance(container, set) else list
        changes = [] if collect(map(id, container)) == collect(map(id, before)) else [Change(path)]
    if changes:
        container.clear()
        (container.update if isinstance(container, (dict, set)) else container.extend)(before)
    return changes
