"""Second faces of a module, which have its class and its very attributes, and leave it as it is."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch import nn

from ..._torch.eager import outside_graph

if TYPE_CHECKING:
    from .module import Accelerator


class Twin:
    _accelerator: Accelerator
    _original: Any
    # Adopting its norms would look like a change to the model.
    _compiled_call_impl = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Containers make their slices with `type(self)`, and copies start from it. Those are plain modules.
        return cls._original(*args, **kwargs) if args or kwargs else object.__new__(cls._original)


class Accelerated(Twin):
    """Leaves its calls to the accelerator."""

    @outside_graph
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._accelerator(args, kwargs)


class Parent(Twin):
    """Finds accelerated twins in place of its children."""

    def __getattr__(self, name: str) -> Any:
        found = self._original.__getattr__(self, name)
        return self._accelerator.child(name, found) if isinstance(found, nn.Module) else found

    @property
    def _modules(self) -> dict[str, nn.Module | None]:
        accelerator = self._accelerator
        children = accelerator.module._modules.items()
        return {name: None if child is None else accelerator.child(name, child) for name, child in children}


def twin(accelerator: Accelerator, *faces: type[Twin]) -> nn.Module:
    """The accelerator's module, with these faces."""
    original: Any = type(accelerator.module)
    # A slot keeps the accelerator out of the shared attributes, and frees its memory with the twin.
    members = {"__slots__": ("_accelerator",), "_original": original}
    made: nn.Module = object.__new__(type(original)(original.__name__, (*faces, original), members))
    object.__setattr__(made, "__dict__", vars(accelerator.module))
    object.__setattr__(made, "_accelerator", accelerator)
    return made
