"""Proxy modules. A proxy has the original's class and shares its `__dict__`, and changes nothing in it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch import nn
from torch.compiler import is_compiling

from .._torch.eager import outside_graph
from .._torch.tracing import is_tracing_for_sparsefold

if TYPE_CHECKING:
    from .accelerator import Accelerator


class Proxy:
    _accelerator: Accelerator
    _original: Any
    # Adopting its norms would look like a change to the model.
    _compiled_call_impl = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Containers make their slices with `type(self)`, and copies start from it. Those are plain modules.
        return cls._original(*args, **kwargs) if args or kwargs else object.__new__(cls._original)


class Accelerated(Proxy):
    """Leaves its calls to the accelerator, unless it is part of a model that is itself being optimised."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() and is_tracing_for_sparsefold():
            return self._original.forward(self, *args, **kwargs)
        return _accelerate(self, args, kwargs)


@outside_graph
def _accelerate(module: Accelerated, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return module._accelerator(args, kwargs)


class Parent(Proxy):
    """Finds accelerated proxies in place of its children."""

    def __getattr__(self, name: str) -> Any:
        found = self._original.__getattr__(self, name)
        return self._accelerator.child(name, found) if isinstance(found, nn.Module) else found

    @property
    def _modules(self) -> _Children:
        accelerator, table = self._accelerator, self._accelerator.module._modules
        children = _Children(
            {name: None if each is None else accelerator.child(name, each) for name, each in table.items()}
        )
        children.table = table
        return children


class _Children(dict[str, Any]):
    """The proxies of a module's children. A child that is added or removed goes to the module's own table."""

    table: dict[str, Any]

    def __setitem__(self, name: str, child: Any) -> None:
        self.table[name] = child

    def __delitem__(self, name: str) -> None:
        del self.table[name]


def proxy(accelerator: Accelerator, *roles: type[Proxy]) -> nn.Module:
    """The accelerator's module, in these roles."""
    original: Any = type(accelerator.module)
    # A slot keeps the accelerator out of the shared attributes, and frees its memory with the proxy.
    members = {"__slots__": ("_accelerator",), "_original": original}
    made: nn.Module = object.__new__(type(original)(original.__name__, (*roles, original), members))
    object.__setattr__(made, "__dict__", vars(accelerator.module))
    object.__setattr__(made, "_accelerator", accelerator)
    return made
