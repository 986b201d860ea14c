"""Convolutions. A weight is `[out, x, y, z, in]`."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from ..._aliases import refuse_others
from ..._torch.levels import Level, Route, Window

__getattr__ = refuse_others(__name__, "flex_gemm.ops.spconv")


class Algorithm:
    EXPLICIT_GEMM = "explicit_gemm"
    IMPLICIT_GEMM = "implicit_gemm"
    IMPLICIT_GEMM_SPLITK = "implicit_gemm_splitk"
    MASKED_IMPLICIT_GEMM = "masked_implicit_gemm"
    MASKED_IMPLICIT_GEMM_SPLITK = "masked_implicit_gemm_splitk"


def set_algorithm(algorithm: str) -> None:
    """It has no effect, since sparsefold picks its own."""


def set_hashmap_ratio(ratio: float) -> None:
    """It has no effect."""


def level_of(coords: Tensor, shape: Sequence[int]) -> Level:
    if len(shape) != 5:
        raise ValueError(f"the shape is {list(shape)}; it must be [batch, channels, x, y, z]")
    return Level(coords.int(), [shape[0], *shape[2:]])


def _kernel(weight: Tensor) -> tuple[int, ...]:
    if weight.ndim != 5:
        raise ValueError(f"the weight has shape {list(weight.shape)}; it must be [out, x, y, z, in]")
    return tuple([int(size) for size in weight.shape[1:4]])


def sparse_submanifold_conv3d(
    feats: Tensor,
    coords: Tensor,
    shape: Sequence[int],
    weight: Tensor,
    bias: Tensor | None = None,
    neighbor_cache: Route | None = None,
    dilation: Sequence[int] = (1, 1, 1),
) -> tuple[Tensor, Route]:
    """The output, and the `neighbor_cache` that later layers with these coords and this kernel can pass."""
    if neighbor_cache is None:
        level, kernel = level_of(coords, shape), _kernel(weight)
        padding = tuple([size // 2 * step for size, step in zip(kernel, dilation)])
        neighbor_cache = Route(level, level, Window(kernel, (1, 1, 1), padding, tuple(dilation)))
    return neighbor_cache.convolve(feats, weight, bias), neighbor_cache


def sparse_conv3d(
    feats: Tensor,
    coords: Tensor,
    shape: Sequence[int],
    weight: Tensor,
    bias: Tensor | None = None,
    neighbor_cache: Route | None = None,
    out_coords: Tensor | None = None,
    stride: Sequence[int] = (1, 1, 1),
    padding: Sequence[int] = (0, 0, 0),
    dilation: Sequence[int] = (1, 1, 1),
) -> tuple[Tensor, Tensor, Route]:
    """The output, its coords and the cache. Unless given, the coords are the reached ones, in order."""
    if neighbor_cache is None:
        level, window = (
            level_of(coords, shape),
            Window(_kernel(weight), tuple(stride), tuple(padding), tuple(dilation)),
        )
        grid = [(n + 2 * p - (k - 1) * d - 1) // s + 1 for n, k, s, p, d in zip(shape[2:], *window[:4])]
        target = (
            level.resampled("strided", window, grid)
            if out_coords is None
            else Level(out_coords, [shape[0], *grid])
        )
        neighbor_cache = Route(level, target, window)
    output = neighbor_cache.convolve(feats, weight, bias)
    return output, neighbor_cache.target.positions() if out_coords is None else out_coords, neighbor_cache
