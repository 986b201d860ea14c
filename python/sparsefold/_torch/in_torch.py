"""The layers in torch's own operations, for the types that no kernel has. `gradcheck` needs float64."""

from __future__ import annotations

import torch
from torch import Tensor

from .._native import Rulebook, Sites

_REDUCTIONS = {"max": "amax", "max_from_zero": "amax", "average": "mean", "sum": "sum"}


def gather(features: Tensor, rows: Tensor) -> Tensor:
    """`features[rows]`, with zeros for a number that is no row's."""
    padded = torch.nn.functional.pad(features, (0, 0, 0, 1))
    return padded[rows.where((rows >= 0) & (rows < len(features)), len(features)).long()]


def reduce(terms: Tensor, targets: Tensor, rows: int, pooling: str) -> Tensor:
    """Combines the terms that have each target. A row that has none gets zeros."""
    exists = (targets >= 0) & (targets < rows)
    terms = terms[exists]
    index, zeros = targets[exists].long()[:, None].expand_as(terms), terms.new_zeros(rows, terms.shape[1])
    return zeros.scatter_reduce(
        0, index, terms, _REDUCTIONS[pooling], include_self=pooling == "max_from_zero"
    )


def _check_rows(features: Tensor, sites: Sites) -> None:
    if features.ndim != 2 or len(features) != sites.rows:
        raise ValueError(f"the input has shape {list(features.shape)}; the indices have {sites.rows} rows")


def convolve(
    rulebook: Rulebook, features: Tensor, weight: Tensor, bias: Tensor | None, groups: int
) -> Tensor:
    """`weight` is `[output channels, *kernel, input channels of a group]`."""
    _check_rows(features, rulebook.input)
    inputs = weight.shape[-1]
    if (features.shape[1], features.dtype) != (groups * inputs, weight.dtype):
        raise ValueError(
            f"the input has {features.shape[1]} channels of {features.dtype}; "
            f"the weight needs {groups * inputs} of {weight.dtype}"
        )
    matrices = weight.reshape(groups, len(weight) // groups, -1, inputs).unbind(2)
    output = features.new_zeros(rulebook.output.rows, len(weight))
    for sources, matrix in zip(rulebook.table(), matrices):
        read = gather(features, sources).unflatten(1, (groups, inputs))
        output = output + torch.einsum("rgi,goi->rgo", read, matrix).flatten(1)
    return output if bias is None else output + bias


def pool(rulebook: Rulebook, features: Tensor, pooling: str) -> Tensor:
    _check_rows(features, rulebook.input)
    table = rulebook.table()
    offsets, targets = (table >= 0).nonzero().unbind(1)
    return reduce(features[table[offsets, targets].long()], targets, table.shape[1], pooling)


def densify(sites: Sites, features: Tensor, channels_first: bool) -> Tensor:
    _check_rows(features, sites)
    coords, grid = sites.coords(), [sites.batch, *sites.shape]
    is_first = sites.locate(sites) == torch.arange(len(coords), device=coords.device)
    kept = is_first & ((coords >= 0) & (coords < coords.new_tensor(grid))).all(1)
    dense = features.new_zeros(*grid, features.shape[1]).index_put(
        coords[kept].long().unbind(1), features[kept]
    )
    return dense.movedim(-1, 1).contiguous() if channels_first else dense


def group_norm(
    features: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int, epsilon: float, sites: Sites
) -> Tensor:
    _check_rows(features, sites)
    samples, grouped = sites.coords()[:, 0], features.unflatten(1, (groups, -1))

    def mean(values: Tensor) -> Tensor:
        return gather(reduce(values.mean(2), samples, sites.batch, "average"), samples)[:, :, None]

    centred = grouped - mean(grouped)
    output: Tensor = (centred * (mean(centred.square()) + epsilon).rsqrt()).flatten(1)
    output = output if weight is None else output * weight
    return output if bias is None else output + bias
