"""The sizes of layers' outputs."""

from __future__ import annotations

from collections.abc import Sequence

from .._enums import ConvAlgo

__all__ = ["ConvAlgo", "get_conv_output_size", "get_deconv_output_size"]

Sizes = Sequence[int]


def _by_axis(input_size: Sizes, *window: Sizes) -> list[tuple[int, ...]]:
    if len(input_size) != len(window[0]):
        raise ValueError(f"a {len(window[0])}-D window does not fit the grid {list(input_size)}")
    return list(zip(input_size, *window))


def get_conv_output_size(
    input_size: Sizes, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> list[int]:
    """The spatial shape after a strided or pooling layer."""
    axes = _by_axis(input_size, kernel_size, stride, padding, dilation)
    return [(n + (2 * p - d * (k - 1) - 1 + s)) // s for n, k, s, p, d in axes]


def get_deconv_output_size(
    input_size: Sizes,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    output_padding: Sizes,
) -> list[int]:
    """The spatial shape after a transposed layer. As in spconv, dilation plays no part."""
    axes = _by_axis(input_size, kernel_size, stride, padding, output_padding)
    return [(n - 1) * s - 2 * p + k + extra for n, k, s, p, extra in axes]
