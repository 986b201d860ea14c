"""FlexGEMM's interface, through its shim, against dense operations."""

import flex_gemm
import pytest
import torch
from flex_gemm.ops.grid_sample import grid_sample_3d
from flex_gemm.ops.spconv import sparse_conv3d, sparse_submanifold_conv3d
from torch.nn import functional as F

from samples import scatter

SHAPE = torch.Size([2, 4, 5, 6, 7])


def assert_same(found, expected, *leaves):
    upstream = torch.randn_like(found)
    for a, b in zip(*[(each, *torch.autograd.grad(each, leaves, upstream)) for each in (found, expected)]):
        torch.testing.assert_close(a, b, atol=1e-4, rtol=1e-4)


def at(dense, coords):
    return dense.movedim(1, -1)[coords.long().unbind(1)]


def test_convolutions(device):
    x = scatter(device, 90, 4, SHAPE[2:])
    weight, bias = (
        torch.randn(shape, device=device, requires_grad=True) for shape in [(3, 3, 1, 3, 4), (3,)]
    )
    flex_gemm.ops.spconv.set_algorithm("masked_implicit_gemm_splitk")
    flex_gemm.ops.spconv.set_hashmap_ratio(2.0)

    def dense(**options):
        return F.conv3d(x.dense().double(), weight.movedim(-1, 1).double(), bias.double(), **options).float()

    _, cache = sparse_submanifold_conv3d(x.features, x.indices, SHAPE, weight, bias, None, (1, 1, 2))
    found, same = sparse_submanifold_conv3d(x.features, x.indices, SHAPE, weight, bias, cache, (1, 1, 2))
    assert same is cache
    assert_same(found, at(dense(padding=(1, 0, 2), dilation=(1, 1, 2)), x.indices), x.features, weight, bias)
    for given in (None, x.indices[:9] // 3):
        found, coords, _ = sparse_conv3d(
            x.features, x.indices, SHAPE, weight, bias, None, given, (2, 2, 2), (1, 0, 1)
        )
        assert torch.equal(coords, coords.unique(dim=0) if given is None else given)
        assert_same(found, at(dense(stride=2, padding=(1, 0, 1)), coords), x.features, weight, bias)


@pytest.mark.parametrize("mode", ["trilinear", "nearest"])
def test_sampling(device, mode):
    x, extents = scatter(device, 200, 4, SHAPE[2:]), torch.tensor(SHAPE[2:], device=device)
    points = torch.rand(2, 50, 3, device=device) * (extents + 1)

    def sample(features):
        grid = (2 * points / extents - 1).flip(-1)[:, :, None, None]
        dense = x.replace_feature(features).dense()
        return F.grid_sample(dense, grid, mode.replace("tri", "bi"), align_corners=False).flatten(2).mT

    expected = sample(x.features) / sample(torch.ones_like(x.features)).clamp(min=1e-12)
    assert_same(grid_sample_3d(x.features, x.indices, SHAPE, points, mode), expected, x.features)


def test_a_missing_name_is_called_so():
    with pytest.raises(AttributeError, match="does not support 'serialize'"):
        _ = flex_gemm.ops.serialize
