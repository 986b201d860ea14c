"""Layers that change which rows a tensor has."""

import torch

from .._torch.eager import outside_graph
from ._fx import trace_or_refuse
from .core import SparseConvTensor
from .modules import SparseModule


class RemoveDuplicate(SparseModule):
    """Keeps the lowest row at each site, which is the one that the other layers find."""

    @outside_graph
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        if not isinstance(x, SparseConvTensor):
            return trace_or_refuse(self, x)
        sites = x._current_sites()
        lowest = sites.locate(sites)
        return x.select_by_index(lowest == torch.arange(sites.rows, device=lowest.device))
