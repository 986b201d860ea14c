"""The weight layouts of spconv's versions. K is the output channels, RS the kernel and C the inputs."""

from __future__ import annotations

import copy
from collections.abc import MutableMapping
from typing import TYPE_CHECKING, Any, TypeVar

from torch import Tensor, nn

from .modules import is_sparse_conv

if TYPE_CHECKING:
    from .conv import SparseConvolution

StateDict = TypeVar("StateDict", bound=MutableMapping[str, Any])


def _axes(layout: str, ndim: int) -> list[int]:
    """For each axis of the layout, its place in KRSC."""
    kernel = range(1, ndim + 1)
    layouts = {"KRSC": [0, *kernel, ndim + 1], "RSKC": [*kernel, 0, ndim + 1], "RSCK": [*kernel, ndim + 1, 0]}
    if layout not in layouts:
        raise ValueError(f"there is no weight layout {layout!r}; use KRSC, RSKC or RSCK")
    return layouts[layout]


def convert_weight(layer: SparseConvolution, key: str, weight: Tensor, source: str, target: str) -> Tensor:
    old, new = _axes(source, layer.ndim), _axes(target, layer.ndim)
    old_shape, new_shape = ([layer.weight_shape[axis] for axis in axes] for axes in (old, new))
    if list(weight.shape) != old_shape:
        raise ValueError(
            f"{key} has shape {list(weight.shape)}; in the layout {source} it would be {old_shape}"
        )
    if layer.conv1x1 and layer.groups == 1:
        # Every version reads this memory as [in, out], whatever shape it declares.
        return weight.reshape(new_shape)
    return weight.permute([old.index(axis) for axis in new]).contiguous()


def convert_checkpoint(
    model: nn.Module, state_dict: StateDict, source: str, target: str = "KRSC"
) -> StateDict:
    """A copy of `model`'s checkpoint with the sparse convolutions' weights in another layout.

    spconv 1 and mmcv save RSCK, early builds of spconv 2 RSKC, and later ones and sparsefold KRSC.
    """
    converted = copy.copy(state_dict)
    for path, layer in model.named_modules(remove_duplicate=False):
        key = f"{path}.weight" if path else "weight"
        if is_sparse_conv(layer) and key in state_dict:
            converted[key] = convert_weight(layer, key, state_dict[key], source, target)
    return converted
