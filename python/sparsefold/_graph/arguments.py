"""The tensors within a model's arguments and results, which may be nested in containers."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor


def is_sparse(thing: Any) -> bool:
    """Whether this is a front's sparse tensor. Its `_parts` are its features, indices and grid."""
    return hasattr(type(thing), "_parts")


def _members(thing: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(thing, Mapping):
        yield from thing.items()
    elif isinstance(thing, (list, tuple)):
        yield from zip(getattr(thing, "_fields", range(len(thing))), thing)
    elif dataclasses.is_dataclass(thing) and not is_sparse(thing):
        yield from vars(thing).items()


def leaves(thing: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The dense and sparse tensors within something, by their paths."""
    if isinstance(thing, Tensor) or is_sparse(thing):
        yield ".".join(map(str, path)) or "output", thing
    for key, member in _members(thing):
        yield from leaves(member, (*path, key))


def dense_tensors(thing: Any) -> list[Tensor]:
    """Each once, with the features and indices of the sparse ones."""
    parts = (leaf._parts()[:2] if is_sparse(leaf) else [leaf] for _, leaf in leaves(thing))
    return [*{id(tensor): tensor for pair in parts for tensor in pair}.values()]


def sparse_tensors(thing: Any) -> list[Any]:
    return [leaf for _, leaf in leaves(thing) if is_sparse(leaf)]


def is_empty_scan(thing: Any) -> bool:
    """Whether it holds features and indices that have no rows."""
    return sum(tensor.ndim == 2 and not len(tensor) for tensor in dense_tensors(thing)) >= 2


def rebuilt(thing: Any, replacements: dict[int, Any]) -> Any:
    """A copy of the containers, with some objects replaced by their IDs. A `forward` may write to it."""
    if id(thing) in replacements:
        return replacements[id(thing)]
    members = {key: rebuilt(member, replacements) for key, member in _members(thing)}
    if isinstance(thing, tuple):
        return type(thing)(*members.values()) if hasattr(thing, "_fields") else type(thing)(members.values())
    if not (members or isinstance(thing, (dict, list, np.ndarray))):
        return thing
    new = copy.copy(thing)
    for key, member in members.items():
        target: Any = new if isinstance(new, (Mapping, list)) else vars(new)
        target[key] = member
    return new
