"""Batch norm, a residual and a ReLU as one module."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy

from .._native import is_native, is_transformed
from .._torch.batch_norm import train_natively
from ._fx import trace_or_refuse
from .core import SparseConvTensor


class _Settings(nn.Module):
    """A fused norm's child, which has no state. `convert_sync_batchnorm` hands it on to the new norm."""

    def __init__(self, relu: bool) -> None:
        super().__init__()
        self.relu = relu


class _Fused(nn.Module):
    """The residual and the ReLU, after the `forward` of whichever norm comes next among the bases."""

    settings: _Settings

    @property
    def relu(self) -> bool:
        return self.settings.relu

    @relu.setter
    def relu(self, relu: bool) -> None:
        self.settings = _Settings(relu).train(self.training)

    def forward(self, input: Any, residual: Any = None) -> Any:
        if isinstance(input, Proxy):
            return trace_or_refuse(self, input, residual)
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(self.forward(input.features, residual))
        return self._normalize(
            input, residual.features if isinstance(residual, SparseConvTensor) else residual
        )

    def _normalize(self, features: Any, residual: Any) -> Any:
        output = super().forward(features)
        output = output if residual is None else output + residual
        return torch.relu(output) if self.relu else output

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, relu={self.relu}"


class FusedBatchNorm(_Fused, nn.BatchNorm1d):
    """`relu(batch_norm(input) + residual)`, which in training is one operation forward and one back.

    It takes features or sparse tensors, and has the arguments and state of `nn.BatchNorm1d`.
    """

    def __init__(self, *args: Any, relu: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.relu = relu

    def _normalize(self, features: Any, residual: Any) -> Any:
        may_be_native = (
            self.training and not (is_dynamo_compiling() or is_transformed()) and is_native(features)
        )
        output = train_natively(self, features, residual, self.relu) if may_be_native else None
        return super()._normalize(features, residual) if output is None else output

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # The first release pickled this as an attribute.
        if "relu" in state:
            self.relu = vars(self).pop("relu")


class FusedSyncBatchNorm(_Fused, nn.SyncBatchNorm):
    """What `nn.SyncBatchNorm.convert_sync_batchnorm` makes of a `FusedBatchNorm`."""


@nn.modules.module.register_module_module_registration_hook
def _keep_fused(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """Conversion makes a plain `nn.SyncBatchNorm` of any norm, with only its tensors and its children."""
    if type(child) is _Settings and type(parent) is nn.SyncBatchNorm:
        parent.__class__ = FusedSyncBatchNorm
