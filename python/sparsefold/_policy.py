"""The settings that the program has laid over the environment's policy."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from . import _native

Settings = dict[str, object]

_lock = threading.RLock()
# spconv's switches, and then each open block in the order of entry. A later layer wins.
_layers: dict[object, Settings] = {"spconv": {}}


def _install(layers: dict[object, Settings]) -> None:
    global _layers
    _native.set_policy({name: value for settings in layers.values() for name, value in settings.items()})
    _layers = layers


def set_switches(settings: Settings) -> None:
    """Replaces the settings that spconv's switches stand for."""
    with _lock:
        if settings != _layers["spconv"]:
            _install({**_layers, "spconv": settings})


@contextmanager
def policy(**settings: object) -> Iterator[None]:
    """Changes the policy within a `with` block, on all threads, so that backward passes follow it too.

    The settings are `search`, `search_locked`, `budget`, `save`, `database`, `deterministic`, `solvers`,
    `compile`, `constraints`, `tf32`, `sort_rows`, `direct_table`, `load_factor`, `split_k`,
    `workspace_limit` and `failure_dir`. With `device`, such as `"opencl:0"`, the sparse layers compute there,
    on copies of tensors that lie elsewhere.
    """
    block = object()
    with _lock:
        _install({**_layers, block: settings})
    try:
        yield
    finally:
        with _lock:
            _install({owner: layer for owner, layer in _layers.items() if owner is not block})


def tune(*, again: bool = False, **settings: object) -> AbstractContextManager[None]:
    """Within a `with` block, each convolution that the database lacks finds its fastest plan and saves it.

    With `again`, so do the others. The other settings are those of `policy`, such as `budget`.
    """
    return policy(search="always" if again else "miss", **settings)
