"""Inputs on which other libraries failed their users. Those about streams, loaders and the compiler are in
the files of those subjects."""

import hashlib
import os

import pytest
import torch

import oracle
import sparsefold.pytorch as sp
from samples import assert_near, assert_same, filled, hourglass, output_of, scatter, sparse, step

CUBE = [4, 4, 4]


def values(x):
    return x.features.flatten().tolist()


def test_no_rows(device):
    model = hourglass(device)
    for layer in (sp.SparseMaxPool3d(2), sp.SparseConvTranspose3d(16, 16, 3, 2, 1), sp.SparseAvgPool3d(2)):
        model.add(layer.to(device))
    x = scatter(device, rows=0)
    output, of_input, *of_parameters = step(model, x)
    assert output.shape == of_input.shape == (0, 16)
    assert_same(of_parameters, [torch.zeros_like(parameter) for parameter in model.parameters()])
    assert_same(x.dense(), torch.zeros(2, 16, 8, 8, 8, device=device))
    assert_same(sp.SparseGlobalMaxPool()(x), torch.zeros(2, 16, device=device))


def test_every_point_vanishes_and_the_inverse_brings_it_back(device):
    x = sparse([(0, 7, 3, 3)], [1], [8, 8, 8], device)
    coarse = filled(sp.SparseConv3d(1, 1, 3, 2, (0, 1, 1), indice_key="down"), device)(x)
    assert (coarse.features.shape, coarse.indices.shape, coarse.spatial_shape) == ((0, 1), (0, 4), [3, 4, 4])
    fine = filled(sp.SparseInverseConv3d(1, 1, 3, "down"), device, bias=5)(coarse)
    assert (fine.indices.tolist(), values(fine), fine.spatial_shape) == ([[0, 7, 3, 3]], [5], [8, 8, 8])
    fine.features.sum().backward()
    assert x.features.grad.tolist() == [[0]]


def test_a_grid_thinner_than_the_kernel_names_the_axis(device):
    with pytest.raises(ValueError, match="axis 1"):
        sp.SparseConv3d(1, 1, 2, 2).to(device)(sparse([(0, 0, 0, 0)], [1], [2, 1, 2], device))


def test_keys_past_32_bits(device):
    y = sp.SparseMaxPool2d(2)(sparse([(31, 65535, 65535)], [1], [65536] * 2, device, batch=32))
    assert (y.indices.tolist(), values(y)) == ([[31, 32767, 32767]], [1])


def test_offsets_past_32_bits(device):
    if device == "cpu" and not os.environ.get("SPARSEFOLD_SLOW_TESTS"):
        pytest.skip("takes 13 GiB and minutes; set SPARSEFOLD_SLOW_TESTS=1")
    if device == "cuda" and torch.cuda.mem_get_info()[0] < 24 << 30:
        pytest.skip("needs 24 GiB of free GPU memory")
    rows = 8_388_609
    indices = torch.zeros(rows, 2, dtype=torch.int32, device=device)
    indices[:, 1] = 2 * torch.arange(rows, device=device)
    features = torch.zeros(rows, 256, dtype=torch.float16, device=device)
    features[-1] = torch.arange(1, 257)
    layer = filled(sp.SubMConv1d(256, 256, 3, bias=False), device, weight=0).half()
    layer.weight.data[:, 1] = torch.eye(256)
    output = layer(sp.SparseConvTensor(features.requires_grad_(), indices, [2 * rows], 1)).features
    of_input, of_weight = torch.autograd.grad(output, [features, layer.weight], features.detach())
    for result in (output, of_input):
        assert_same(result[-1], features[-1])
        assert not result[0].any()
    assert_same(of_weight[0, 1], features[-1])


def test_a_row_outside_the_grid_aliases_no_cell(device):
    x = sparse([(0, 0, 1, -1), (0, 0, 0, 2)], [1, 10], CUBE, device)
    assert values(filled(sp.SubMConv3d(1, 1, 3), device)(x)) == [1, 10]


def test_duplicates(device):
    x = sparse([(0, 1, 1, 1), (0, 1, 1, 1), (0, 1, 1, 2)], [1, 2, 4], CUBE, device)
    layer = filled(sp.SubMConv3d(1, 1, 3), device)
    y = layer(x)
    assert values(y) == [5, 6, 5]
    y.features.backward(torch.tensor([[1.0], [10], [100]], device=device))
    assert x.features.grad.flatten().tolist() == [101, 10, 111]
    assert layer.weight.grad[0, 1, 1, :, 0].tolist() == [100, 421, 44]


def digests(device, runs):
    """The distinct fingerprints of some runs of one training step."""
    torch.manual_seed(0)
    x, layer = scatter(device, 2000, 16, [16] * 3, 1), sp.SparseConv3d(16, 32, 3, 2, 1).to(device)
    results = ([layer(x).indices, *step(layer, x)] for _ in range(runs))
    return {
        hashlib.sha256(b"".join(t.detach().cpu().numpy().tobytes() for t in r)).hexdigest() for r in results
    }


def test_runs_and_processes_give_the_same_bits(device):
    (digest,) = digests(device, 20)
    assert output_of("-c", f"import test_cases; print(*test_cases.digests({device!r}, 20))").split() == [
        digest
    ]


def test_a_wide_layer_is_right_a_hundred_times(device):
    x = scatter(device, 500, 128, dtype=torch.float16)
    layer = sp.SparseConv3d(128, 128, 2, 2, bias=False).to(device).half()
    first = layer(x)
    dense = oracle.to_dense(oracle.exact(x.features), x.indices.cpu(), [8] * 3, 2)
    dense = oracle.convolve(dense, oracle.exact(layer.weight), CUBE, ([2] * 3, [0] * 3, [1] * 3))
    assert_near(first.features, oracle.at(dense, first.indices.cpu()))
    assert all(torch.equal(layer(x).features, first.features) for _ in range(100))


def test_bfloat16_does_not_pass_through_float16(device):
    with torch.autocast(device, torch.bfloat16):
        y = filled(sp.SubMConv3d(1, 1, 3), device)(sparse([(0, 1, 1, 1)], [1e5], CUBE, device))
    assert_same(y.features.cpu(), torch.tensor([[1e5]], dtype=torch.bfloat16))


def test_eval_keeps_gradients(device):
    layer, x = sp.SubMConv3d(1, 1, 3).to(device), sparse([(0, 1, 1, 1), (0, 1, 1, 2)], [1, 2], CUBE, device)
    assert_same(step(layer.eval(), x), step(layer.train(), x))


@pytest.mark.parametrize("kind", [sp.SubMConv3d, sp.SparseConv3d, sp.SparseConvTranspose3d])
def test_one_tap_reads_its_weight_as_spconv_does(device, kind):
    layer = kind(2, 2, 1, bias=False).to(device)
    layer.weight.data = torch.tensor([1.0, 2, 3, 4], device=device).view(2, 1, 1, 1, 2)
    assert values(layer(sparse([(0, 1, 1, 1)], [[1, 0]], CUBE, device))) == [1, 2]


def test_a_global_average_has_every_channel(device):
    x = sparse([(0, 1, 1, 1), (0, 2, 2, 2)], [[1, 10], [3, 30]], CUBE, device)
    assert sp.SparseGlobalAvgPool()(x).tolist() == [[2, 20]]


def test_bias_in_eval(device):
    layer = filled(sp.SubMConv3d(1, 1, 3), device, weight=0, bias=1).eval()
    with torch.no_grad():
        assert values(layer(sparse([(0, 1, 1, 1)], [7], CUBE, device))) == [1]


def test_one_key_cannot_serve_two_kernels(device):
    x = sp.SubMConv3d(16, 16, 3, indice_key="shared").to(device)(scatter(device))
    with pytest.raises(ValueError, match=r"'shared'.*\[3, 3, 3\].*\[5, 5, 5\]"):
        sp.SubMConv3d(16, 16, 5, indice_key="shared").to(device)(x)
