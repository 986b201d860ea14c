"""`MinkowskiFunctional`: the functions of `torch.nn.functional`, applied to a tensor's features."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .._aliases import refuse_others
from ._base import Rows

_KEEP_ROWS = """
    alpha_dropout batch_norm celu dropout elu gelu glu gumbel_softmax hardshrink hardsigmoid hardswish
    hardtanh leaky_relu linear log_softmax logsigmoid normalize prelu relu relu6 rrelu selu sigmoid silu
    softmax softmin softplus softshrink softsign tanh tanhshrink threshold
"""
_LOSSES = """
    binary_cross_entropy binary_cross_entropy_with_logits cross_entropy hinge_embedding_loss kl_div l1_loss
    mse_loss multi_margin_loss multilabel_margin_loss multilabel_soft_margin_loss nll_loss poisson_nll_loss
    smooth_l1_loss soft_margin_loss
"""


def _on_features(name: str, keeps_rows: bool) -> Callable[..., Any]:
    function = getattr(torch.nn.functional, name)

    def apply(input: Rows, *args: Any, **kwargs: Any) -> Any:
        result = function(input._F, *args, **kwargs)
        return input._with(result) if keeps_rows else result

    # Pickling finds a function by its name.
    apply.__name__ = apply.__qualname__ = name
    return apply


globals().update({name: _on_features(name, True) for name in _KEEP_ROWS.split()})
globals().update({name: _on_features(name, False) for name in _LOSSES.split()})
__getattr__ = refuse_others(__name__, "MinkowskiFunctional")
