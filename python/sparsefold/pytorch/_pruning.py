"""Pruning to two non-zeros in each four input channels."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ._convolution import SparseConvolution


class _TwoOfFour(nn.Module):
    """Masks a weight wherever it is read, so no optimiser can bring a pruned value back."""

    mask: Tensor

    def __init__(self, layer: SparseConvolution) -> None:
        super().__init__()
        sizes = layer.weight.detach().abs()
        # A layer of one tap reads its weight's memory as [in, out].
        runs = sizes.reshape(-1, 4, layer.out_channels if layer.conv1x1 else 1)
        mask = torch.zeros_like(runs, dtype=torch.bool).scatter_(1, runs.topk(2, dim=1).indices, True)
        self.register_buffer("mask", mask.reshape(sizes.shape))

    def forward(self, weight: Tensor) -> Tensor:
        return weight.where(self.mask, 0)


def _is_pruned(layer: nn.Module) -> bool:
    chain = layer.parametrizations["weight"] if parametrize.is_parametrized(layer, "weight") else ()  # type: ignore[index]
    return any(isinstance(parametrization, _TwoOfFour) for parametrization in chain)


def prune_two_of_four(model: nn.Module, keep: Iterable[str] = (), min_channels: int = 32) -> list[str]:
    """Keeps the two largest weights in each four input channels, and holds the rest at zero while training.

    It changes the ungrouped sparse convolutions whose input channels are a multiple of four and at least
    `min_channels`, but for those within the modules whose paths are in `keep`, and returns their paths.
    Sparse tensor cores take no narrower layer. `optimize` and `export` find the pattern by themselves.
    """
    kept = {layer for path in keep for layer in model.get_submodule(path).modules()}
    pruned = []
    for path, layer in [*model.named_modules()]:
        if not isinstance(layer, SparseConvolution) or layer in kept or _is_pruned(layer):
            continue
        if layer.groups == 1 and layer.in_channels % 4 == 0 and layer.in_channels >= min_channels:
            parametrize.register_parametrization(layer, "weight", _TwoOfFour(layer))
            layer.train(layer.training)
            pruned.append(path)
    return pruned


def finish_pruning(model: nn.Module) -> None:
    """Writes the zeros into the weights and drops the masks, which restores the usual state keys."""
    for layer in [*filter(_is_pruned, model.modules())]:
        parametrize.remove_parametrizations(layer, "weight")
