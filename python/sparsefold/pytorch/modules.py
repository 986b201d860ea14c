"""The base of sparse layers, their sequence, and dense layers that accept sparse tensors."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy

from .._native import may_fuse
from .._torch.adoption import adopting_call
from .._torch.ahead import Enrolled
from ._fx import on_features, trace_or_refuse
from ._sequence import fuse
from .core import SparseConvTensor


class SparseModule(nn.Module):
    """A module to which `SparseSequential` hands the whole sparse tensor, and not only its features.

    While it runs, those of its children that are plain `nn.BatchNorm1d` use sparsefold's kernels on a GPU.
    """

    _compiled_call_impl = adopting_call()

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self._sparse_unique_name = ""


class SparseBatchNorm(nn.BatchNorm1d):
    """`nn.BatchNorm1d` for sparse and dense tensors."""

    def forward(self, input: Any) -> Any:
        if isinstance(input, Proxy):
            return trace_or_refuse(self, input)
        return on_features(super().forward, input)


class SparseSyncBatchNorm(nn.SyncBatchNorm):
    """`nn.SyncBatchNorm` for sparse and dense tensors."""

    def forward(self, input: Any) -> Any:
        if isinstance(input, Proxy):
            return trace_or_refuse(self, input)
        return on_features(super().forward, input)


class SparseReLU(nn.ReLU):
    """`nn.ReLU` for sparse and dense tensors."""

    def forward(self, input: Any) -> Any:
        return on_features(super().forward, input)


class SparseIdentity(nn.Identity):
    """Returns its input."""


_SPARSE = (SparseModule, SparseBatchNorm, SparseReLU)


def is_spconv_module(module: object) -> bool:
    """Whether a container should hand this module the whole sparse tensor."""
    return isinstance(module, _SPARSE)


def is_sparse_conv(module: object) -> bool:
    from .conv import SparseConvolution

    return isinstance(module, SparseConvolution)


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    """Tells each sparse module its path within `module`."""
    for path, child in module.named_modules():
        if isinstance(child, SparseModule):
            child._sparse_unique_name = path


class SparseSequential(SparseModule, Enrolled):
    """Runs modules in turn: the sparse ones on the whole tensor, and the others on its features.

    It takes modules by position or in one `OrderedDict`, and by keyword.
    """

    # It fuses its norms itself.
    _compiled_call_impl = None

    def __init__(self, *args: nn.Module | OrderedDict[str, nn.Module], **kwargs: nn.Module) -> None:
        super().__init__()
        named: Any = args[0].items() if len(args) == 1 and isinstance(args[0], dict) else enumerate(args)
        for name, module in named:
            self.add_module(str(name), module)
        for name, module in kwargs.items():
            if name in self._modules:
                raise ValueError(f"there are two modules named {name!r}; rename one")
            self.add_module(name, module)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        """Appends a module, by default under its position."""
        if name is None:
            name = str(len(self))
            if name in self._modules:
                raise KeyError(f"there is already a module named {name!r}; pass another name")
        self.add_module(name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, idx: int) -> Any:
        if not -len(self) <= idx < len(self):
            raise IndexError(f"there is no module {idx} among {len(self)}")
        return list(self)[idx]

    def _expected_folds(self) -> Iterator[tuple[nn.Module, nn.BatchNorm1d, bool]]:
        modules: list[Any] = [*self._modules.values(), None]
        for layer, norm, activation in zip(modules, modules[1:], modules[2:]):
            if type(norm) is nn.BatchNorm1d and not norm.training:
                yield layer, norm, type(activation) is nn.ReLU

    def forward(self, input: Any) -> Any:
        modules: list[Any] = [*self._modules.values()]
        is_fusing, at = not is_dynamo_compiling() and may_fuse(), 0
        while at < len(modules):
            if is_fusing and type(input) is SparseConvTensor and (fused := fuse(modules, at, input)):
                input, at = fused
                continue
            module, at = modules[at], at + 1
            # Dense modules run even on zero rows: SyncBatchNorm would leave the other ranks waiting.
            input = module(input) if isinstance(module, _SPARSE) else on_features(module, input)
        return input


class ToDense(SparseModule):
    """Makes a sparse tensor dense: `[batch, channels, *grid]`."""

    def forward(self, x: SparseConvTensor) -> Any:
        return x.dense() if isinstance(x, SparseConvTensor) else trace_or_refuse(self, x)


class RemoveGrid(SparseModule):
    """Drops a sparse tensor's `grid` buffer."""

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.grid = None
        return x
