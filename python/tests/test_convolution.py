"""Values and gradients against dense float64 convolution."""

import math
import random

import pytest
import torch

import oracle
import sparsefold.pytorch as sp
from samples import assert_near, assert_same, scatter

KINDS = ["SubMConv", "SparseConv", "SparseConvTranspose", "SparseInverseConv"]


def check(layer, x, window, indices, shape, orders=1):
    """Compares a layer with the oracle, given the rows that it must write."""
    y = layer(x)
    assert y.spatial_shape == shape
    assert_same(y.indices.cpu(), indices)
    inputs = [x.features, layer.weight, layer.bias]
    features, weight, bias = exact = [oracle.exact(tensor) for tensor in inputs]
    dense = oracle.to_dense(features, x.indices.cpu(), x.spatial_shape, x.batch_size)
    dense = oracle.convolve(dense, weight, shape, window, layer.groups, layer.transposed or layer.inverse)
    expected = oracle.derivatives(oracle.at(dense, indices) + bias, exact, orders)
    assert_near(oracle.derivatives(y.features, inputs, orders), expected)


def check_kind(kind, x, outputs, kernel, window, groups=1, orders=1):
    ndim, inputs, features = len(kernel), x.features.shape[1], x.features
    make, indices, shape = getattr(sp, f"{kind}{ndim}d"), x.indices.cpu(), x.spatial_shape
    stride, padding, dilation = window
    if kind == "SparseInverseConv":
        x = getattr(sp, f"SparseMaxPool{ndim}d")(kernel, *window, indice_key="down")(x)
        x = x.replace_feature(x.features.detach().requires_grad_())
        layer = make(inputs, outputs, kernel, "down", groups=groups)
    else:
        layer = make(inputs, outputs, kernel, *window, groups)
    if kind == "SubMConv":
        window = [1] * ndim, [k // 2 * d for k, d in zip(kernel, dilation)], dilation
    elif kind != "SparseInverseConv":
        axes = zip(shape, kernel, stride, padding, dilation)
        if layer.transposed:
            shape = [(n - 1) * s - 2 * p + k for n, k, s, p, _ in axes]
        else:
            shape = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]
        indices = oracle.reached(
            indices, x.spatial_shape, x.batch_size, shape, kernel, window, layer.transposed
        )
    check(layer.to(features.device, features.dtype), x, window, indices, shape, orders)


def cube(kernel=3, stride=2, padding=1):
    return [kernel] * 3, ([stride] * 3, [padding] * 3, [1] * 3)


@pytest.mark.parametrize("transposed", [False, True])
def test_the_oracle_is_torchs_dense_convolution(transposed):
    dense, weight = torch.randn(2, 5, 6, 7, 4).double(), torch.randn(6, 2, 3, 2, 2).double()
    window = stride, padding, dilation = (2, 1, 3), (1, 0, 1), (1, 2, 2)
    if transposed:
        swapped = torch.cat([group.permute(4, 0, 1, 2, 3) for group in weight.chunk(2)])
        expected = torch.conv_transpose3d(
            dense.movedim(-1, 1), swapped, None, stride, padding, 0, 2, dilation
        )
    else:
        expected = torch.conv3d(dense.movedim(-1, 1), weight.movedim(-1, 1), None, *window, 2)
    got = oracle.convolve(dense, weight, expected.shape[2:], window, 2, transposed)
    torch.testing.assert_close(got, expected.movedim(1, -1))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", KINDS)
def test_random_geometry(device, kind, seed):
    rng, ndim = random.Random(seed), 1 + seed % 4

    def draw(low, high):
        return [rng.randint(low, high) for _ in range(ndim)]

    kernel = [rng.randint(2, 4), *draw(1, 3)[1:]]
    window, shape = (draw(1, 3), draw(0, 2), draw(1, 2)), draw(7, 9)
    x = scatter(device, min(300, math.prod(shape)), 5, shape)
    check_kind(kind, x, 3, kernel, window)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_every_type(device, kind, dtype):
    check_kind(kind, scatter(device, dtype=dtype), 32, *cube())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 3), (3, 5), (5, 18), (18, 33), (33, 1)])
def test_odd_channel_counts(device, inputs, outputs, dtype):
    check_kind("SubMConv", scatter(device, channels=inputs, dtype=dtype), outputs, *cube())


@pytest.mark.parametrize("groups", [2, 16])
@pytest.mark.parametrize("kind", KINDS)
def test_groups(device, kind, groups):
    check_kind(kind, scatter(device), 16, *cube(), groups)


@pytest.mark.parametrize("kind", KINDS)
def test_second_order_gradients(device, kind):
    check_kind(kind, scatter(device), 16, *cube(), groups=2, orders=2)


def test_one_tap_has_the_declared_layout_with_a_stride_or_groups(device):
    check_kind("SparseConv", scatter(device), 32, *cube(1, 2, 0))
    check_kind("SubMConv", scatter(device), 16, *cube(1, 1, 0), groups=2)


@pytest.mark.parametrize("frozen", ["features", "weight", "bias"])
def test_a_frozen_operand_leaves_the_other_gradients_alone(device, frozen):
    layer, x = sp.SubMConv3d(16, 16, 3).to(device), scatter(device)
    operands = {"features": x.features, "weight": layer.weight, "bias": layer.bias}
    held = operands.pop(frozen)
    expected = oracle.derivatives(layer(x).features, list(operands.values()))
    held.requires_grad_(False)
    assert_same(oracle.derivatives(layer(x).features, list(operands.values())), expected)


def test_strided_views_and_odd_offsets(device):
    layer, x = sp.SubMConv3d(16, 16, 3).to(device), scatter(device)
    expected, features = layer(x).features, x.features.detach()
    shifted = torch.cat([features.new_zeros(1), features.flatten()])[1:].view_as(features)
    for view in (features.T.contiguous().T, shifted):
        indices = x.indices.T.contiguous().T
        assert_near(layer(sp.SparseConvTensor(view, indices, x.spatial_shape, 2)).features, expected)


def test_a_residual_comes_before_the_activation(device):
    x, other = scatter(device), scatter(device)
    plain = sp.conv.SparseConvolution(3, 16, 16, subm=True, device=device)
    fused = sp.conv.SparseConvolution(3, 16, 16, subm=True, act_type=3, act_alpha=0.25, device=device)
    fused.load_state_dict(plain.state_dict())
    expected = torch.nn.functional.leaky_relu(plain(x).features + other.features, 0.25)
    assert_same(fused(x, other).features, expected)


def test_output_padding_extends_a_transposed_layer(device):
    kernel, window = cube()
    layer = sp.conv.SparseConvolution(3, 16, 16, 3, 2, 1, transposed=True, output_padding=1, device=device)
    x = scatter(device)
    check(
        layer,
        x,
        window,
        oracle.reached(x.indices.cpu(), [8] * 3, 2, [16] * 3, kernel, window, True),
        [16] * 3,
    )
