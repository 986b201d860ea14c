"""Norms."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from .._torch.adoption import call_norm
from ._base import T
from ._convolution import MinkowskiModuleBase
from ._tensor import SparseTensor


class MinkowskiBatchNorm(nn.Module):
    """Its state is that of `bn`."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__()
        self.bn: nn.Module = nn.BatchNorm1d(num_features, eps, momentum, affine, track_running_stats)

    def forward(self, input: T) -> T:
        return input._with(call_norm(self._modules["bn"], input._F))


class MinkowskiSyncBatchNorm(MinkowskiBatchNorm):
    """Its statistics are those of all the ranks' rows."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
    ) -> None:
        nn.Module.__init__(self)
        self.bn = nn.SyncBatchNorm(num_features, eps, momentum, affine, track_running_stats, process_group)

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """Replaces every `MinkowskiBatchNorm`. The new ones share the old ones' tensors."""
        if isinstance(module, MinkowskiBatchNorm):
            converted = cls(1).train(module.training)
            converted.bn = nn.SyncBatchNorm.convert_sync_batchnorm(module.bn, process_group)
            return converted
        for name, child in [*module.named_children()]:
            module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return module


class MinkowskiInstanceNorm(MinkowskiModuleBase):
    """Standardises each channel over each sample's rows. `weight` and `bias` are `[1, channels]`."""

    eps = 1e-8

    def __init__(self, num_features: int, dimension: int = -1) -> None:
        super().__init__()
        self.num_features = num_features
        self.weight = nn.Parameter(torch.ones(1, num_features))
        self.bias = nn.Parameter(torch.zeros(1, num_features))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: SparseTensor) -> SparseTensor:
        affine = self.weight.view(-1), self.bias.view(-1)
        return input._with(input._map.level.group_norm(input._F, *affine, self.num_features, self.eps))

    def extra_repr(self) -> str:
        return f"nchannels={self.num_features}"


class MinkowskiStableInstanceNorm(MinkowskiInstanceNorm):
    eps = 1e-6
