"""Lets a front answer to the import names of the library that it stands in for."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import NoReturn


def answer_to(name: str, front: ModuleType, further: dict[str, Iterable[str]]) -> None:
    """Files a front and its modules under `name`.

    The library may spread over several modules what the front keeps in one. `further` lists those by their
    full names, for the module of the front that serves them.
    """
    for path, module in [*sys.modules.items()]:
        if f"{path}.".startswith(f"{front.__name__}."):
            sys.modules[name + path.removeprefix(front.__name__)] = module
    for own, others in further.items():
        sys.modules.update(dict.fromkeys(others, sys.modules[own]))


def refuse_others(module: str, library: str) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`, which says that the front lacks a name."""

    def refuse(name: str) -> NoReturn:
        raise AttributeError(f"{module}, which stands in for {library}, does not support {name!r}")

    return refuse
