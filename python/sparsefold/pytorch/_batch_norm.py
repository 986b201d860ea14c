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


class FusedBatchNorm(nn.BatchNorm1d):
    """`relu(batch_norm(input) + residual)`, which in training is one operation forward and one back.

    It takes features or sparse tensors, and has the arguments and state of `nn.BatchNorm1d`.
    """

    def __init__(self, *args: Any, relu: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.relu = relu

    def forward(self, input: Any, residual: Any = None) -> Any:
        if isinstance(input, Proxy):
            return trace_or_refuse(self, input, residual)
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(self.forward(input.features, residual))
        if isinstance(residual, SparseConvTensor):
            residual = residual.features
        may_be_native = self.training and not (is_dynamo_compiling() or is_transformed()) and is_native(input)
        output = train_natively(self, input, residual, self.relu) if may_be_native else None
        if output is not None:
            return output
        output = super().forward(input)
        output = output if residual is None else output + residual
        return torch.relu(output) if self.relu else output

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, relu={self.relu}"
