"""The sizes of layers' outputs, and their pairs of rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .._enums import ConvAlgo
from .._native import Rulebook, Sites
from . import _pairs

__all__ = [
    "ConvAlgo",
    "get_conv_output_size",
    "get_deconv_output_size",
    "get_indice_pairs",
    "get_indice_pairs_implicit_gemm",
]

Sizes = Sequence[int]


def _by_axis(input_size: Sizes, *window: Sizes) -> list[tuple[int, ...]]:
    if len(input_size) != len(window[0]):
        raise ValueError(f"a {len(window[0])}-D window does not fit the grid {list(input_size)}")
    return list(zip(input_size, *window))


def get_conv_output_size(
    input_size: Sizes, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> list[int]:
    """The spatial shape after a strided or pooling layer. A kernel size of -1 gives one cell."""
    axes = _by_axis(input_size, kernel_size, stride, padding, dilation)
    return [1 if k == -1 else (n + (2 * p - d * (k - 1) - 1 + s)) // s for n, k, s, p, d in axes]


def get_deconv_output_size(
    input_size: Sizes,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    output_padding: Sizes,
) -> list[int]:
    """The spatial shape after a transposed layer. As in spconv, dilation plays no part."""
    if -1 in kernel_size:
        raise ValueError(f"kernel_size is {list(kernel_size)}; a transposed layer needs positive sizes")
    axes = _by_axis(input_size, kernel_size, stride, padding, output_padding)
    return [(n - 1) * s - 2 * p + k + extra for n, k, s, p, extra in axes]


def _rulebook(
    sites: Sites, window: tuple[Sizes, Sizes, Sizes, Sizes], extra: Sizes, subm: bool, transpose: bool
) -> Rulebook:
    if subm:
        return Rulebook.submanifold(sites, window)
    if transpose:
        return Rulebook.transposed(sites, window, get_deconv_output_size(sites.shape, *window, extra))
    return Rulebook.strided(sites, window)


def get_indice_pairs(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Sizes,
    algo: ConvAlgo,
    ksize: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    out_padding: Sizes,
    subm: bool = False,
    transpose: bool = False,
    num_out_act_bound: int = -1,
) -> tuple[Tensor, Tensor, Tensor]:
    """A layer's output indices, its `indice_pairs` and its `indice_pair_num`. The bound is ignored."""
    sites = Sites.of(indices, spatial_shape, batch_size, None)
    rulebook = _rulebook(sites, (ksize, stride, padding, dilation), out_padding, subm, transpose)
    return rulebook.output.indices, _pairs.pair_lists(rulebook), _pairs.pair_counts(rulebook.table(), subm)


def get_indice_pairs_implicit_gemm(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Sizes,
    algo: ConvAlgo,
    ksize: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    out_padding: Sizes,
    subm: bool = False,
    transpose: bool = False,
    is_train: bool = True,
    alloc: Any = None,
    timer: Any = None,
    num_out_act_bound: int = -1,
    direct_table: bool = True,
    do_sort: bool = True,
) -> tuple[Any, ...]:
    """A layer's output indices, each offset's number of pairs, and then the tables of an `indice_dict` entry.

    A positive bound keeps only that many output rows. Without `is_train` the backward tables are empty.
    """
    sites, window = Sites.of(indices, spatial_shape, batch_size, None), (ksize, stride, padding, dilation)
    rulebook = _rulebook(sites, window, out_padding, subm, transpose)
    if not subm and 0 < num_out_act_bound < rulebook.output.rows:
        kept = Sites.of(rulebook.output.indices[:num_out_act_bound], rulebook.output.shape, batch_size, None)
        rulebook = Rulebook.onto(sites, kept, window, transpose)
    tables = _pairs.implicit_gemm_tables(rulebook, algo, subm)
    if not is_train:
        tables = tables._replace(
            pair_bwd=indices.new_empty(0), pair_mask_bwd_splits=[], mask_argsort_bwd_splits=[]
        )
    return rulebook.output.indices, _pairs.pair_counts(tables.pair_fwd, subm), *tables
