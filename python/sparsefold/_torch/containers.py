"""Shows the tensors within a front's sparse tensor to the parts of torch that look inside containers."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch.compiler import is_compiling

from .internals import is_exporting, pytree_key, register_pytree


@dataclasses.dataclass(frozen=True)
class _Context:
    settings: tuple[Any, ...]
    """Numbers that are part of the tree's structure."""
    shared: Any = dataclasses.field(default=None, compare=False)
    """What a tensor shares with others, such as its rulebooks."""


def register(
    cls: type,
    fields: Sequence[str],
    leaves: Sequence[str],
    split: Callable[[Any], tuple[list[Any], tuple[Any, ...], Any]],
    join: Callable[[list[Any], tuple[Any, ...], Any], Any],
) -> None:
    """Makes a class a pytree, and a dataclass with `fields`, which DistributedDataParallel looks for.

    `split` gives an object's `leaves`, settings and shared part. `join` gets None if the last has been lost.
    """

    def flatten(tensor: Any) -> tuple[list[Any], _Context]:
        children, settings, shared = split(tensor)
        # An exported program keeps its trees, which must not hold the tracer's fake tensors.
        return children, _Context(settings, None if is_compiling() and is_exporting() else shared)

    def flatten_with_keys(tensor: Any) -> tuple[list[tuple[Any, Any]], _Context]:
        children, context = flatten(tensor)
        return [(pytree_key(name), child) for name, child in zip(leaves, children)], context

    def unflatten(children: Iterable[Any], context: _Context) -> Any:
        return join([*children], context.settings, context.shared)

    def as_tuples(dumped: Any) -> Any:
        return tuple(map(as_tuples, dumped)) if isinstance(dumped, (list, tuple)) else dumped

    cls.__dataclass_fields__ = dataclasses.make_dataclass("Fields", fields).__dataclass_fields__  # type: ignore[attr-defined]
    register_pytree(
        cls,
        flatten,
        unflatten,
        serialized_type_name=f"{cls.__module__}.{cls.__name__}",
        to_dumpable_context=lambda context: context.settings,
        from_dumpable_context=lambda dumped: _Context(as_tuples(dumped)),
        flatten_with_keys_fn=flatten_with_keys,
    )
