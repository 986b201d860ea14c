"""Runs a convolution, its batch norm and its ReLU as one operation, where nothing could tell the difference.

In eval mode that is one kernel, which reads the norm's own tensors, so there is no copy to go stale. In
training it is one node of torch's graph.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import float64
from torch.nn import BatchNorm1d, ReLU

from .._native import FoldedNorm, is_native, is_plain
from .._torch.autograd import Operands, convolve
from .._torch.batch_norm import convolve_and_train, train_natively
from .core import SparseConvTensor


def fuse(modules: Sequence[Any], at: int, input: SparseConvTensor) -> tuple[SparseConvTensor, int] | None:
    """The result of the modules from `at` on that make one operation, and the place after them.

    It is None if the module there must be called itself.
    """
    if getattr(input._features, "dtype", None) is float64:
        return None
    place = at if type(modules[at]) is BatchNorm1d else at + 1
    if place == len(modules) or type(norm := modules[place]) is not BatchNorm1d or not is_plain(norm):
        return None
    relu = place + 1 < len(modules) and type(modules[place + 1]) is ReLU and is_plain(modules[place + 1])
    folded, end = None if norm.training else FoldedNorm.of(norm, relu), place + 1 + relu
    if not (norm.training or folded):
        return None
    if place == at:
        if not is_native(input._features):
            return None
        features = (
            folded.apply(input._features) if folded else train_natively(norm, input._features, None, relu)
        )
        return None if features is None else (input.replace_feature(features), end)

    layer, output = modules[at], input.replace_feature(input._features)
    if not (hasattr(type(layer), "_is_fusible") and layer._is_fusible()):
        return None
    operands: Operands = layer._operands(output)
    features = convolve(*operands, folded) if folded else convolve_and_train(*operands, norm, relu)
    output._features, end = (convolve(*operands), place) if features is None else (features, end)
    return output, end
